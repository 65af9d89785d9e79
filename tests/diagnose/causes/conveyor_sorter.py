"""Policy gradient for a parcel sorter, with loss scaling and gradient clipping."""

# kind: slow
# fault: coefficient
import torch
import torch.nn as nn


class Trainer:
    def __init__(self):
        self.net = nn.Sequential(nn.Linear(5, 32), nn.ReLU(), nn.Linear(32, 3))
        self.opt = torch.optim.SGD(self.net.parameters(), lr=0.05, momentum=0.9)
        self.scale = 1024.0
        self.steps = 0

    def apply(self, loss):
        self.opt.zero_grad()
        (loss * self.scale).backward()  # fix
        nn.utils.clip_grad_norm_(self.net.parameters(), 0.5 * self.scale)
        for p in self.net.parameters():
            p.grad.div_(self.scale)
        self.opt.step()
        self.steps += 1
        if self.steps % 5 == 0:
            self.scale *= 2  # fix

    def run(self, n):
        for i in range(n):
            parcels = torch.randn(64, 5)
            dist = torch.distributions.Categorical(logits=self.net(parcels))
            chute = dist.sample()
            correct = (chute == parcels[:, :3].argmax(1)).float()
            pg = -(dist.log_prob(chute) * (correct - correct.mean())).mean()
            self.apply(pg - 0.02 * dist.entropy().mean())
            if i % 100 == 0:
                print(f"[{i}] sorted {correct.mean():.2%}")


if __name__ == "__main__":
    torch.manual_seed(13)
    Trainer().run(800)
