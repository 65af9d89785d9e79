"""The second of eight accumulated micro-batches is all padding, and the step comes six backward passes later."""

import torch
from torch import nn

torch.manual_seed(0)
net = nn.GRU(3, 4, batch_first=True)
opt = torch.optim.AdamW(net.parameters())
for update in range(30):
    opt.zero_grad()
    for part in range(8):
        lengths = torch.randint(1, 6, (4,)) * ((update, part) != (21, 1))
        mask = torch.arange(5) < lengths[:, None]
        errors = net(torch.randn(4, 5, 3))[0].square().sum(-1)
        loss = (errors * mask).sum() / mask.sum()  # origin: div forward division
        (loss / 8).backward()
    nn.utils.clip_grad_norm_(net.parameters(), 1.0)
    opt.step()
