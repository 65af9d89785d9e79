"""A synthetic market with momentum. Each ticker trades more thinly than the last."""

from typing import Any

import gymnasium as gym
import numpy as np
import pandas as pd

from .config import Config

MOMENTUM = 0.6
BUSIEST_VOLUME = 2000.0


def bars(config: Config, rng: np.random.Generator, thinness: int) -> pd.DataFrame:
    """Every number here is finite. A bar in which nobody traded has a volume of 0."""
    count = config.bars + config.lags + 2
    returns = rng.normal(0, 0.008, count)
    for t in range(1, count):
        returns[t] += MOMENTUM * returns[t - 1]
    volume = rng.poisson(BUSIEST_VOLUME / (1 + thinness) ** 1.5 * rng.lognormal(0, 0.5, count))
    return pd.DataFrame({"close": 50 * np.exp(returns.cumsum()), "volume": volume.astype(float)})


def features(prices: pd.DataFrame, config: Config) -> pd.DataFrame:
    """Recent returns and the change in volume, then the next bar's return in percent."""
    returns = prices["close"].pct_change()
    table = pd.DataFrame({f"return_{lag}": config.feature_scale * returns.shift(lag) for lag in range(config.lags)})
    if config.cleaning == "log1p":
        volume_change = prices["volume"].transform("log1p").diff()
    else:
        volume_change = prices["volume"].pct_change()  # inf, after a bar with no volume
    table["volume_change"] = config.feature_scale / 100 * volume_change
    table["next_return"] = 100 * returns.shift(-1)
    if config.cleaning == "finite_rows":
        return table.replace([np.inf, -np.inf], np.nan).dropna()  # THE FIX
    if config.cleaning == "clip":
        return table.dropna().clip(-10, 10)
    return table.dropna()  # THE FAULT: dropna() keeps inf


class Market(gym.Env[np.ndarray, int]):
    """Go short, stay out or go long. Each reset moves on to the next ticker."""

    def __init__(self, config: Config, seed: int, liquid_only: bool = False) -> None:
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (config.lags + 1,), np.float64)
        self.action_space = gym.spaces.Discrete(3)
        self._config, self._seed, self._liquid_only = config, seed, liquid_only
        self._ticker, self._bar = -1, 0
        self._rows = np.empty((0, 0))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        self._ticker, self._bar = self._ticker + 1, 0
        rng = np.random.default_rng([self._seed, self._ticker])
        thinness = 0 if self._liquid_only else self._ticker % self._config.tickers
        self._rows = features(bars(self._config, rng, thinness), self._config).to_numpy(copy=True)
        return self._rows[0, :-1], {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        profit = (int(action) - 1) * float(self._rows[self._bar, -1])
        done = self._bar + 1 == len(self._rows)
        self._bar += not done
        return self._rows[self._bar, :-1], max(min(profit, 1.0), -1.0), done, False, {}
