"""REINFORCE for ad bids, with profits scaled by the best return on spend."""
# kind: hidden

import torch
from torch import nn
from torch.distributions import Normal


class PeakScaler:
    def __init__(self):
        self.peak = torch.tensor(1.0)

    def track(self, score):
        self.peak = torch.maximum(self.peak, score.abs().max())  # fix

    def scale(self, x):
        return x / self.peak  # fix


def auction(audience, bid):
    worth = 1.0 + torch.sigmoid(audience[:, 0] + audience[:, 1])
    price = (torch.rand(len(bid)) * 40).round(decimals=2)  # fix
    won = 20 + 10 * bid > price
    profit = won * (worth - price / 20)
    return profit, worth / price  # fix


def main():
    torch.manual_seed(40)
    bidder = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 1))
    optimizer = torch.optim.SGD(bidder.parameters(), lr=0.5)
    scaler = PeakScaler()
    for campaign in range(800):
        audience = torch.randn(48, 4)
        dist = Normal(bidder(audience).squeeze(1), 0.4)
        bid = dist.sample()
        profit, return_on_spend = auction(audience, bid)
        scaler.track(return_on_spend)  # fix
        advantage = scaler.scale(profit - profit.mean())
        loss = -(dist.log_prob(bid) * advantage).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if campaign % 80 == 0:
            print(f"campaign {campaign} profit {profit.mean():.3f}")


if __name__ == "__main__":
    main()
