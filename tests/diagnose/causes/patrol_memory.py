"""Recurrent policy for a patrol robot that has to answer beacon signals."""

# kind: slow
# fault: feedback
import torch
import torch.nn as nn

torch.manual_seed(8)


class MemoryPolicy(nn.Module):
    def __init__(self, n_obs=4, n_hidden=24, n_actions=4):
        super().__init__()
        self.encode = nn.Linear(n_obs, n_hidden)
        self.recur = nn.Linear(n_hidden, n_hidden, bias=False)
        self.head = nn.Linear(n_hidden, n_actions)
        nn.init.normal_(self.recur.weight, std=0.03)

    def forward(self, obs, memory):
        memory = memory + torch.relu(self.encode(obs) + self.recur(memory))  # fix
        return self.head(torch.tanh(memory)), memory  # fix


policy = MemoryPolicy()
opt = torch.optim.Adam(policy.parameters(), lr=3e-4)
memory = torch.zeros(16, 24)
for update in range(1500):
    beacon = torch.randint(4, (16,))
    logits, memory = policy(nn.functional.one_hot(beacon, 4).float(), memory)
    dist = torch.distributions.Categorical(logits=logits)
    heading = dist.sample()
    reward = (heading == beacon).float()
    loss = -(dist.log_prob(heading) * (reward - 0.25)).mean() - 0.01 * dist.entropy().mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
    memory = memory.detach()  # fix
    if update % 200 == 0:
        print("update", update, "hit rate", reward.mean().item())
