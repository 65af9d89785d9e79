# reset() passes on the None of a helper that has no return; DummyVecEnv stores None in a float buffer as NaN.
# kind: local
# report: https://openillumi.com/sb3-logits-invalid-values-fix-reset

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3 import PPO


def make_fixtures(n, seed):
    rng = np.random.default_rng(seed)
    chance = rng.dirichlet([4, 3, 3], size=n)
    odds = 0.95 / np.clip(chance + rng.normal(0, 0.04, chance.shape), 0.05, 0.9)
    result = np.array([rng.choice(3, p=p) for p in chance])
    return odds, result


class MatchBettingEnv(gym.Env):
    def __init__(self, odds, result, bankroll=100.0, stake=2.0):
        super().__init__()
        self.odds, self.result = odds, result
        self.bankroll, self.stake = bankroll, stake
        self.action_space = spaces.Discrete(4)
        self.observation_space = spaces.Box(0, 50, shape=(4,), dtype=np.float32)

    def _features(self):
        return np.append(self.odds[self.match], self.balance / self.bankroll).astype(np.float32)

    def _start_season(self):
        self.balance = self.bankroll
        self.match = int(self.np_random.integers(0, len(self.odds) - 101))
        self.last_match = self.match + 100
        self.state = self._features()  # fix

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        obs = self._start_season()  # origin # fix
        return obs, {}  # origin # fix

    def step(self, action):
        profit = 0.0
        if action < 3:
            won = self.result[self.match] == action
            profit = self.stake * (self.odds[self.match, action] - 1) if won else -self.stake
        self.balance += profit
        self.match += 1
        self.state = self._features()
        return self.state, profit / self.stake, self.balance < self.stake, self.match >= self.last_match, {}


if __name__ == "__main__":
    env = MatchBettingEnv(*make_fixtures(1000, seed=0))
    model = PPO("MlpPolicy", env, n_steps=256, n_epochs=4, seed=0, verbose=1)
    model.learn(total_timesteps=2048)
    model.save("betting_ppo")
