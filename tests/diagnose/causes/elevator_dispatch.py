"""Multi-step DQN for sending an elevator to a called floor."""

# kind: slow
# fault: moving_target
import random

import numpy as np
import torch
import torch.nn.functional as F

random.seed(3)
torch.manual_seed(3)
FLOORS, GAMMA, N_STEP = 6, 0.95, 3
q_net = torch.nn.Linear(FLOORS, 3)
target_net = torch.nn.Linear(FLOORS, 3)
opt = torch.optim.SGD(q_net.parameters(), lr=0.3)
eye = torch.eye(FLOORS)

replay, floor = [], 0
for _ in range(1500):
    start, move, ret = floor, random.randrange(3), 0.0
    for k in range(N_STEP):
        floor = int(np.clip(floor + move - 1, 0, FLOORS - 1))
        ret += GAMMA**k * (floor == 4)
    replay.append((start, move, ret, floor))

bootstrap = sum(GAMMA**k for k in range(1, N_STEP + 1))  # fix
for step in range(2000):
    if step % 10 == 0:
        target_net.load_state_dict(q_net.state_dict())
    s, a, r, s2 = map(torch.tensor, zip(*random.sample(replay, 64), strict=False))
    with torch.no_grad():
        y = r + bootstrap * target_net(eye[s2]).max(1).values  # fix
    q = q_net(eye[s]).gather(1, a.unsqueeze(1)).squeeze(1)
    loss = F.mse_loss(q, y)
    opt.zero_grad()
    loss.backward()
    opt.step()
    if step % 200 == 0:
        print(f"{step:5d} td={loss.item():.4g}")
