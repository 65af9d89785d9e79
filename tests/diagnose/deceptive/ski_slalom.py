"""REINFORCE on a slalom course where a missed gate ends the run, with a separate baseline for each gate."""

import numpy as np
import torch

torch.set_num_threads(1)
torch.manual_seed(11)
GATES, SKIERS, EPOCHS = 8, 48, 100
course = torch.randint(3, (GATES,))
logits = torch.zeros(GATES, 3, requires_grad=True)
optimizer = torch.optim.Adam([logits], lr=0.1)


def ski():
    """Return log-probabilities and rewards; gates a skier never reached are padded with NaN."""
    dist = torch.distributions.Categorical(logits=logits)
    turns = dist.sample((SKIERS,))
    clean = (turns == course).float().cumprod(1)
    reached = torch.cat([torch.ones(SKIERS, 1), clean[:, :-1]], 1).bool()
    return dist.log_prob(turns), clean.masked_fill(~reached, torch.nan)


per_gate = np.full((EPOCHS, GATES), np.nan)
lengths = []
for epoch in range(EPOCHS):
    logp, rewards = ski()
    padding = rewards.isnan()
    to_go = rewards.nan_to_num().flip(1).cumsum(1).flip(1).masked_fill(padding, torch.nan)
    advantage = to_go - to_go.nanmean(0)
    loss = -(logp[~padding] * advantage[~padding]).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    per_gate[epoch] = rewards.nanmean(0).numpy()
    lengths.append(rewards.nansum(1).mean().item())

np.save("pass_rate_by_gate.npy", per_gate)
torch.save(logits.detach(), "slalom.pt")
print(f"gates cleared {lengths[0]:.2f} -> {lengths[-1]:.2f} of {GATES}, mean pass rate {np.nanmean(per_gate):.2f}")
