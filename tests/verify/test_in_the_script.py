"""What a command's trial changes inside the script's process: the remedies, and the seeds."""

import json
import pickle
from contextlib import ExitStack

import pytest
import torch

from nanbench.evidence.plans import TrialPlan
from nanbench.probe.agent.command_trial import CommandTrial
from nanbench.probe.agent.shared_folder import SharedFolder
from nanbench.probe.remedies import apply_remedies
from nanbench.probe.steps.progress import Progress
from verify_support import printed_by

pytestmark = pytest.mark.xdist_group("torch")


class Wrapping(torch.optim.Optimizer):
    def __init__(self, parameters, lr):
        self.inner = torch.optim.SGD(parameters, lr=lr)
        super().__init__(self.inner.param_groups, {})

    def step(self, closure=None):
        return self.inner.step(closure)


@pytest.mark.parametrize("kind", [torch.optim.SGD, Wrapping])
@pytest.mark.parametrize("has_closure", [False, True])
@pytest.mark.parametrize(
    ("gradient", "remedy", "moves"),
    [(8.0, (1.0, False), [-1.0, -0.5]), (8.0, (None, False, 0.25), [-2.0, -1.0]), (torch.nan, (None, True), [0, 0])],
)
def test_each_remedy_acts_once_on_each_step_and_leaves_the_schedule_alone(kind, has_closure, gradient, remedy, moves):
    weight = torch.zeros((), requires_grad=True)
    optimizer = kind([weight], lr=1.0)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)

    def closure():
        weight.grad = torch.tensor(gradient)

    with ExitStack() as undo:
        apply_remedies(undo, *remedy)
        for move in moves:
            before = weight.item()
            optimizer.step(closure=closure) if has_closure else (closure(), optimizer.step())
            schedule.step()
            assert weight.item() - before == pytest.approx(move)
    assert optimizer.param_groups[0]["lr"] == 0.25
    assert pickle.loads(pickle.dumps(optimizer)).param_groups[0]["lr"] == 0.25


DRAWS = """
import contextlib, copy, json, pickle
from nanbench.probe.agent.imports import ImportWatch
from nanbench.probe.agent.seeding import Seeding
if SHIFT is not None:
    Seeding(0, contextlib.ExitStack(), SHIFT).install(ImportWatch())
import random, gymnasium, numpy as np, torch
random.seed(1), np.random.seed(1), torch.manual_seed(1)
generator, state = torch.Generator().manual_seed(1), np.random.RandomState(seed=1)
assert isinstance(torch.default_generator, torch.Generator)
assert isinstance(np.random.mtrand._rand, np.random.RandomState)
bits = np.random.Generator(np.random.PCG64(1))
assert pickle.loads(pickle.dumps(bits)).random() == copy.deepcopy(bits).random() == bits.random()
assert np.random.default_rng(5).random() == np.random.default_rng(5).random() != np.random.default_rng(6).random()
print(json.dumps([
    random.random(), random.Random(1).random(), np.random.rand(), state.rand(), bits.random(),
    np.random.default_rng([1, 2]).random(), np.random.default_rng(np.random.SeedSequence(1).spawn(1)[0]).random(),
    torch.rand(()).item(), torch.rand((), generator=generator).item(),
    float(gymnasium.make("CartPole-v1").reset(seed=1)[0][0]),
]))
"""


@pytest.mark.slow
def test_every_way_of_seeding_is_shifted_and_trial_0_keeps_the_scripts_own():
    own, zero, one = (json.loads(printed_by(f"SHIFT = {shift}{DRAWS}")) for shift in (None, 0, 1))
    assert zero == own
    assert [a != b for a, b in zip(own, one, strict=True)] == [True] * len(own)


def test_the_ranks_of_a_process_group_count_each_update_once(tmp_path, monkeypatch):
    monkeypatch.setattr("nanbench.probe.agent.episodes.listen", lambda trial: None)
    shared, progress = SharedFolder(tmp_path), Progress(stop_at=9)
    shared.memory.mkdir()
    progress.share(shared.progress)
    first, second, worker = (CommandTrial(TrialPlan(), shared, print).begin(f"main.{n}", None) for n in range(3))
    first.record_rank(0)
    second.record_rank(1)
    for ledger in (first, second, second, first, worker):
        ledger.finish_update(in_a_thread=False)
    assert (progress.updates, second.progress.updates, second.progress.stop_at) == (3, 2, 9)
