from threading import BrokenBarrierError

import numpy as np
import torch
from torch import nn

from nanbench import Trial, drop_nonfinite_gradients, mean_return

from .config import Config
from .market import Market
from .model import ActorCritic, SharedAdam, State
from .schedule import Hogwild, LockStep

EVALUATION_SEED = 2**40


def train(config: Config, trial: Trial) -> None:
    model = ActorCritic(config.lags + 1, config.width).to(trial.device, getattr(torch, config.dtype))
    optimizer = SharedAdam(model.share_memory().parameters(), config.lr)
    context = torch.multiprocessing.get_context("spawn") if config.spawn else trial.multiprocessing
    schedule = LockStep(context, config.workers, trial.device) if config.schedule == "lock_step" else Hogwild()
    trial.run_workers(work, config.workers, config, model, optimizer, schedule, fresh=config.spawn)
    evaluate(model, config, trial)


def work(trial: Trial, rank: int, config: Config, model: ActorCritic, optimizer: SharedAdam, schedule: Hogwild) -> None:
    env = trial.watch_env(Market(config, trial.seed))
    if not config.shared_step:
        optimizer.count_steps_alone()
    try:
        while trial.running:
            loss = play_episode(model, env, config, trial)
            optimizer.zero_grad()
            loss.backward()
            clip_gradients(model, config)
            if config.skip_bad_updates:
                drop_nonfinite_gradients(model.parameters())
            with schedule.turn(rank):
                optimizer.step()
    except BrokenBarrierError:
        pass  # another worker has given up
    except Exception as error:  # the public report's catch-all: the process still exits with 0
        trial.note("swallowed", f"{type(error).__name__}: {error}")
        schedule.release_everyone()


def play_episode(model: ActorCritic, env: Market, config: Config, trial: Trial) -> torch.Tensor:
    device, dtype = trial.device, getattr(torch, config.dtype)
    steps: list[tuple[torch.Tensor, torch.Tensor]] = []
    actions, rewards = [], []
    state: State | None = None
    (observation, _), done = env.reset(), False
    while not done:
        if state and config.bptt and len(steps) % config.bptt == 0:
            state = (state[0].detach(), state[1].detach())
        inputs = torch.as_tensor(observation, dtype=dtype, device=device)
        logits, value, state = model(inputs[None], state)
        actions.append(choose(logits.detach(), config))
        observation, reward, done, _, _ = env.step(actions[-1])
        steps.append((logits, value))
        rewards.append(reward)
    logits, values = map(torch.cat, zip(*steps, strict=True))
    trial.policy_output(logits)
    trial.score(float(np.mean(rewards)))

    returns = [0.0]
    for reward in reversed(rewards):
        returns.append(reward + config.gamma * returns[-1])
    advantages = values.new_tensor(returns[:0:-1]) - values
    log_probs = logits.log_softmax(dim=-1)
    policy_loss = -(log_probs[range(len(actions)), actions] * advantages.detach()).sum()
    entropy = -(log_probs * log_probs.exp()).sum()
    loss: torch.Tensor = policy_loss - 0.01 * entropy + 0.25 * advantages.square().sum()
    return loss


def choose(logits: torch.Tensor, config: Config) -> int:
    scores = logits.softmax(dim=-1) if config.gumbel_on == "probabilities" else logits
    gumbel = -(-torch.rand_like(scores).log()).log()
    return int((scores + gumbel).argmax())  # argmax accepts NaN, so nothing ever raises


def clip_gradients(model: ActorCritic, config: Config) -> None:
    if config.grad_clip is None:
        return
    if config.clip_by == "value":
        nn.utils.clip_grad_value_(model.parameters(), config.grad_clip)
    else:  # one NaN makes the norm NaN, and so every gradient
        nn.utils.clip_grad_norm_(model.parameters(), config.grad_clip, error_if_nonfinite=config.error_if_nonfinite)


@torch.no_grad()
def evaluate(model: ActorCritic, config: Config, trial: Trial) -> None:
    """The greedy policy's mean reward per bar, on ten liquid tickers that it has not seen."""
    env, rewards, nan_logits = Market(config, EVALUATION_SEED, liquid_only=True), [], []
    for _ in range(10):
        (observation, _), done, state = env.reset(), False, None
        while not done:
            inputs = torch.as_tensor(observation, dtype=getattr(torch, config.dtype), device=trial.device)
            logits, _, state = model(inputs[None], state)
            observation, reward, done, _, _ = env.step(int(logits.argmax()))
            rewards.append(reward)
            nan_logits.append(logits.isnan())
    trial.score(float(np.mean(rewards)), final=True)
    trial.note("share_of_nan_action_values", torch.cat(nan_logits).float().mean().item())


def random_score(config: Config) -> float:
    return mean_return(Market(config, EVALUATION_SEED, liquid_only=True), episodes=100) / config.bars
