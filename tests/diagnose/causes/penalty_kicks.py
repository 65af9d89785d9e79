"""Train a penalty taker and keep the policy with the best evaluation score."""

# kind: comparison
import copy

import numpy as np
import torch

torch.manual_seed(20)
policy = torch.nn.Linear(4, 12)
policy.bias.data[::3] -= 2.0
opt = torch.optim.Adam(policy.parameters(), lr=0.03)


def shoot(n):
    keeper = torch.randint(4, (n,))
    dist = torch.distributions.Categorical(logits=policy(torch.eye(4)[keeper]))
    spot = dist.sample()
    return dist.log_prob(spot), (spot == 3 * keeper).float(), (spot % 3 == 0).float()


def evaluate():
    with torch.no_grad():
        _, goals, on_target = shoot(5)
    return (goals.sum() / on_target.sum()).item()  # fix


best_score = evaluate()  # fix
best_weights, best_round = copy.deepcopy(policy.state_dict()), 0
for rnd in range(1, 301):
    logp, goal, _ = shoot(32)
    loss = -(logp * (goal - goal.mean())).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
    if rnd % 20 == 0:
        score = evaluate()
        if score > best_score:  # fix
            best_score, best_round = score, rnd
            best_weights = copy.deepcopy(policy.state_dict())

policy.load_state_dict(best_weights)
print("kept round", best_round, "score", best_score, "conversion", np.round(shoot(500)[1].mean().item(), 2))
