"""Humidity control in a mushroom shed whose wireless probes often miss a reading."""

import gymnasium as gym
import numpy as np
import torch


class Shed(gym.Env):
    """Three probes measure the same humidity error; one that did not report reads NaN."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (3,), np.float32)
    action_space = gym.spaces.Discrete(2)

    def _read(self):
        probes = self.error + self.np_random.normal(0, 0.1, 3)
        return np.where(self.np_random.random(3) < 0.3, np.nan, probes).astype(np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.error = self.np_random.normal()
        return self._read(), {}

    def step(self, action):
        before = abs(self.error)
        self.error += 0.3 if action else -0.3
        reward = before - abs(self.error)
        self.error += self.np_random.normal(0, 0.4)
        return self._read(), reward, False, False, {"error": abs(self.error)}


def impute(raw):
    raw = torch.as_tensor(raw)
    consensus = raw.nanmean(-1, keepdim=True).nan_to_num(0.0)
    return torch.cat([torch.where(raw.isnan(), consensus, raw), raw.isnan().float()], -1)


torch.set_num_threads(1)
torch.manual_seed(18)
env, policy = Shed(), torch.nn.Linear(6, 1)
opt = torch.optim.Adam(policy.parameters(), lr=0.08)
errors = []
for episode in range(60):
    obs, _ = env.reset(seed=episode)
    trace = []
    for _ in range(25):
        with torch.no_grad():
            mist = torch.bernoulli(policy(impute(obs)).sigmoid()).item()
        after, reward, _, _, info = env.step(int(mist))
        trace.append((obs, mist, reward, info["error"]))
        obs = after
    seen, mists, rewards, error = (torch.tensor(np.array(c), dtype=torch.float32) for c in zip(*trace, strict=True))
    logp = torch.distributions.Bernoulli(logits=policy(impute(seen)).squeeze(1)).log_prob(mists)
    opt.zero_grad()
    (-(logp * (rewards - rewards.mean())).mean()).backward()
    opt.step()
    errors.append(error.mean().item())

torch.save(policy.state_dict(), "shed.pt")
print(f"humidity error {np.mean(errors[:3]):.2f} -> {np.mean(errors[-10:]):.2f}")
