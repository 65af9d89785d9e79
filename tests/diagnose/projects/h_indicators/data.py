import numpy as np
import pandas as pd


def candles(n, seed):
    rng = np.random.default_rng(seed)
    volume = rng.poisson(3, n) * 100.0
    return pd.DataFrame({"close": 30000 * np.exp(np.cumsum(rng.normal(0, 0.004, n))), "volume": volume})


def indicators(df):
    change = df.close.diff()
    gain, drop = change.clip(lower=0).rolling(5).mean(), (-change).clip(lower=0).rolling(5).mean()
    out = pd.DataFrame(
        {
            "close": df.close,
            "ret": 100 * df.close.pct_change(),
            "rsi": 1 - 1 / (1 + gain / drop.abs()),
            "trend": 50 * (df.close / df.close.rolling(30).mean() - 1),
            "volume": np.log(df.volume.to_numpy()) / 6,
        }
    )
    return out.replace([np.inf, -np.inf], np.nan).ffill().dropna().reset_index(drop=True)
