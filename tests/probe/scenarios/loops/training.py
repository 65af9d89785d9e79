"""One small training loop with many ways to go wrong. As a script: `python training.py HABIT`."""

import io
import sys
import threading

import numpy as np
import torch

UPDATES = 60


class Statistics:
    def __init__(self):
        self.var, self.worst = np.ones(2, np.float32), np.float32(1)


def train(habit, is_running):
    weights = torch.ones(2, requires_grad=True)
    optimizer = torch.optim.SGD([weights], lr=0.01)
    statistics, average, step = Statistics(), torch.nn.PReLU(2), 0
    while is_running(step):
        step += 1
        observation = np.full(2, 1e30 if (habit, step) == ("normaliser", 11) else 1.0, np.float32)
        statistics.var = 0.99 * statistics.var + 0.01 * observation * observation  # origin of the infinity
        if (habit, step) == ("idle_infinity", 11):
            statistics.worst = statistics.worst * np.float32(1e30) * np.float32(1e30)
        if (habit, step) == ("other_error", 11):
            raise ValueError("Observation spaces do not match: Box(-inf, inf, (4,)) != Box(-inf, inf, (3,))")
        is_bad = step >= 11 if habit in MEETS_MANY else step == 11 and habit in MEETS_A_NAN
        inputs = torch.as_tensor(observation / np.sqrt(statistics.var)) * (-10 if is_bad else 1)
        mean = (weights.abs() * inputs + 0.5).sqrt()  # origin of the NaN
        if habit in ("refused", "thread_dies"):
            torch.distributions.Normal(mean, 1.0)
        if habit in ("guards_for_ever", "guards_once") and not mean.isfinite().all():
            continue
        if habit == "gives_up" and mean.isnan().any():
            break
        if habit == "catches":
            try:
                torch.distributions.Normal(mean, 1.0)
            except ValueError:
                continue
        if habit == "samples":
            torch.multinomial(mean.detach(), 1).item()
        if (habit, step) == ("bad_index", 11):
            mean.gather(0, torch.tensor([2])).item()
        optimizer.zero_grad()
        rewards = torch.full((2,), 1e25 if habit == "divides_by_infinity" and step >= 11 else 1.0)
        ((mean - 1).square().sum() / rewards.square().mean().sqrt()).backward()
        if habit == "rewrites":
            weights.grad.nan_to_num_()
        if weights.grad.isfinite().all() or habit == "poisoned":
            optimizer.step()
        elif habit == "stops":
            break
        drift = torch.tensor(-1.0 if (habit, step) == ("averages", 10) else 1.0).sqrt()  # origin of the average's NaN
        average.weight.data.lerp_(weights.detach(), 0.1 * drift)
    torch.save(average.state_dict(), io.BytesIO())


MEETS_A_NAN = (
    "poisoned",
    "refused",
    "thread_dies",
    "rewrites",
    "skips_once",
    "stops",
    "samples",
    "guards_once",
    "gives_up",
)
MEETS_MANY = ("skips_for_ever", "guards_for_ever", "catches")


def run(habit, is_running=lambda step: step < UPDATES):
    if habit == "thread_dies":
        thread = threading.Thread(target=train, args=(habit, is_running))
        thread.start()
        thread.join()
    else:
        train(habit, is_running)


if __name__ == "__main__":
    run(sys.argv[1])
