"""An inf is made inside pandas, where nothing can be traced."""

import pandas as pd
import torch
from torch import nn

torch.manual_seed(0)
volume = pd.Series([float(day % 50) for day in range(1, 80)])
changes = volume.pct_change().dropna().to_numpy()  # fix
net = nn.Linear(1, 1)
opt = torch.optim.Adam(net.parameters(), lr=1e-2)
for day in range(len(changes)):
    obs = torch.tensor(changes[day : day + 1], dtype=torch.float32)  # origin: input data data
    opt.zero_grad()
    net(obs).tanh().sum().backward()
    opt.step()
