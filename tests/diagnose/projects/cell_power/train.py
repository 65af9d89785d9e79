# Log-probabilities are summed over 9,000 action dimensions, so a few PPO steps at this learning rate move the log-
# ratio past 88 and exp overflows.
# kind: config
# report: https://github.com/hill-a/stable-baselines/issues/1143

from pathlib import Path

import yaml
from radio_env import PowerAllocationEnv
from stable_baselines3 import PPO
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecCheckNan


def main():
    with Path("config.yaml").open() as f:
        cfg = yaml.safe_load(f)
    env = DummyVecEnv([lambda: Monitor(PowerAllocationEnv(**cfg["env"]))])
    env = VecCheckNan(env, raise_exception=True)
    model = PPO("MlpPolicy", env, seed=cfg["seed"], verbose=1, **cfg["ppo"])  # fix
    model.learn(cfg["total_timesteps"])
    print("finished")


if __name__ == "__main__":
    main()
