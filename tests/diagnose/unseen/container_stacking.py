"""Q-learning for stacking containers in a small yard."""
# kind: sentinel

import random
from collections import deque

import torch
from torch import nn

STACKS, HEIGHT, CRANE_MOVES = 3, 3, 8
BLOCKED = torch.finfo(torch.float32).min  # fix

random.seed(7)
torch.manual_seed(7)
q_net = nn.Sequential(nn.Linear(STACKS, 32), nn.ReLU(), nn.Linear(32, STACKS))
optimizer = torch.optim.Adam(q_net.parameters(), lr=1e-3)
replay = deque(maxlen=2000)


def legal_q(yard):
    return q_net(yard / HEIGHT).masked_fill(yard >= HEIGHT, BLOCKED)  # fix


def learn():
    yard, stack, reward, after = map(torch.stack, zip(*random.sample(replay, 32), strict=True))
    with torch.no_grad():
        target = reward + 0.9 * legal_q(after).max(1).values  # fix
    q = q_net(yard / HEIGHT).gather(1, stack[:, None]).squeeze(1)
    loss = (q - target).pow(2).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss.item()


for ship in range(100):
    yard = torch.zeros(STACKS)
    if random.random() < 0.05:
        yard[random.randrange(STACKS)] = 1
    for _ in range(CRANE_MOVES):
        stack = legal_q(yard).argmax()
        if random.random() < 0.2:
            stack = torch.multinomial((yard < HEIGHT).float(), 1)[0]
        after = yard.clone()
        after[stack] += 1
        replay.append((yard, stack, 1 - 0.3 * yard[stack], after))
        yard = after
    if len(replay) >= 32:
        losses = [learn() for _ in range(5)]
        if ship % 10 == 0:
            print(f"ship {ship} loss {sum(losses) / len(losses):.4f}")
