"""Recommend news topics from a running summary of each reader's clicks."""
# kind: slow

import torch
from torch import nn

TOPICS, READERS, WIDTH = 6, 32, 16


class Recommender(nn.Module):
    def __init__(self):
        super().__init__()
        self.encode = nn.Linear(TOPICS, WIDTH)
        self.mix = nn.Linear(WIDTH, WIDTH, bias=False)
        self.head = nn.Linear(WIDTH, TOPICS)

    def forward(self, clicks, memory):
        memory = memory + 0.3 * self.mix(memory) + self.encode(clicks)  # fix
        return self.head(torch.tanh(memory)), memory


def run():
    torch.manual_seed(8)
    taste = torch.rand(READERS, TOPICS) ** 2
    net = Recommender()
    opt = torch.optim.RMSprop(net.parameters(), lr=3e-4)
    memory = torch.zeros(READERS, WIDTH)
    clicks = torch.zeros(READERS, TOPICS)
    for visit in range(1200):
        logits, memory = net(clicks, memory)
        dist = torch.distributions.Categorical(logits=logits)
        topic = dist.sample()
        clicked = torch.bernoulli(taste[torch.arange(READERS), topic])
        loss = -(dist.log_prob(topic) * (clicked - clicked.mean())).mean()
        opt.zero_grad()
        loss.backward()
        opt.step()
        memory = memory.detach()  # fix
        clicks = nn.functional.one_hot(topic, TOPICS) * clicked[:, None]
        if visit % 100 == 0:
            print("visit", visit, "ctr", round(clicked.mean().item(), 3))


run()
