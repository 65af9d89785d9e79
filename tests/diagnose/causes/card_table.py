"""Q-learning for a card game where each hand allows only some plays."""

# kind: sentinel
# fault: sentinel
import torch
import torch.nn as nn

torch.manual_seed(16)
CARDS = 8
ILLEGAL = -1e30  # fix
net = nn.Sequential(nn.Linear(CARDS, 32), nn.ReLU(), nn.Linear(32, CARDS))
opt = torch.optim.SGD(net.parameters(), lr=0.05)
points = torch.linspace(0, 1, CARDS)


def deal(n):
    hand = torch.rand(n, CARDS) < 0.75
    hand[torch.arange(n), torch.randint(CARDS, (n,))] = True
    return hand


def best_value(hand):
    q = net(hand.float()).masked_fill(~hand, ILLEGAL)  # fix
    return q.max(dim=1).values  # fix


for game in range(1500):
    hand = deal(64)
    play = torch.multinomial(hand.float(), 1)
    rest = hand.scatter(1, play, False)
    with torch.no_grad():
        target = points[play[:, 0]] + 0.9 * best_value(rest)  # fix
    loss = (net(hand.float()).gather(1, play)[:, 0] - target).pow(2).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
    if game % 250 == 0:
        print("game", game, "loss", round(loss.item(), 4))
