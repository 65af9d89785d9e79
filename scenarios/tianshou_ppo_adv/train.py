"""Tianshou's PPO on a bandit with ten arms, of which one pays."""

import argparse
from typing import Any

import gym
import numpy as np
import torch
from tianshou.data import Collector, VectorReplayBuffer
from tianshou.env import DummyVectorEnv
from tianshou.policy import PPOPolicy
from tianshou.utils.net.common import ActorCritic, Net
from tianshou.utils.net.discrete import Actor, Critic


class Lock(gym.Env):
    """One try at a combination lock."""

    observation_space = gym.spaces.Box(0, 1, (1,), np.float32)
    action_space = gym.spaces.Discrete(10)

    def reset(self) -> np.ndarray:
        return np.ones(1, np.float32)

    def step(self, action: int) -> tuple[np.ndarray, float, bool, dict[str, Any]]:
        return np.ones(1, np.float32), float(action == 7), True, {}


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--device", default="cpu")
args = parser.parse_args()

np.random.seed(args.seed)
torch.manual_seed(args.seed)
net = Net((1,), hidden_sizes=[32, 32], device=args.device)
actor, critic = Actor(net, 10, device=args.device), Critic(net, device=args.device)
optimizer = torch.optim.Adam(ActorCritic(actor, critic).to(args.device).parameters(), lr=1e-2)
policy = PPOPolicy(actor, critic, optimizer, torch.distributions.Categorical, action_space=Lock.action_space)
collector = Collector(policy, DummyVectorEnv([Lock] * 8), VectorReplayBuffer(128, 8))
for _ in range(20):
    collector.collect(n_step=128)
    policy.update(0, collector.buffer, batch_size=32, repeat=4)
    collector.reset_buffer()
