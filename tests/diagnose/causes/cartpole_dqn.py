"""DQN on CartPole with Boltzmann exploration and a target network."""

# kind: healthy
import copy
import random
from collections import deque

import gymnasium as gym
import numpy as np
import torch
from torch import nn

random.seed(36)
torch.manual_seed(36)
env = gym.make("CartPole-v1")
online = nn.Sequential(nn.Linear(4, 48), nn.ReLU(), nn.Linear(48, 2))
target = copy.deepcopy(online)
opt = torch.optim.Adam(online.parameters(), lr=2e-3)
buffer = deque(maxlen=5000)
best, episode_return, temperature = -float("inf"), 0.0, 5.0

obs, _ = env.reset(seed=36)
for frame in range(1500):
    with torch.no_grad():
        action = torch.multinomial(torch.softmax(online(torch.tensor(obs)) / temperature, 0), 1).item()
    nxt, reward, terminated, truncated, _ = env.step(action)
    buffer.append((obs, action, reward, nxt, terminated))
    obs, episode_return = nxt, episode_return + reward
    temperature = max(0.005, temperature * 0.993)
    if terminated or truncated:
        best, episode_return = max(best, episode_return), 0.0
        obs, _ = env.reset()
    if len(buffer) < 64:
        continue
    columns = zip(*random.sample(buffer, 64), strict=True)
    s, a, r, s2, d = (torch.tensor(np.array(c), dtype=torch.float32) for c in columns)
    with torch.no_grad():
        y = r + 0.99 * (1 - d) * target(s2).max(1).values
    loss = nn.functional.smooth_l1_loss(online(s).gather(1, a.long()[:, None])[:, 0], y)
    opt.zero_grad()
    loss.backward()
    opt.step()
    if frame % 25 == 0:
        target.load_state_dict(online.state_dict())
print("best return", best)
