import warnings

import gymnasium as gym
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

from nanbench import Trial, mean_return
from nanbench.adapters.sb3 import train_model

from .buffer import NormalisingBuffer
from .config import Config
from .measure import counting_nan_weights, smallest_normalised

ENV = "CartPole-v1"


def train(config: Config, trial: Trial) -> None:
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        model = PPO(
            "MlpPolicy",
            make_vec_env(ENV, config.envs, seed=trial.seed),
            learning_rate=config.lr,
            n_steps=config.steps,
            batch_size=config.minibatch,
            n_epochs=config.epochs,
            gamma=0.98,
            gae_lambda=0.8,
            max_grad_norm=config.grad_clip,
            normalize_advantage=False,
            rollout_buffer_class=NormalisingBuffer,
            rollout_buffer_kwargs={"config": config},
            seed=trial.seed,
            device=trial.device,
        )
    trial.note("warnings", [str(warning.message) for warning in caught or ()])

    def log_hazard() -> None:
        trial.hazard(1 / smallest_normalised(config))

    with counting_nan_weights(model.policy, trial):
        train_model(model, trial, before_rollout=log_hazard, skip_bad_updates=config.skip_bad_updates)


def random_score(config: Config) -> float:
    return mean_return(gym.make(ENV), episodes=200)
