import torch

from nanbench import Trial
from nanbench.adapters.rsl_rl import ppo_config, random_reward, train_ppo

from .config import Config
from .env import Reach
from .measure import measured_gaussian


def train(config: Config, trial: Trial) -> None:
    ppo = ppo_config(
        steps=8,
        hidden=(32, 32),
        distribution={"class_name": measured_gaussian(trial), "config": config},
        learning_rate=config.lr,
        schedule="adaptive" if config.adaptive_lr else "fixed",
        max_grad_norm=config.grad_clip,
        gamma=0.8,
        entropy_coef=0.0,
    )
    train_ppo(Reach(trial.device), ppo, trial, skip_bad_updates=config.skip_bad_updates)


def random_score(config: Config) -> float:
    return random_reward(Reach(torch.device("cpu")))
