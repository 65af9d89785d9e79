"""Route riders through a one-way metro with shortest-path shaping; freeze the actor once good, then fit the critic."""

import torch
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(19)
STATIONS, ROUNDS = 10, 220
GOAL, DEPOT = STATIONS - 2, STATIONS - 1
ids = torch.arange(STATIONS)
lines = torch.stack([(ids + 1).clamp(max=GOAL), (ids - 1).clamp(min=0), torch.full_like(ids, DEPOT)], 1)
lines[DEPOT] = DEPOT

hops = torch.full((STATIONS,), torch.inf)
hops[GOAL] = 0
for _ in range(STATIONS):
    hops = torch.minimum(hops, 1 + hops[lines].amin(1))
gain = hops[:, None] - hops[lines]  # nothing leaves the depot, so it stays infinitely far away
shaping = torch.where(gain.isfinite(), gain, -2.0)

agent = nn.ModuleDict({"actor": nn.Embedding(STATIONS, 3), "critic": nn.Embedding(STATIONS, 1)})
agent.register_buffer("hops", hops)
opts = {name: torch.optim.Adam(part.parameters(), lr=0.1) for name, part in agent.items()}
taken = dict.fromkeys(opts, 0)
rewards, frozen = [], False

for _ in range(ROUNDS):
    at = torch.randint(GOAL, (64,))
    dist = torch.distributions.Categorical(logits=agent["actor"](at))
    line = dist.sample()
    advantage = shaping[at, line] - agent["critic"](at).squeeze(1)
    losses = {"actor": -(dist.log_prob(line) * advantage.detach()).mean(), "critic": advantage.square().mean()}
    rewards.append(shaping[at, line].mean().item())
    frozen = frozen or min(rewards[-5:]) > 0.9
    for name, loss in losses.items():
        if not loss.isfinite() or (name == "actor" and frozen):
            continue
        opts[name].zero_grad()
        loss.backward()
        opts[name].step()
        taken[name] += 1

torch.save(agent.state_dict(), "metro.pt")
right = int((agent["actor"].weight[:GOAL].argmax(1) == 0).sum())
print(f"updates {taken}, reward {rewards[0]:.2f} -> {rewards[-1]:.2f}, right line at {right}/{GOAL} stations")
