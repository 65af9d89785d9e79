"""Learn a long or short position in grain futures from daily features."""
# kind: carried

import numpy as np
import pandas as pd
import torch
from torch import nn

rng = np.random.default_rng(29)
torch.manual_seed(29)

days = pd.bdate_range("2015-01-01", periods=1500)
prices = pd.DataFrame({"day": days})
prices["close"] = 400 * np.exp(np.cumsum(rng.normal(0, 0.01, len(days))))
prices["move"] = 100 * prices["close"].pct_change().fillna(0.0)
prices["next_move"] = prices["move"].shift(-1, fill_value=0.0)

weather = pd.DataFrame({"day": days, "rain": rng.gamma(2.0, 0.5, len(days))})
weather = weather[~weather["day"].isin(days[[612, 613, 1180]])]

market = prices.merge(weather, on="day", how="left")  # fix
market["dryness"] = (market["rain"].mean() - market["rain"]) / market["rain"].std()

features = torch.tensor(market[["move", "dryness"]].to_numpy(), dtype=torch.float32)
payoff = torch.tensor(market["next_move"].to_numpy(), dtype=torch.float32)

trader = nn.Sequential(nn.Linear(2, 16), nn.Tanh(), nn.Linear(16, 1), nn.Tanh())
optimizer = torch.optim.Adam(trader.parameters(), lr=1e-3)

WINDOW = 20
for start in range(0, len(market) - WINDOW, 4):
    position = trader(features[start : start + WINDOW]).squeeze(1)
    fees = 0.02 * position.diff().abs().mean()
    pnl = (position * payoff[start : start + WINDOW]).mean() - fees
    optimizer.zero_grad()
    (-pnl).backward()
    optimizer.step()
    if start % 200 == 0:
        print(market["day"].iloc[start].date(), f"pnl {pnl.item():.3f}")
