"""DQN on FrozenLake with a long random warm-up before learning starts."""

import copy
import random

import gymnasium as gym
import torch

torch.set_num_threads(1)
torch.manual_seed(16)
random.seed(16)
WARMUP, TOTAL, BATCH = 3000, 3250, 128
env = gym.make("FrozenLake-v1", is_slippery=False)
q = torch.nn.Embedding(16, 4)
torch.nn.init.zeros_(q.weight)
target = copy.deepcopy(q).requires_grad_(False)
opt = torch.optim.SGD(q.parameters(), lr=8.0)

try:
    q.load_state_dict(torch.load("pond_resume.pt"))
except FileNotFoundError:
    print("nothing to resume from, starting afresh")

memory, losses, updates = {}, [], 0
state, _ = env.reset(seed=16)
for t in range(TOTAL):
    action = random.randrange(4) if t < WARMUP or random.random() < 0.3 else int(q.weight[state].argmax())
    after, reward, ended, cut, _ = env.step(action)
    memory[state, action] = (state, action, reward, after, ended)
    state = env.reset()[0] if ended or cut else after
    loss = torch.tensor(float("nan"))  # leaves a gap in the plot on steps with no update
    if t >= WARMUP:
        s, a, r, s2, done = map(torch.tensor, zip(*random.choices(list(memory.values()), k=BATCH), strict=True))
        goal = r + 0.9 * target(s2).amax(1) * ~done
        loss = (q(s).gather(1, a[:, None]).squeeze(1) - goal).square().mean()
        opt.zero_grad()
        loss.backward()
        opt.step()
        updates += 1
        if updates % 10 == 0:
            target.load_state_dict(q.state_dict())
    losses.append(loss.item())

state, _ = env.reset()
path, ended = [], False
while not ended and len(path) < 30:
    state, reward, ended, _, _ = env.step(int(q.weight[state].argmax()))
    path.append(state)
torch.save({"q": q.state_dict(), "losses": losses}, "pond.pt")
print(f"updates {updates}/{TOTAL - WARMUP}, greedy return {reward} in {len(path)} steps (shortest 6)")
