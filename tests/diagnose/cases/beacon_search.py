"""On reaching the beacon the numpy env divides 0 by 0; that terminal observation never reaches the policy but
poisons the wrapper's running mean for good.

After the mechanism in https://github.com/Unity-Technologies/ml-agents/issues/1832
"""

import gymnasium as gym
import numpy as np
import torch
from torch import nn
from torch.distributions import Categorical

MOVES = np.array([[1, 0], [-1, 0], [0, 1], [0, -1]], dtype=np.float64)


class BeaconEnv(gym.Env):
    observation_space = gym.spaces.Box(-np.inf, np.inf, (3,), np.float64)
    action_space = gym.spaces.Discrete(4)

    def observe(self):
        offset = self.beacon - self.pos
        distance = np.linalg.norm(offset)
        bearing = offset / distance  # origin: numpy.divide env division
        return np.append(bearing, distance)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.pos, self.t = np.zeros(2), 0
        self.beacon = self.np_random.choice([-4.0, -3.0, 3.0, 4.0], size=2)
        return self.observe(), {}

    def step(self, action):
        before = np.abs(self.beacon - self.pos).sum()
        self.pos, self.t = self.pos + MOVES[action], self.t + 1
        after = np.abs(self.beacon - self.pos).sum()
        return self.observe(), before - after, bool(after == 0), self.t >= 12, {}


torch.manual_seed(0)
env = gym.wrappers.NormalizeObservation(BeaconEnv())
policy = nn.Sequential(nn.Linear(3, 32), nn.Tanh(), nn.Linear(32, 4))
opt = torch.optim.Adam(policy.parameters(), lr=5e-3)

for episode in range(50):
    obs, _ = env.reset(seed=episode)
    terms, total, done = [], 0.0, False
    while not done:
        dist = Categorical(logits=policy(torch.as_tensor(obs, dtype=torch.float32)))
        action = dist.sample()
        obs, reward, terminated, truncated, _ = env.step(action.item())
        terms.append(-dist.log_prob(action) * float(reward))
        total, done = total + reward, terminated or truncated
    loss = torch.stack(terms).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
    print(f"episode {episode} return {total:.0f}")
