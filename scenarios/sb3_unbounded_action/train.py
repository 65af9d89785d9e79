"""Stable-Baselines3's TD3 on a custom environment, in which the agent is to repeat the observation."""

import argparse
from typing import Any

import gym
import numpy as np
from stable_baselines3 import TD3


class Echo(gym.Env):
    def __init__(self, is_bounded: bool) -> None:
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float32)
        if is_bounded:
            self.action_space = gym.spaces.Box(-3.0, 3.0, (2,), np.float32)  # THE FIX
        else:
            # THE FAULT: the library scales each action by these bounds, which is inf / inf
            self.action_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float32)

    def reset(self) -> np.ndarray:
        self.goal = np.random.randn(2).astype(np.float32)
        return self.goal

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, dict[str, Any]]:
        return self.goal, -float(np.abs(action - self.goal).sum()), True, {}


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--device", default="cpu")
parser.add_argument("--bounded", action="store_true", help="Give the action space finite bounds.")
args = parser.parse_args()

env: Any = Echo(args.bounded)
network = {"net_arch": [64, 64]}
TD3("MlpPolicy", env, buffer_size=10_000, policy_kwargs=network, seed=args.seed, device=args.device).learn(400)
