"""Stable-Baselines3 DQN on MountainCar, saved and loaded again."""
# kind: healthy

import tempfile
from pathlib import Path

import gymnasium as gym
from stable_baselines3 import DQN
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor

env = Monitor(gym.make("MountainCar-v0"))
agent = DQN(
    "MlpPolicy",
    env,
    learning_rate=2e-3,
    buffer_size=5000,
    learning_starts=200,
    target_update_interval=50,
    gamma=0.98,
    exploration_fraction=0.5,
    seed=3,
    device="cpu",
)
agent.learn(total_timesteps=2600)

with tempfile.TemporaryDirectory() as folder:
    checkpoint = Path(folder) / "agent.zip"
    agent.save(checkpoint)
    restored = DQN.load(checkpoint, device="cpu")
print("return", evaluate_policy(restored, env, n_eval_episodes=2)[0])
