"""Reading weights seldom and counting routine updates late must change neither what is detected nor when."""

import gc
import itertools
import math
import sys
import weakref
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import cuda_like
from nanbench.probe.core import Probe
from nanbench.probe.steps.checks import Check
from nanbench.probe.steps.detector import StepListener
from nanbench.probe.steps.ledger import Ledger
from nanbench.probe.steps.tracker import FEW_OPTIMIZERS

pytestmark = pytest.mark.xdist_group("torch")


def watched(train, is_lean, has_listener=True):
    probe = Probe(Ledger(is_lean=is_lean))
    with probe.undo:
        probe.watch_numpy()
        probe.watch_torch(search_heap=False).listener = StepListener() if has_listener else None
        torch.manual_seed(0)
        train()
        probe.close()
    return probe.ledger.observation


def scale_the_loss(by):
    return lambda net, optimizer: by


def set_the_rate(net, optimizer):
    optimizer.param_groups[0]["lr"] = math.inf


def spoil_after_the_step(net, optimizer):
    optimizer.register_step_post_hook(lambda *_: net.bias.data.fill_(math.nan))


FAULTS = {
    "NaN loss": scale_the_loss(math.nan),
    "huge loss": scale_the_loss(1e25),
    "infinite rate": set_the_rate,
    "weights written behind its back": spoil_after_the_step,
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("kind", [torch.optim.Adam, torch.optim.RMSprop, torch.optim.Adadelta])
@pytest.mark.parametrize("at", [70, 97, 119])
def test_each_fault_is_dated_to_its_update_as_when_everything_is_read(cpu_and_cuda_like, fault, kind, at):
    def train():
        net = nn.Linear(3, 2)
        optimizer = kind(net.parameters())
        for update in range(1, 121):
            scale = (FAULTS[fault](net, optimizer) if update == at else None) or 1
            optimizer.zero_grad()
            (net(torch.randn(4, 3)).sum() * scale).backward()
            optimizer.step()

    lean, whole = (watched(train, is_lean) for is_lean in (True, False))
    assert (lean.harm.kind, lean.harm.moment.update, lean.harm.tensors) == (whole.harm.kind, at, whole.harm.tensors)
    assert lean.detections[lean.harm.kind].update == at


@pytest.mark.parametrize("count", [1, 3, 30])
def test_most_updates_are_routine_however_many_optimizers_there_are(count):
    def train():
        nets = [nn.Linear(3, 2) for _ in range(count)]
        optimizers = [torch.optim.Adam(net.parameters()) for net in nets]
        for _ in range(100):
            for net, optimizer in zip(nets, optimizers, strict=True):
                optimizer.zero_grad()
                net(torch.randn(4, 3)).square().mean().backward()
                nn.utils.clip_grad_norm_(net.parameters(), 1.0)
                optimizer.step()

    with mock.patch.object(Check, "__init__", autospec=True, side_effect=Check.__init__) as reading:
        updates = watched(train, is_lean=True).own_updates
    assert updates == 100 * count
    assert reading.call_count < 0.5 * updates


HABITS = st.sampled_from(["steps", "skips", "zeroes", "rewrites", "clips", "accumulates", "shares", "warns"])
# A root's derivative is NaN at 0, under a finite loss.
FAULTY_LOSSES = st.sampled_from([lambda out: out.sum() * math.nan, lambda out: (out * 0).sqrt().sum(), torch.sum])


@pytest.mark.filterwarnings("ignore:divide by zero")
@settings(max_examples=30)
@given(st.sampled_from([1, 2, 3, 6]), st.dictionaries(st.integers(0, 99), st.tuples(HABITS, FAULTY_LOSSES), max_size=3))
def test_any_run_is_observed_alike_with_and_without_the_short_way_and_on_any_device(count, surprises):
    def train():
        nets = [nn.Linear(3, 2) for _ in range(count)]
        optimizers = [torch.optim.SGD(net.parameters(), lr=0.01) for net in nets]
        for update in range(100):
            net, optimizer = nets[update % count], optimizers[update % count]
            habit, loss_of = surprises.get(update, ("steps", torch.sum))
            optimizer.zero_grad()
            loss = loss_of(net(torch.randn(4, 3)))
            (loss + nets[update % count - 1](torch.ones(3)).sum() if habit == "shares" else loss).backward()
            if habit == "accumulates":
                net(torch.randn(4, 3)).sum().backward()
            elif habit == "rewrites":
                net.weight.grad.nan_to_num_(), net.bias.grad.nan_to_num_()
            elif habit == "clips":
                nn.utils.clip_grad_norm_(net.parameters(), 0.1)
            elif habit == "zeroes":
                optimizer.zero_grad()
            elif habit == "warns":
                np.log(np.zeros(1))
            if habit != "skips":
                optimizer.step()

    def facts(seen):
        harm = seen.harm and (seen.harm.kind, seen.harm.moment.update, seen.harm.tensors)
        # `diagnose` stops at the harm, or else has no more to say of what follows.
        last = harm[1] if harm else math.inf
        detections = {name: at.update for name, at in seen.detections.items() if at.update <= last}
        return (
            harm,
            detections,
            seen.own_updates,
            seen.skipped_updates,
            [(row.update, f"{row.loss}") for row in seen.recent],
        )

    expected = facts(watched(train, is_lean=False))
    assert facts(watched(train, is_lean=True)) == expected
    with cuda_like.simulated():
        assert facts(watched(train, is_lean=True)) == expected
        deferred = facts(watched(train, is_lean=False, has_listener=False))
    assert deferred == facts(watched(train, is_lean=False, has_listener=False))


def test_an_optimizer_that_is_deleted_among_routine_updates_is_forgotten():
    def train():
        nets = [nn.Linear(3, 2), nn.Linear(3, 2)]
        optimizers = [torch.optim.SGD(net.parameters(), lr=0.01) for net in nets]
        for update in range(30):
            if update == 8:
                del optimizers[0]
                gc.collect()
            for net, optimizer in zip(nets[::-1], optimizers[::-1], strict=False):
                optimizer.zero_grad()
                net(torch.randn(4, 3)).sum().backward()
                optimizer.step()

    assert watched(train, is_lean=True).own_updates == 38


@pytest.mark.parametrize("count", [2, FEW_OPTIMIZERS + 2])
def test_an_optimizer_may_be_collected_at_any_point_of_anothers_update(count):
    """The garbage collector runs when it likes, so the last reference goes at every fifth call in the probe in turn."""

    def train_and_collect_at(point):
        """Returns whether the update had that many calls."""
        nets = [nn.Linear(1, 1) for _ in range(count)]
        optimizer, *others = (torch.optim.SGD(net.parameters(), lr=0.01) for net in nets)
        calls, last = itertools.count(), weakref.ref(others[-1])

        def collect(frame, event, arg):
            if event == "call" and "nanbench.probe" in frame.f_globals["__name__"] and next(calls) == point:
                others.clear()

        probe = Probe(Ledger(is_lean=True))
        with probe.undo:
            steps = probe.watch_torch(search_heap=False)
            for each in (optimizer, *others):
                steps.adopt(each)
            del each
            sys.setprofile(collect)
            try:
                sum(net(torch.ones(1)) for net in nets).backward()
                optimizer.step()
                assert None not in steps.optimizers
            finally:
                sys.setprofile(None)
            probe.close()
        assert (probe.ledger.observation.own_updates, probe.ledger.is_harmed) == (1, False)
        return last() is None

    watched(lambda: torch.optim.SGD(nn.Linear(1, 1).parameters()), is_lean=True)  # torch holds on to its first one
    assert next(point for point in itertools.count(step=5) if not train_and_collect_at(point)) > 20


@pytest.mark.parametrize("spike", [30, 150, 290])
def test_a_spike_among_routine_updates_is_dated_exactly(spike):
    def train():
        weight = torch.ones(2, requires_grad=True)
        optimizer = torch.optim.SGD([weight], lr=0.0)
        for update in range(1, 301):
            optimizer.zero_grad()
            (weight.sum() * (40 if update == spike else 1 + update % 3)).backward()
            optimizer.step()

    assert watched(train, is_lean=True).detections["gradient_spike"].update == spike
