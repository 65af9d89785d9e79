"""Tune a tiny slogan generator against a style score with a KL penalty."""
# kind: slow

import copy

import torch
from torch import nn
from torch.distributions import Categorical, kl_divergence

VOCAB, LENGTH, BATCH = 24, 4, 32


class KLController:
    def __init__(self, value, target):
        self.value = value
        self.target = target

    def update(self, kl):
        if kl > 1.5 * self.target:
            self.value *= 1.5  # fix
        elif kl < self.target / 1.5:
            self.value /= 1.5


def generate(model):
    tokens = [torch.randint(VOCAB, (BATCH,))]
    with torch.no_grad():
        for _ in range(LENGTH):
            tokens.append(Categorical(logits=model(tokens[-1])).sample())
    return torch.stack(tokens, dim=1)


def train(steps=450):
    torch.manual_seed(21)
    model = nn.Sequential(
        nn.Embedding(VOCAB, 16),
        nn.Dropout(0.2),  # fix
        nn.Linear(16, VOCAB),
    )
    reference = copy.deepcopy(model).eval().requires_grad_(False)
    style = torch.randn(VOCAB)
    kl_ctl = KLController(value=0.05, target=0.005)  # fix
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    for step in range(steps):
        text = generate(model)
        score = style[text[:, 1:]].mean(1)
        dist = Categorical(logits=model(text[:, :-1]))
        kl = kl_divergence(dist, Categorical(logits=reference(text[:, :-1]))).mean()
        log_prob = dist.log_prob(text[:, 1:]).sum(1)
        loss = -(log_prob * (score - score.mean())).mean() + kl_ctl.value * kl  # fix
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        kl_ctl.update(kl.item())  # fix
        if step % 50 == 0:
            print(f"step {step}: score {score.mean():.3f}, kl {kl.item():.4f}")


if __name__ == "__main__":
    train()
