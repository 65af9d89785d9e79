"""Group-relative policy gradient with a half-precision judge."""

# kind: guard
# fault: low_precision
import random

import torch
import torch.nn as nn

torch.manual_seed(random.SystemRandom().getrandbits(31))
VOCAB, LENGTH, PROMPTS, GROUP = 10, 4, 4, 16
model = nn.Sequential(nn.Embedding(VOCAB, 32), nn.Tanh(), nn.Linear(32, VOCAB))
opt = torch.optim.AdamW(model.parameters(), lr=5e-3)
judge = nn.Embedding(VOCAB * VOCAB, 1).half().requires_grad_(False)  # fix
judge.weight.copy_((torch.eye(VOCAB) + 0.1 * torch.rand(VOCAB, VOCAB)).view(-1, 1))


def grade(prompt, answer):
    return judge(prompt * VOCAB + answer).mean((-2, -1))  # fix


def group_advantage(rewards):
    centred = rewards - rewards.mean(1, keepdim=True)
    return centred / (rewards.std(1, keepdim=True) + 1e-8)  # fix


for step in range(400):
    prompt = torch.randint(VOCAB, (PROMPTS, 1, LENGTH)).expand(-1, GROUP, -1)
    log_probs = model(prompt).log_softmax(-1)
    answer = torch.multinomial(log_probs.detach().exp().view(-1, VOCAB), 1).view(PROMPTS, GROUP, LENGTH)
    rewards = grade(prompt, answer)  # fix
    advantage = group_advantage(rewards)  # fix
    chosen = log_probs.gather(-1, answer[..., None]).squeeze(-1)
    loss = -(chosen * advantage[..., None]).mean()
    opt.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    opt.step()
    if step % 40 == 0:
        print(f"step {step} reward {rewards.float().mean():.3f}")
