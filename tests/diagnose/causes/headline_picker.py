"""Learn which headline to show from a log of reader clicks."""

# kind: slow
# fault: exponential
import torch
from torch import nn

torch.manual_seed(2)
N_SEGMENTS, N_HEADLINES = 6, 5


def make_log(n):
    segment = torch.randint(N_SEGMENTS, (n,))
    shown = torch.randint(N_HEADLINES, (n,))
    clicked = (shown == segment % N_HEADLINES).float()
    return segment, shown, clicked


def log_policy(net, segment):
    scores = net(segment)  # fix
    weights = torch.exp(scores)  # fix
    return scores - torch.log(weights.sum(-1, keepdim=True))  # fix


def train():
    net = nn.Embedding(N_SEGMENTS, N_HEADLINES)
    opt = torch.optim.Adam(net.parameters(), lr=0.1)  # fix
    segment, shown, clicked = make_log(4000)
    advantage = clicked - clicked.mean()  # fix
    for step in range(1500):
        idx = torch.randint(4000, (256,))
        logp = log_policy(net, segment[idx]).gather(1, shown[idx, None]).squeeze(1)
        loss = -(advantage[idx] * logp).mean()  # fix
        opt.zero_grad()
        loss.backward()
        opt.step()
        if step % 250 == 0:
            print("step", step, "loss", loss.item())


if __name__ == "__main__":
    train()
