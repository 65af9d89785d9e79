"""The Autonomous Learning Library's SAC preset, on a one-step task whose actions lie in [-2, 2]."""

import argparse
from pathlib import Path
from typing import Any

import gym
import numpy as np
import torch
from all.environments import GymEnvironment
from all.presets.continuous import sac


class Aim(gym.Env):
    """The nearer the action is to the observation, the higher the reward."""

    observation_space = action_space = gym.spaces.Box(-2, 2, (1,), np.float32)

    def reset(self) -> np.ndarray:
        self.goal = np.random.uniform(-1.5, 1.5, 1).astype(np.float32)
        return self.goal

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, dict[str, Any]]:
        return self.goal, -float(np.abs(action - self.goal).sum()), True, {}


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--device", default="cpu")
args = parser.parse_args()

torch.manual_seed(args.seed)
np.random.seed(args.seed)
Path("runs").mkdir(exist_ok=True)  # the preset saves its networks there
env = GymEnvironment(Aim(), device=args.device)
agent = sac(device=args.device, replay_start_size=100, replay_buffer_size=10_000, lr_pi=1e-3, minibatch_size=32)(env)
for _ in range(250):
    env.reset()
    env.step(agent.act(env.state, env.reward))
    agent.act(env.state, env.reward)
