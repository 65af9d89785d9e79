import numpy as np


class BiddingGame:
    """Two bidders, ten lots, sealed bids in steps of five."""

    n_actions = 21
    obs_dim = 4

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def _views(self):
        return [
            np.array([self.budget[p], self.budget[1 - p], self.lot_value, self.lots_left], dtype=np.float32)  # fix
            for p in (0, 1)
        ]

    def reset(self):
        self.budget = [1000.0, 1000.0]
        self.lots_left = 10
        self.lot_value = self.rng.uniform(20, 100)
        return self._views()

    def step(self, actions):
        bids = [min(5.0 * a, b) for a, b in zip(actions, self.budget, strict=False)]
        rewards = [0.0, 0.0]
        if bids[0] != bids[1]:
            winner = int(bids[1] > bids[0])
            self.budget[winner] -= bids[winner]
            rewards[winner] = (self.lot_value - bids[winner]) / 100
        self.lots_left -= 1
        self.lot_value = self.rng.uniform(20, 100)
        return self._views(), rewards, self.lots_left == 0
