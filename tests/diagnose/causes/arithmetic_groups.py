"""Group-relative policy optimisation on single-digit sums."""

# kind: guard
# fault: low_precision
import torch
import torch.nn as nn

torch.manual_seed(25)
GROUP = 16
EPS = 1e-8  # fix
model = nn.Sequential(nn.Embedding(9, 16), nn.Linear(16, 5))
opt = torch.optim.AdamW(model.parameters(), lr=2e-3)
reward_buffer = torch.zeros(2, GROUP, dtype=torch.float16)  # fix


def group_advantages(rewards):
    centred = rewards - rewards.mean(1, keepdim=True)
    return centred / (rewards.std(1, keepdim=True) + EPS)  # fix


for step in range(500):
    a, b = torch.randint(3, (2, 2))
    dist = torch.distributions.Categorical(logits=model(3 * a + b)[:, None].expand(-1, GROUP, -1))
    answer = dist.sample()
    closeness = 1 - (answer - (a + b)[:, None]).abs() / 4
    reward_buffer.copy_(closeness)
    advantage = group_advantages(reward_buffer).float()  # fix
    loss = -(dist.log_prob(answer) * advantage).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
    if step % 50 == 0:
        print("step", step, "reward", closeness.mean().item())
