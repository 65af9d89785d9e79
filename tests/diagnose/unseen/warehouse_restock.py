"""Fitted Q-learning on logged restocking decisions of a warehouse."""
# kind: slow

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

rng = np.random.default_rng(11)
torch.manual_seed(11)

CAPACITY = 20
ORDERS = np.array([0, 3, 6, 9])
MONTHLY_INTEREST = 0.25
discount = 1 + MONTHLY_INTEREST  # fix

stock = rng.integers(0, CAPACITY + 1, 4000)
choice = rng.integers(0, len(ORDERS), 4000)
shelf = np.minimum(stock + ORDERS[choice], CAPACITY)
sold = np.minimum(shelf, rng.poisson(5, 4000))
profit = sold - 0.4 * ORDERS[choice] - 0.03 * shelf

states = F.one_hot(torch.as_tensor(stock), CAPACITY + 1).float()
next_states = F.one_hot(torch.as_tensor(shelf - sold), CAPACITY + 1).float()
actions = torch.as_tensor(choice).unsqueeze(1)
rewards = torch.as_tensor(profit, dtype=torch.float32)

q_net = nn.Linear(CAPACITY + 1, len(ORDERS))
opt = torch.optim.SGD(q_net.parameters(), lr=0.5)

for it in range(2000):
    idx = torch.randint(len(states), (128,))
    with torch.no_grad():
        best_next = q_net(next_states[idx]).max(dim=1).values
        target = rewards[idx] + discount * best_next  # fix
    q = q_net(states[idx]).gather(1, actions[idx]).squeeze(1)
    loss = F.mse_loss(q, target)
    opt.zero_grad()
    loss.backward()
    opt.step()
    if it % 200 == 0:
        print(it, "td loss", loss.item())
