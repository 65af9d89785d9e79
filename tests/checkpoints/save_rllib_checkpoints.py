"""Run as a script: saves a healthy and a poisoned checkpoint of each API stack under the given folder."""

import sys
from math import inf, nan
from pathlib import Path

from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.connectors.env_to_module import MeanStdFilter

from nanbench.adapters.ray_runtime import no_cluster


def config():
    return (
        PPOConfig()
        .environment("Pendulum-v1")
        .env_runners(num_env_runners=0)
        .training(train_batch_size=32, minibatch_size=16, num_epochs=1)
    )


def new_stack(folder):
    algorithm = (
        config()
        .rl_module(model_config={"fcnet_hiddens": [8]})
        .env_runners(env_to_module_connector=lambda *_, **__: MeanStdFilter())
        .build_algo()
    )
    algorithm.train()
    algorithm.save(str(folder / "checkpoint_000009"))
    learner = algorithm.learner_group._learner
    weight = learner.module["default_policy"].pi.net.mlp[0].weight
    learner.get_optimizer().state[weight]["exp_avg_sq"][0, 0] = inf
    algorithm.save(str(folder / "checkpoint_000010"))


def old_stack(folder):
    algorithm = (
        config()
        .api_stack(enable_rl_module_and_learner=False, enable_env_runner_and_connector_v2=False)
        .training(model={"fcnet_hiddens": [8]})
        .env_runners(observation_filter="MeanStdFilter")
        .build_algo()
    )
    algorithm.train()
    algorithm.save(str(folder / "checkpoint_000009"))
    algorithm.get_policy().model._logits._model[0].bias.data[0] = nan
    algorithm.env_runner.filters["default_policy"].running_stats.mean_array[0] = inf
    algorithm.save(str(folder / "checkpoint_000010"))


if __name__ == "__main__":
    with no_cluster():
        new_stack(Path(sys.argv[1], "new"))
        old_stack(Path(sys.argv[1], "old"))
