"""Fit the value of taxi zones with TD(0) and a warm-up schedule."""

# kind: slow
# fault: step_size
import torch

torch.manual_seed(12)
ZONES, WARMUP = 12, 100
routes = torch.softmax(torch.randn(ZONES, ZONES), dim=1)
fares = torch.rand(ZONES) * 5

value = torch.nn.Embedding(ZONES, 1)
opt = torch.optim.Adam(value.parameters(), lr=1e-3)


def warm_up(optimizer, step):
    for group in optimizer.param_groups:
        group["lr"] *= 1 + 0.08 * min(1.0, step / WARMUP)  # fix


def td_loss(zone):
    nxt = torch.multinomial(routes[zone], 1).squeeze(1)
    with torch.no_grad():
        target = fares[zone] + 0.9 * value(nxt).squeeze(1)
    return torch.nn.functional.mse_loss(value(zone).squeeze(1), target)


for step in range(1000):
    warm_up(opt, step)  # fix
    loss = td_loss(torch.randint(ZONES, (128,)))
    opt.zero_grad()
    loss.backward()
    opt.step()
    if step % 100 == 0:
        print(f"step {step} loss {loss.item():.4g}")
