from collections.abc import Mapping

import gymnasium as gym
import torch
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.examples.envs.classes.stateless_cartpole import StatelessCartPole

from nanbench import Trial, mean_return
from nanbench.adapters.rllib import DEFAULT_POLICY, ppo_config, train_ppo

from .config import Config
from .stacks import NewStackModule, OldStackModel


def train(config: Config, trial: Trial) -> None:
    ppo = (
        ppo_config(config.new_api_stack)
        .environment(StatelessCartPole if config.env == "StatelessCartPole" else config.env)
        .env_runners(
            num_envs_per_env_runner=config.envs,
            batch_mode="complete_episodes" if config.complete_episodes else "truncate_episodes",
        )
        .training(
            lr=config.lr,
            gamma=config.gamma,
            lambda_=config.gae_lambda,
            train_batch_size=config.batch,
            minibatch_size=config.minibatch,
            num_epochs=config.epochs,
            clip_param=0.3,
            use_kl_loss=config.kl_coeff > 0,
            kl_coeff=config.kl_coeff,
            vf_loss_coeff=config.vf_loss_coeff,
            vf_clip_param=config.vf_clip,
            grad_clip=config.grad_clip,
        )
        .reporting(metrics_num_episodes_for_smoothing=20)
    )
    model = {"max_seq_len": config.max_seq_len, "vf_share_layers": True}
    if config.new_api_stack:
        ppo.rl_module(rl_module_spec=RLModuleSpec(NewStackModule), model_config={**model, "config": config})
    else:
        ppo.training(model={**model, "custom_model": OldStackModel, "custom_model_config": {"config": config}})
        ppo.simple_optimizer = True
    train_ppo(ppo, trial, after_iteration=_Movement(trial), skip_bad_updates=config.skip_bad_updates)


class _Movement:
    """Notes the share of each layer's weights that training has moved. It only measures."""

    def __init__(self, trial: Trial) -> None:
        self._trial = trial
        self._start: dict[str, torch.Tensor] = {}

    def __call__(self, models: Mapping[str, torch.nn.Module]) -> None:
        layers = models[DEFAULT_POLICY].get_submodule("net").named_children()
        now = {
            name: torch.cat(flat)
            for name, layer in layers
            if (flat := [p.detach().flatten() for p in layer.parameters()])
        }
        self._start = self._start or now
        self._trial.note("moved", {name: (now[name] != self._start[name]).float().mean().item() for name in now})


def random_score(config: Config) -> float:
    return mean_return(StatelessCartPole() if config.env == "StatelessCartPole" else gym.make(config.env), episodes=200)
