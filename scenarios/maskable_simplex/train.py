import numpy as np
from sb3_contrib import MaskablePPO
from stable_baselines3.common.env_util import make_vec_env

from nanbench import Skip, Trial, mean_return
from nanbench.adapters.sb3 import train_model

from .config import Config
from .distribution import SlotDistribution
from .env import Slots
from .measure import log_the_miss


def train(config: Config, trial: Trial) -> None:
    if trial.device.type != "cpu":
        raise Skip("a GPU adds up the probabilities too precisely for this failure")
    model = MaskablePPO(
        "MlpPolicy",
        make_vec_env(lambda: Slots(config.slots), 8, seed=trial.seed),
        learning_rate=config.lr,
        n_steps=32,
        batch_size=64,
        n_epochs=4,
        gamma=0.5,
        max_grad_norm=config.grad_clip,
        seed=trial.seed,
        device=trial.device,
    )
    model.policy.action_dist = SlotDistribution(config)
    log_the_miss(model.policy.action_dist, trial)
    train_model(model, trial, skip_bad_updates=config.skip_bad_updates)


def random_score(config: Config) -> float:
    env, rng = Slots(config.slots), np.random.default_rng(0)
    return mean_return(env, lambda _: rng.choice(np.flatnonzero(env.free)), episodes=400)
