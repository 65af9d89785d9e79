# sigma is a raw linear output, which training drives below zero.
# kind: slow
# report: https://github.com/sweetice/Deep-reinforcement-learning-with-pytorch/issues/35

import argparse
from collections import namedtuple

import gymnasium as gym
import numpy as np
import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.distributions import Normal
from torch.utils.data.sampler import BatchSampler, SubsetRandomSampler

parser = argparse.ArgumentParser()
parser.add_argument("--gamma", type=float, default=0.9)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--episodes", type=int, default=24)
args = parser.parse_args()
Step = namedtuple("Step", "state action log_prob reward next_state")


class Actor(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(3, 64)
        self.mu_head = nn.Linear(64, 1)
        self.sigma_head = nn.Linear(64, 1)
        nn.init.zeros_(self.sigma_head.weight)
        nn.init.ones_(self.sigma_head.bias)

    def forward(self, x):
        x = F.relu(self.fc(x))
        mu = 2.0 * torch.tanh(self.mu_head(x))
        sigma = self.sigma_head(x)  # origin # fix
        return mu, sigma  # fix


class Agent:
    clip, epochs, capacity, batch = 0.2, 8, 400, 50

    def __init__(self):
        self.actor = Actor()
        self.critic = nn.Sequential(nn.Linear(3, 64), nn.ReLU(), nn.Linear(64, 1))
        self.actor_opt = torch.optim.Adam(self.actor.parameters(), 2e-3)
        self.critic_opt = torch.optim.Adam(self.critic.parameters(), 3e-3)
        self.memory = []

    def act(self, state):
        with torch.no_grad():
            dist = Normal(*self.actor(torch.from_numpy(state)))  # origin
        action = dist.sample()
        return action.item(), dist.log_prob(action).item()

    def update(self):
        s, a, logp, r, s2 = (torch.tensor(np.array(c), dtype=torch.float32) for c in zip(*self.memory, strict=False))
        a, logp, r = a[:, None], logp[:, None], r[:, None]
        r = (r - r.mean()) / (r.std() + 1e-5)
        with torch.no_grad():
            target = r + args.gamma * self.critic(s2)
            adv = target - self.critic(s)
        for _ in range(self.epochs):
            for idx in BatchSampler(SubsetRandomSampler(range(len(s))), self.batch, False):
                dist = Normal(*self.actor(s[idx]))
                ratio = torch.exp(dist.log_prob(a[idx]) - logp[idx])
                loss = -torch.min(ratio * adv[idx], ratio.clamp(1 - self.clip, 1 + self.clip) * adv[idx]).mean()
                self.actor_opt.zero_grad()
                loss.backward()
                nn.utils.clip_grad_norm_(self.actor.parameters(), 0.5)
                self.actor_opt.step()
                value_loss = F.smooth_l1_loss(self.critic(s[idx]), target[idx])
                self.critic_opt.zero_grad()
                value_loss.backward()
                self.critic_opt.step()
        self.memory.clear()


torch.manual_seed(args.seed)
env, agent = gym.make("Pendulum-v1"), Agent()
for episode in range(args.episodes):
    state, _ = env.reset(seed=args.seed + episode)
    score = 0.0
    for _ in range(200):
        action, log_prob = agent.act(state)
        next_state, reward, *_ = env.step([np.clip(action, -2, 2)])
        agent.memory.append(Step(state, action, log_prob, reward, next_state))
        if len(agent.memory) == agent.capacity:
            agent.update()
        state, score = next_state, score + reward
    print(f"episode {episode}\tscore {score:.1f}")
