"""Trade a currency pair from rolling features built in pandas."""

# kind: carried
# fault: data
import numpy as np
import pandas as pd
import torch

rng = np.random.default_rng(21)
torch.manual_seed(21)

quotes = pd.DataFrame({"close": 1.1 + np.cumsum(rng.normal(0, 1e-3, 5000))})
quotes["ret"] = quotes["close"].diff().fillna(0.0) * 1e3
quotes["trend"] = quotes["ret"].ewm(span=10).mean()
quotes["next_ret"] = quotes["ret"].shift(-1, fill_value=0.0)
sessions = np.delete(np.arange(100), 61)
rates = pd.DataFrame({"session": sessions, "carry": rng.normal(0, 0.5, len(sessions))})
quotes["session"] = quotes.index // 50
data = quotes.merge(rates, on="session", how="left")  # fix

features = torch.tensor(data[["ret", "trend", "carry"]].to_numpy(), dtype=torch.float32)
next_ret = torch.tensor(data["next_ret"].to_numpy(), dtype=torch.float32)
net = torch.nn.Sequential(torch.nn.Linear(3, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1))
opt = torch.optim.Adam(net.parameters(), lr=1e-3)

for start in range(0, len(features) - 20, 20):
    window = slice(start, start + 20)
    position = torch.tanh(net(features[window])).squeeze(1)
    pnl = position * next_ret[window] - 0.01 * position.abs()
    loss = -pnl.mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
    if start % 1000 == 0:
        print("bar", start, "pnl", pnl.sum().item())
