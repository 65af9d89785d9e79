"""A hand-written backward divides 0 by 0."""

import torch
from torch import nn

torch.manual_seed(0)


class Fn(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.abs()

    @staticmethod
    def backward(ctx, g):
        (x,) = ctx.saved_tensors
        return g * x / x.abs()  # origin: div backward division


net = nn.Linear(2, 1)
opt = torch.optim.Adam(net.parameters())
for step in range(50):
    loss = Fn.apply(net(torch.randn(3, 2)) * (step != 40)).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
