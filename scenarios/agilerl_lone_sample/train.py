"""AgileRL's PPO on CartPole, learning from one whole episode at a time."""

import argparse

import gymnasium as gym
import numpy as np
import torch
from agilerl.algorithms.ppo import PPO

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--device", default="cpu")
args = parser.parse_args()

np.random.seed(args.seed)
torch.manual_seed(args.seed)
env = gym.make("CartPole-v1", max_episode_steps=40)
env.reset(seed=args.seed)
agent = PPO((4,), 2, one_hot=False, discrete_actions=True, batch_size=4, lr=1e-3, update_epochs=1, device=args.device)
for _episode in range(40):
    state, _ = env.reset()
    steps, is_over = [], False
    while not is_over:
        action, log_prob, _, value = agent.get_action(state)
        next_state, reward, terminated, truncated, _ = env.step(action.item())
        outcome = np.array([[reward], [terminated]], np.float32)
        steps.append((state, action, log_prob, *outcome, value))
        state, is_over = next_state, terminated or truncated
    agent.learn((*zip(*steps, strict=True), state))
