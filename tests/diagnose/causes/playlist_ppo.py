"""PPO with an adaptive KL penalty for choosing the next track."""

# kind: healthy
import torch
from torch.distributions import Categorical, kl_divergence

torch.manual_seed(38)
taste = torch.randn(5, 7)
policy = torch.nn.Linear(5, 7)
opt = torch.optim.Adam(policy.parameters(), lr=0.01)
beta, kl_target = 1.0, 0.01

for iteration in range(250):
    listener = torch.randn(96, 5)
    with torch.no_grad():
        old = Categorical(logits=policy(listener))
        track = old.sample()
        minutes = (listener @ taste).gather(1, track[:, None])[:, 0]
        adv = (minutes - minutes.mean()) / (minutes.std() + 1e-8)
    for _ in range(3):
        new = Categorical(logits=policy(listener))
        ratio = (new.log_prob(track) - old.log_prob(track)).exp()
        kl = kl_divergence(old, new).mean()
        loss = -(ratio * adv).mean() + beta * kl
        opt.zero_grad()
        loss.backward()
        opt.step()
    if kl.item() > 1.5 * kl_target:
        beta *= 2
    elif kl.item() < kl_target / 1.5:
        beta /= 2
    if iteration % 50 == 0:
        print(iteration, f"minutes {minutes.mean():.2f} beta {beta:.3g}")
