"""Stable-Baselines3 A2C on Acrobot with normalised observations and rewards."""
# kind: healthy

import numpy as np
from stable_baselines3 import A2C
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize


class EpisodeLog(BaseCallback):
    def __init__(self):
        super().__init__()
        self.returns = []

    def _on_step(self):
        for info in self.locals["infos"]:
            if "episode" in info:
                self.returns.append(info["episode"]["r"])
        return True


if __name__ == "__main__":
    env = VecNormalize(make_vec_env("Acrobot-v1", n_envs=2, seed=4))
    log = EpisodeLog()
    model = A2C("MlpPolicy", env, ent_coef=0.01, seed=4, device="cpu")
    model.learn(total_timesteps=3200, callback=log)
    print(f"{len(log.returns)} episodes, mean return {np.mean(log.returns):.1f}")
