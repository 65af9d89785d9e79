import math

import gymnasium as gym
from ray.rllib.core.rl_module.rl_module import RLModuleSpec

from nanbench import Trial, mean_return
from nanbench.adapters.rllib import ppo_config, train_ppo

from .config import Config
from .measure import Measurements
from .model import NewStackModule, OldStackModel, PolicyWithoutSurrogate

ENV = "Pendulum-v1"


def train(config: Config, trial: Trial) -> None:
    ppo = (
        ppo_config(config.new_api_stack, policy_class=None if config.surrogate else PolicyWithoutSurrogate)
        .environment(ENV)
        .env_runners(num_envs_per_env_runner=config.envs, rollout_fragment_length=config.batch // config.envs)
        .training(
            lr=config.lr,
            gamma=config.gamma,
            lambda_=config.gae_lambda,
            train_batch_size=config.batch,
            minibatch_size=config.minibatch,
            num_epochs=config.epochs,
            entropy_coeff=config.entropy_coeff,
            use_kl_loss=config.kl_coeff > 0,
            kl_coeff=config.kl_coeff,
            vf_clip_param=1e9,
            grad_clip=config.grad_clip,
        )
        .reporting(metrics_num_episodes_for_smoothing=32)
    )
    network = {
        "fcnet_hiddens": list(config.hidden),
        "fcnet_activation": "relu",
        "free_log_std": config.free_log_std,
        "vf_share_layers": False,
    }
    if config.new_api_stack:
        clip = math.inf if config.new_stack_clip is None else config.new_stack_clip
        ppo.rl_module(
            rl_module_spec=RLModuleSpec(NewStackModule),
            model_config={**network, "log_std_clip_param": clip, "config": config},
        )
    else:
        ppo.training(model={**network, "custom_model": OldStackModel, "custom_model_config": {"config": config}})

    with Measurements(trial) as measurements:
        train_ppo(ppo, trial, observe=measurements.observe, skip_bad_updates=config.skip_bad_updates)


def random_score(config: Config) -> float:
    return mean_return(gym.make(ENV), episodes=50)
