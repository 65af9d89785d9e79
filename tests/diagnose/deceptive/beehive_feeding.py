"""Pick a feed for each hive: a torch autoencoder reads the sensors and a least-squares Q head sits on its code."""

import numpy as np
import torch
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(8)
rng = np.random.default_rng(8)
FEEDS, VISITS, SPRING = 2, 1400, 100


class RecursiveQ:
    def __init__(self, width, forget=0.85):  # fix
        self.w = np.zeros((FEEDS, width), np.float32)
        self.cov = np.stack([np.eye(width, dtype=np.float32)] * FEEDS)
        self.forget = forget

    def act(self, x):
        return int(rng.integers(FEEDS) if rng.random() < 0.1 else np.argmax(self.w @ x))

    def observe(self, x, feed, reward):
        px = self.cov[feed] @ x
        denominator = self.forget + x @ px
        self.w[feed] += px / denominator * (reward - self.w[feed] @ x)
        self.cov[feed] = (self.cov[feed] - np.outer(px, px) / denominator) / self.forget  # origin # fix


encoder, decoder = nn.Linear(3, 3, bias=False), nn.Linear(3, 3, bias=False)
opt = torch.optim.SGD([*encoder.parameters(), *decoder.parameters()], lr=0.02)
head, hits = RecursiveQ(4), []
sensors = torch.randn(VISITS, 3)
for visit in range(VISITS):
    if visit % 20 == 0:
        batch = sensors[visit : visit + 20]
        opt.zero_grad()
        nn.functional.mse_loss(decoder(encoder(batch)), batch).backward()
        opt.step()
        codes = encoder(batch).detach().numpy()
    features = np.append(codes[visit % 20], np.float32(visit < SPRING))
    feed = head.act(features)
    honey = float(sensors[visit, 0]) * (1 if feed else -1)
    head.observe(features, feed, honey)
    hits.append(honey > 0)

np.save("q_head.npy", head.w)
torch.save(encoder.state_dict(), "encoder.pt")
early, late = np.mean(hits[200:400]), np.mean(hits[-100:])
print(f"right feed {early:.2f} early, {late:.2f} at the end, Q head finite {np.isfinite(head.w).all()}")
