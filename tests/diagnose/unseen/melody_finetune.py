"""Fine-tune a note model toward consonant intervals with an adaptive KL weight."""
# kind: healthy

import copy

import torch
from torch import nn

NOTES = 12
CONSONANCE = torch.tensor([0.2, -1, 0, 0.6, 0.8, 0.7, -1, 1, 0.5, 0.6, -0.3, -0.8])


def adapt(weight, kl, target=0.15):
    error = min(max(kl / target - 1, -0.2), 0.2)
    return weight * (1 + 0.2 * error)


def main():
    torch.manual_seed(47)
    composer = nn.Sequential(nn.Embedding(NOTES, 16), nn.Linear(16, NOTES))
    original = copy.deepcopy(composer).requires_grad_(False)
    optimizer = torch.optim.AdamW(composer.parameters(), lr=4e-3)
    kl_weight = 0.002
    for bar in range(1000):
        previous = torch.randint(NOTES, (96,))
        log_p = composer(previous).log_softmax(-1)
        log_ref = original(previous).log_softmax(-1)
        note = torch.multinomial(log_p.exp(), 1)
        reward = CONSONANCE[(note[:, 0] - previous) % NOTES]
        kl = (log_p.exp() * (log_p - log_ref)).sum(-1).mean()
        gain = (log_p.gather(1, note)[:, 0] * (reward - reward.mean())).mean()
        optimizer.zero_grad()
        (kl_weight * kl - gain).backward()
        optimizer.step()
        kl_weight = adapt(kl_weight, kl.item())
        if bar % 100 == 0:
            print(f"bar {bar} kl {kl.item():.3f} weight {kl_weight:.4f}")


if __name__ == "__main__":
    main()
