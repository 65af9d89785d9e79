import gymnasium as gym
import numpy as np
from features import RATIO_COLUMNS
from gymnasium import spaces


class StockEnv(gym.Env):
    def __init__(self, df, cash=10_000.0, max_shares=10, fee=0.001):
        self.n = df.tic.nunique()
        self.close = df["close"].to_numpy().reshape(-1, self.n)
        self.ratios = df[RATIO_COLUMNS].to_numpy().reshape(len(self.close), -1)
        self.start_cash, self.max_shares, self.fee = cash, max_shares, fee
        self.action_space = spaces.Box(-1, 1, (self.n,), np.float32)
        size = 1 + 2 * self.n + self.ratios.shape[1]
        self.observation_space = spaces.Box(-np.inf, np.inf, (size,), np.float32)

    def _state(self):
        parts = [[self.cash / self.start_cash], self.close[self.day] / 100, self.shares / 100, self.ratios[self.day]]
        return np.concatenate(parts).astype(np.float32)

    def _worth(self):
        return self.cash + self.shares @ self.close[self.day]

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.day, self.cash, self.shares = 0, self.start_cash, np.zeros(self.n)
        return self._state(), {}

    def step(self, action):
        before = self._worth()
        for i, qty in enumerate(np.round(action * self.max_shares)):
            price = self.close[self.day, i]
            qty = min(qty, self.cash // (price * (1 + self.fee))) if qty > 0 else max(qty, -self.shares[i])
            self.shares[i] += qty
            self.cash -= qty * price + abs(qty) * price * self.fee
        self.day += 1
        reward = (self._worth() - before) * 1e-2
        return self._state(), float(reward), self.day == len(self.close) - 1, False, {}
