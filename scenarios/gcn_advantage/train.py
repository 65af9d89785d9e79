from contextlib import nullcontext

import numpy as np
from ray.rllib.models import ModelCatalog
from ray.rllib.policy.policy import PolicySpec

from nanbench import Trial
from nanbench.adapters.rllib import ppo_config, train_ppo

from .config import Config
from .env import Colouring
from .interventions import PolicyWithoutClipCall, float64_on_overflow
from .measure import Measurements
from .model import NodeWithEmbeddings, Painter, Picker


def train(config: Config, trial: Trial) -> None:
    env = Colouring({"config": config})
    ModelCatalog.register_custom_action_dist("node_with_embeddings", NodeWithEmbeddings)
    models: dict[str, dict[str, object]] = {
        "pick": {"custom_model": Picker, "custom_action_dist": "node_with_embeddings"},
        "paint": {"custom_model": Painter},
    }
    policies = {
        agent: PolicySpec(
            observation_space=env.observation_spaces[agent],
            action_space=env.action_spaces[agent],
            config={"model": {**model, "custom_model_config": {"config": config}}},
        )
        for agent, model in models.items()
    }
    ppo = (
        ppo_config(new_stack=False, policy_class=None if config.call_clip else PolicyWithoutClipCall)
        .environment(Colouring, env_config={"config": config}, disable_env_checking=True, normalize_actions=False)
        .env_runners(
            num_env_runners=config.env_runners,
            num_envs_per_env_runner=config.envs // max(1, config.env_runners),
            batch_mode="complete_episodes",
        )
        .multi_agent(policies=policies, policy_mapping_fn=lambda agent, *_, **__: agent)
        .training(
            lr=config.lr,
            gamma=config.gamma,
            train_batch_size=2 * config.nodes * config.envs,
            minibatch_size=config.minibatch,
            num_epochs=config.epochs,
            vf_clip_param=config.vf_clip,
            grad_clip=config.grad_clip,
        )
        .reporting(metrics_num_episodes_for_smoothing=32)
    )
    standardization = float64_on_overflow() if config.float64_standardize else nullcontext()
    with standardization, Measurements(config, trial) as measurements:
        train_ppo(
            ppo,
            trial,
            counted_policy="pick",
            observe=measurements.observe,
            after_iteration=measurements.after_iteration,
            skip_bad_updates=config.skip_bad_updates,
        )


def random_score(config: Config, episodes: int = 200) -> float:
    """Both agents choose at random among legal moves."""
    env, rng, total = Colouring({"config": config}), np.random.default_rng(0), 0.0
    for episode in range(episodes):
        env.reset(seed=episode)
        for node in rng.permutation(config.nodes):
            env.step({"pick": np.append(node, env.features)})
            total += sum(env.step({"paint": rng.choice(np.flatnonzero(env.legal_colours()))})[1].values())
    return total / episodes
