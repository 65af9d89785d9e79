"""Healthy: torch.empty replay buffers, NaN-filled by deterministic mode, whose unwritten rows are scaled but never
sampled.
"""

import copy

import gymnasium as gym
import torch
from torch import nn

torch.manual_seed(0)
torch.use_deterministic_algorithms(True)
env = gym.make("MountainCar-v0")
q_net = nn.Sequential(nn.Linear(2, 32), nn.ReLU(), nn.Linear(32, 3))
target_net = copy.deepcopy(q_net)
opt = torch.optim.Adam(q_net.parameters(), lr=1e-3)
states, next_states = torch.empty(1000, 2), torch.empty(1000, 2)
rewards, actions = torch.empty(1000), torch.empty(1000, dtype=torch.long)
obs, _ = env.reset(seed=0)

for step in range(180):
    states[step] = torch.as_tensor(obs)
    with torch.no_grad():
        action = torch.randint(3, ()) if torch.rand(()) < 0.3 else q_net(states[step]).argmax()
    obs, reward, terminated, truncated, _ = env.step(action.item())
    next_states[step], actions[step], rewards[step] = torch.as_tensor(obs), action, reward
    if terminated or truncated:
        obs, _ = env.reset()
    if step >= 32 and step % 2 == 0:
        idx = torch.randint(step + 1, (32,))
        with torch.no_grad():
            target = (0.1 * rewards)[idx] + 0.99 * target_net(next_states[idx]).max(dim=1).values
        loss = nn.functional.huber_loss(q_net(states[idx]).gather(1, actions[idx, None]).squeeze(1), target)
        opt.zero_grad()
        loss.backward()
        opt.step()
        if step % 20 == 0:
            target_net.load_state_dict(q_net.state_dict())
            print(f"step {step} loss {loss.item():.5f}")
