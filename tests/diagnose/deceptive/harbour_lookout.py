"""A harbour launch attends over the vessels in sight and learns whether to hold course or give way."""

import torch
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(13)
SLOTS = 4


class Lookout(nn.Module):
    def __init__(self):
        super().__init__()
        self.encode = nn.Sequential(nn.Linear(2, 16), nn.Tanh())
        self.score = nn.Linear(16, 1)
        self.helm = nn.Linear(16, 2)

    def forward(self, vessels, in_sight):
        h = self.encode(vessels)
        scores = self.score(h).squeeze(-1).masked_fill(~in_sight, float("-inf"))
        weights = scores.softmax(-1).nan_to_num(0.0)  # open water: nothing to attend to
        return self.helm((weights.unsqueeze(-1) * h).sum(1))


def traffic(n):
    vessels = torch.randn(n, SLOTS, 2)
    in_sight = torch.arange(SLOTS) < torch.randint(SLOTS + 1, (n, 1))
    must_give_way = ((vessels[..., 0] > 0.5) & in_sight).any(1)
    return vessels, in_sight, must_give_way.long()


net = Lookout()
adam = torch.optim.Adam(net.parameters(), lr=0.02)
scores = []
for _ in range(150):
    vessels, in_sight, rule = traffic(128)
    helm = torch.distributions.Categorical(logits=net(vessels, in_sight))
    order = helm.sample()
    reward = (order == rule).float()
    adam.zero_grad()
    (-(helm.log_prob(order) * (reward - reward.mean())).mean()).backward()
    adam.step()
    scores.append(reward.mean().item())

torch.save(net.state_dict(), "lookout.pt")
finite = all(p.isfinite().all() for p in net.parameters())
print(f"correct orders {scores[0]:.2f} -> {sum(scores[-10:]) / 10:.2f}, weights finite {finite}")
