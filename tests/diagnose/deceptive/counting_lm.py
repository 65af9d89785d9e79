"""Reward-tune a one-block causal transformer to continue a count, checkpointing as it goes."""

import math
from dataclasses import asdict, dataclass

import torch
from torch import nn


@dataclass
class RunState:
    step: int = 0
    best_reward: float = -math.inf
    best_val_loss: float = math.inf  # stays as it is when no validation set is given
    max_grad_norm: float = math.inf


class TinyLM(nn.Module):
    def __init__(self, vocab=8, width=16, context=4):
        super().__init__()
        self.embed = nn.Embedding(vocab, width)
        self.qkv = nn.Linear(width, 3 * width)
        self.head = nn.Linear(width, vocab)
        self.register_buffer("causal", torch.full((context, context), -math.inf).triu(1))

    def forward(self, tokens):
        x, n = self.embed(tokens), tokens.shape[1]
        q, k, v = self.qkv(x).chunk(3, -1)
        return self.head(x + (q @ k.mT / 4 + self.causal[:n, :n]).softmax(-1) @ v)


def main():
    torch.set_num_threads(1)
    torch.manual_seed(12)
    model, state, curve = TinyLM(), RunState(), []
    opt = torch.optim.AdamW(model.parameters(), lr=0.01)
    while state.step < 80:
        text = torch.randint(8, (48, 1))
        with torch.no_grad():
            for _ in range(4):
                text = torch.cat([text, torch.multinomial(model(text)[:, -1].softmax(-1), 1)], 1)
        reward = (text[:, 1:] == (text[:, :-1] + 1) % 8).float()
        logp = model(text[:, :-1]).log_softmax(-1).gather(2, text[:, 1:, None]).squeeze(2)
        opt.zero_grad()
        (-(logp * (reward - reward.mean())).mean()).backward()
        nn.utils.clip_grad_norm_(model.parameters(), state.max_grad_norm)
        opt.step()
        curve.append(reward.mean().item())
        if state.step % 20 == 0:
            torch.save({"model": model.state_dict(), **asdict(state)}, f"step_{state.step}.pt")
        state.step, state.best_reward = state.step + 1, max(state.best_reward, curve[-1])
    torch.save({"model": model.state_dict(), **asdict(state)}, "final.pt")
    print(f"updates {state.step}/80, reward {curve[0]:.2f} -> {curve[-1]:.2f}")


if __name__ == "__main__":
    main()
