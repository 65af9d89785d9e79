"""Healthy PPO on CartPole, for measuring overhead. Arguments: small or wide, then optionally the iterations."""

import hashlib
import resource
import sys
import time
from itertools import pairwise

import gymnasium as gym
import torch
from pairing import wait_for_the_other
from torch import nn
from torch.distributions import Categorical

SIZES = {"small": (32, [64, 64], 4, 64, 64, 4, 1e-3), "wide": (6, [1024, 1024, 1024], 16, 32, 256, 2, 1e-4)}
ITERATIONS, HIDDEN, ENVS, STEPS, BATCH, EPOCHS, LR = SIZES[sys.argv[1]]
ITERATIONS = int(sys.argv[2]) if len(sys.argv) > 2 else ITERATIONS
torch.set_num_threads(1)
torch.manual_seed(0)


def mlp(outputs):
    sizes = [4, *HIDDEN]
    layers = [m for i, o in pairwise(sizes) for m in (nn.Linear(i, o), nn.Tanh())]
    return nn.Sequential(*layers, nn.Linear(sizes[-1], outputs))


envs = gym.make_vec("CartPole-v1", ENVS, vectorization_mode="sync", vector_kwargs={"autoreset_mode": "SameStep"})
actor, critic = mlp(2), mlp(1)
params = [*actor.parameters(), *critic.parameters()]
opt = torch.optim.Adam(params, lr=LR, eps=1e-5)
obs = torch.as_tensor(envs.reset(seed=0)[0])

wait_for_the_other()
start = time.process_time()
for _ in range(ITERATIONS):
    rows = []
    with torch.no_grad():
        for _ in range(STEPS):
            dist = Categorical(logits=actor(obs))
            action = dist.sample()
            nxt, reward, terminated, truncated, _ = envs.step(action.numpy())
            alive = torch.as_tensor(~(terminated | truncated)).float()
            rows.append(
                (obs, action, dist.log_prob(action), critic(obs).squeeze(-1), torch.as_tensor(reward).float(), alive)
            )
            obs = torch.as_tensor(nxt)
        states, actions, logps, values, rewards, alives = map(torch.stack, zip(*rows, strict=True))
        advs, gae, next_value = torch.zeros_like(rewards), 0.0, critic(obs).squeeze(-1)
        for t in reversed(range(STEPS)):
            gae = rewards[t] + 0.99 * alives[t] * (next_value + 0.95 * gae) - values[t]
            advs[t], next_value = gae, values[t]
    states, actions, logps, returns, advs = (x.flatten(0, 1) for x in (states, actions, logps, advs + values, advs))
    for _ in range(EPOCHS):
        for idx in torch.randperm(ENVS * STEPS).split(BATCH):
            dist = Categorical(logits=actor(states[idx]))
            ratio = (dist.log_prob(actions[idx]) - logps[idx]).exp()
            adv = (advs[idx] - advs[idx].mean()) / (advs[idx].std() + 1e-8)
            loss = -torch.min(ratio * adv, ratio.clamp(0.8, 1.2) * adv).mean() - 0.01 * dist.entropy().mean()
            loss = loss + 0.5 * (critic(states[idx]).squeeze(-1) - returns[idx]).pow(2).mean()
            opt.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(params, 0.5)
            opt.step()
seconds = time.process_time() - start

assert all(p.isfinite().all() for p in params)
print("weights_hash", hashlib.sha256(b"".join(p.detach().numpy().tobytes() for p in params)).hexdigest()[:16])
print(f"loop_cpu_seconds {seconds:.3f}")
print("peak_memory", resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
