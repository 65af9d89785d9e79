"""The synchronisations and operators that watching adds to an update on a GPU. They are counted, not timed."""

from collections import Counter
from contextlib import ExitStack, contextmanager
from unittest import mock

import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

import nanbench
from nanbench.probe.core import Probe
from nanbench.probe.detectors.headroom import HeadroomDetector
from nanbench.probe.detectors.normalisers import NormaliserDetector
from nanbench.probe.steps.detector import StepListener
from nanbench.probe.steps.ledger import Ledger

pytestmark = pytest.mark.xdist_group("torch")
WAITS = {"_local_scalar_dense", "nonzero", "masked_select", "equal"}
MOST_OPERATORS = 40


class Count(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.counts["syncs" if func.overloadpacket.__name__ in WAITS else "operators"] += 1
        return func(*args, **(kwargs or {}))


@contextmanager
def counting():
    def counted(fetch):
        def call(*args, **kwargs):
            before = mode.counts["syncs"]
            result = fetch(*args, **kwargs)
            mode.counts["syncs"] = before + 1  # under a default device, the call comes through here twice
            return result

        return call

    with ExitStack() as undo, Count() as mode:
        for name in ("tolist", "numpy", "cpu"):
            undo.enter_context(mock.patch.object(torch.Tensor, name, counted(getattr(torch.Tensor, name))))
        yield mode.counts


@contextmanager
def front(name):
    """Yields what to call in each update, as a scenario calls its trial."""
    if name in ("bare", "watch"):
        with nanbench.watch() if name == "watch" else ExitStack():
            yield lambda net: None
        return
    probe = Probe(Ledger(is_lean=name == "diagnose", is_trial=name == "trial"))

    def measure(net):
        probe.log_hazard(net[0].bias[0], alarm=None)
        probe.check_values("policy_output", [net[0].bias])

    with probe.undo:
        probe.watch_torch(search_heap=False).listener = StepListener() if name == "diagnose" else None
        yield measure if name == "trial" else lambda net: None
    assert probe.ledger.observation.own_updates == 5


def cost_of_an_update(name, layers, habit):
    with front(name) as measure:
        net = nn.Sequential(*(nn.Linear(2, 2) for _ in range(layers)))
        optimizer = torch.optim.Adam(net.parameters(), fused=True if habit == "fused scaler" else None)
        scaler = torch.amp.GradScaler(net[0].weight.device.type, enabled=habit == "fused scaler", init_scale=2.0)
        for parameter in net.parameters() if habit == "rewrites" else ():
            parameter.register_hook(lambda gradient: gradient.clamp(-1, 1))
        for _ in range(5):
            with counting() as counts:
                measure(net)
                optimizer.zero_grad()
                for _ in range(3 if habit == "accumulates" else 1):
                    scaler.scale(net(torch.ones(2)).square().sum()).backward()
                if habit == "clips":
                    nn.utils.clip_grad_norm_(net.parameters(), 1.0)
                scaler.step(optimizer)
                scaler.update()
    return counts


@pytest.fixture(autouse=True)
def no_samples(monkeypatch):
    """They come at ever wider intervals, and are no part of an ordinary update."""
    monkeypatch.delattr(NormaliserDetector, "after_update")
    monkeypatch.delattr(HeadroomDetector, "after_update")
    monkeypatch.delattr(HeadroomDetector, "on_optimizer")


# docs/cuda.md has this table.
SYNCS = {
    "plain": {"trial": 1, "diagnose": 1, "watch": 2},
    "clips": {"trial": 1, "diagnose": 1, "watch": 2},
    "accumulates": {"trial": 3, "diagnose": 3, "watch": 4},
    "rewrites": {"trial": 2, "diagnose": 1, "watch": 2},
    "fused scaler": {"trial": 2, "diagnose": 2, "watch": 3},
}


@pytest.mark.parametrize("habit", SYNCS)
@pytest.mark.parametrize("name", ["trial", "diagnose", "watch"])
def test_the_added_cost_does_not_grow_with_the_number_of_parameters(gpu, name, habit):
    few, many = (cost_of_an_update(name, n, habit) - cost_of_an_update("bare", n, habit) for n in (2, 50))
    assert few == many
    assert many["syncs"] == SYNCS[habit][name]
    assert many["operators"] <= MOST_OPERATORS * (3 if habit == "accumulates" else 1)
