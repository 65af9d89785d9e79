"""Natural policy gradient with a trust region for giving trams priority at a crossing."""

import torch
from torch.autograd import grad

torch.set_num_threads(1)
torch.manual_seed(7)
STATES, PHASES, ITERATIONS, MAX_KL = 6, 3, 80, 0.003
right_phase = torch.arange(STATES) % PHASES
theta = torch.zeros(STATES, PHASES, requires_grad=True)


def conjugate_gradient(product, b, steps=3):
    x, r, p = torch.zeros_like(b), b.clone(), b.clone()
    for _ in range(steps):
        ap, rr = product(p), (r * r).sum()
        alpha = rr / (p * ap).sum()  # origin # fix
        x, r = x + alpha * p, r - alpha * ap
        p = r + (r * r).sum() / rr * p
    return x


def trust_region_step(states, phases, advantage):
    logp = theta[states].log_softmax(-1)
    (g,) = grad((logp.gather(1, phases[:, None]).squeeze(1) * advantage).mean(), theta, retain_graph=True)
    kl = (logp.detach().exp() * (logp.detach() - logp)).sum(-1).mean()
    (kl_grad,) = grad(kl, theta, create_graph=True)

    def fisher(v):
        return grad((kl_grad * v).sum(), theta, retain_graph=True)[0] + 0.01 * v

    direction = conjugate_gradient(fisher, g)
    return direction * torch.sqrt(2 * MAX_KL / ((direction * fisher(direction)).sum() + 1e-8))


on_time = []
for _ in range(ITERATIONS):
    states = torch.randint(STATES, (64,))
    gumbel = -torch.empty(64, PHASES).exponential_().log()
    phases = (theta.detach()[states] + gumbel).argmax(-1)
    reward = (phases == right_phase[states]).float()
    on_time.append(reward.mean().item())
    update = trust_region_step(states, phases, reward - reward.mean())
    with torch.no_grad():
        theta += update

torch.save({"theta": theta.detach()}, "tram.pt")
peak = max(on_time)
print(f"on time {on_time[0]:.2f} -> {peak:.2f} (iteration {on_time.index(peak)}) -> {on_time[-1]:.2f}")
print("weights finite", bool(theta.isfinite().all()))
