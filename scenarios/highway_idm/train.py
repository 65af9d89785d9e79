"""Stable-Baselines3's DQN on highway-env's intersection, with the environment's default settings."""

import argparse

import gym
import highway_env  # noqa: F401  (it registers its environments)
from stable_baselines3 import DQN

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--device", default="cpu")
args = parser.parse_args()

env = gym.make("intersection-v0")
model = DQN("MlpPolicy", env, learning_starts=1, buffer_size=1000, train_freq=1, seed=args.seed, device=args.device)
model.learn(40)
