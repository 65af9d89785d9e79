import mujoco
import torch

from nanbench import Trial
from nanbench.adapters.rsl_rl import ppo_config, random_reward, train_ppo

from .config import Config
from .env import Whirl
from .measure import MeasuredWhirl


def train(config: Config, trial: Trial) -> None:
    # Without a handler, MuJoCo also writes a log file.
    mujoco.set_mju_user_warning(lambda text: trial.detect("mujoco_warning", text))
    ppo = ppo_config(
        steps=24,
        hidden=(32, 32),
        distribution={"class_name": "GaussianDistribution", "std_type": "log" if config.log_std else "scalar"},
        check_for_nan=config.check_for_nan,
        learning_rate=config.lr,
        schedule="adaptive" if config.adaptive_lr else "fixed",
        max_grad_norm=config.grad_clip,
        gamma=0.9,
    )
    train_ppo(MeasuredWhirl(config, trial), ppo, trial, skip_bad_updates=config.skip_bad_updates)


def random_score(config: Config) -> float:
    return random_reward(Whirl(config, 0, torch.device("cpu")))
