"""Stable-Baselines3's DQN on highway-env's intersection, with the environment's default settings."""

import argparse

from highway_env.envs import IntersectionEnv
from stable_baselines3 import DQN

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--device", default="cpu")
args = parser.parse_args()


class SeededIntersection(IntersectionEnv):
    """The constructor already drives the traffic, which would otherwise be unseeded."""

    def seed(self, seed: int | None = None) -> object:
        return super().seed(args.seed if seed is None else seed)


env = SeededIntersection()
model = DQN("MlpPolicy", env, learning_starts=1, buffer_size=1000, train_freq=1, seed=args.seed, device=args.device)
model.learn(40)
