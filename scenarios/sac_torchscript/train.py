from collections.abc import Callable

import gymnasium as gym
import numpy as np
import torch

from nanbench import Skip, Trial, mean_return

from . import checkpoints
from .agent import ACTION_SIZE, OBSERVATION_SIZE, Agent
from .config import Config

ENV = "Pendulum-v1"
MAX_TORQUE = 2.0


def train(config: Config, trial: Trial) -> None:
    if not hasattr(torch.jit, "script"):
        raise Skip(f"torch {torch.__version__} has no TorchScript")
    agent = Agent(config, trial.device)
    env = trial.watch_env(gym.make(ENV))
    audit = _attach_measurements(agent, trial)
    checkpoint = trial.scratch / "latest.pt"
    rng = np.random.default_rng(trial.seed)
    memory = np.zeros((config.random_steps + config.budget, 2 * OBSERVATION_SIZE + ACTION_SIZE + 1), np.float32)
    observation, _ = env.reset(seed=trial.seed)
    episode_return, step = 0.0, 0
    while trial.running:
        exploring = step < config.random_steps
        action = rng.uniform(-1, 1, ACTION_SIZE).astype(np.float32) if exploring else agent.act(observation)
        next_observation, reward, _, truncated, _ = env.step(MAX_TORQUE * action)
        memory[step] = [*observation, *action, reward, *next_observation]
        observation, episode_return, step = next_observation, episode_return + float(reward), step + 1
        if truncated:
            trial.score(episode_return)
            (observation, _), episode_return = env.reset(), 0.0
        if not exploring:
            agent.update(torch.as_tensor(memory[rng.integers(step, size=config.batch)], device=trial.device))
            if trial.updates % config.checkpoint_every == 0:
                audit(checkpoints.save(agent, checkpoint), checkpoint)

    trial.score(mean_return(gym.make(ENV), lambda o: MAX_TORQUE * agent.act(o, greedy=True), 10), final=True)
    if checkpoint.exists():
        trial.run_workers(checkpoints.resume, 1, config, ENV, checkpoint, fresh=True)


def _attach_measurements(agent: Agent, trial: Trial) -> Callable[..., None]:
    """Returns what to call with each saved checkpoint."""

    def on_sample(u: torch.Tensor, log_prob: torch.Tensor) -> None:
        trial.hazard(u.detach().abs().max())
        trial.policy_output(log_prob)

    trial.count_updates_of(agent.actor_optimizer)
    if not trial.watched:
        return lambda *_: None
    agent.on_sample = on_sample
    return checkpoints.Audit(trial)


def random_score(config: Config) -> float:
    return mean_return(gym.make(ENV), episodes=50)
