"""Natural policy gradient by conjugate gradient, with no optimizer."""

# kind: local
# fault: division
import torch
import torch.nn as nn
from torch.distributions import Categorical
from torch.nn.utils import parameters_to_vector, vector_to_parameters

torch.manual_seed(15)
MAX_KL = 0.003
policy = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 4))
params = list(policy.parameters())


def flat_grad(value, **options):
    return parameters_to_vector(torch.autograd.grad(value, params, **options))


def solve(product, b):
    x, residual, direction = torch.zeros_like(b), b.clone(), b.clone()
    for _ in range(5):  # fix
        curved, before = product(direction), residual @ residual
        size = before / (direction @ curved)  # fix
        x, residual = x + size * direction, residual - size * curved
        if residual @ residual < 1e-10:  # fix
            break
        direction = residual + (residual @ residual) / before * direction
    return x


for iteration in range(150):
    chute = torch.randint(4, (48,))
    parcel = torch.eye(4)[chute] + 0.1 * torch.randn(48, 4)
    dist = Categorical(logits=policy(parcel))
    choice = dist.sample()
    reward = (choice == chute).float()
    gain = (dist.log_prob(choice) * (reward - reward.mean())).mean()  # fix
    gradient = flat_grad(gain, retain_graph=True)  # fix
    kl = (dist.probs.detach() * (dist.logits.detach() - dist.logits)).sum(1).mean()
    kl_grad = flat_grad(kl, create_graph=True)

    def fisher(v, kl_grad=kl_grad):
        return flat_grad(kl_grad @ v, retain_graph=True) + 0.1 * v

    step = solve(fisher, gradient)  # fix
    scale = torch.sqrt(2 * MAX_KL / (step @ fisher(step) + 1e-8))
    vector_to_parameters(parameters_to_vector(params).detach() + scale * step, params)
    if iteration % 10 == 0:
        print(f"iteration {iteration} sorted {reward.mean():.2f}")
