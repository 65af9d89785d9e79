"""With float16 weights Adam's second moment and its eps of 1e-8 both round to zero, so the update divides by zero.

After the mechanism in https://github.com/pytorch/pytorch/issues/147437
"""

import copy

import torch
from torch import nn

torch.manual_seed(0)
payoff = torch.randn(6, 4)
teacher = nn.Sequential(nn.Linear(6, 32), nn.ReLU(), nn.Linear(32, 4))


def fit(model, target_fn, steps, dtype):
    opt = torch.optim.Adam(model.parameters(), lr=3e-3)  # fix
    for step in range(steps):
        obs = torch.randn(64, 6)
        with torch.no_grad():
            target = target_fn(obs)
        q_values = model(obs.to(dtype)).float()
        loss = nn.functional.smooth_l1_loss(q_values, target)
        opt.zero_grad()
        loss.backward()
        opt.step()  # origin: addcdiv_ optimizer low_precision
        if step % 10 == 0:
            print(f"step {step} loss {loss.item():.4f}")


fit(teacher, lambda obs: obs @ payoff, 40, torch.float32)
student = copy.deepcopy(teacher).half()
fit(student, lambda obs: teacher(obs) / 2, 30, torch.float16)
print("student parameters:", sum(p.numel() for p in student.parameters()))
