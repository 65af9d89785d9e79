"""RLlib's PPO on Pendulum, with its large unnormalised returns."""

# kind: healthy
from unittest import mock

from ray.rllib.algorithms.ppo import PPOConfig

config = PPOConfig().environment("Pendulum-v1").env_runners(num_env_runners=0).debugging(seed=0)
config.training(train_batch_size_per_learner=256, minibatch_size=64, num_epochs=8, lr=1e-3, vf_clip_param=1e9)
with mock.patch("ray.put", lambda value: value):  # so that no cluster starts
    algorithm = config.build_algo()
    for _ in range(10):
        algorithm.train()
