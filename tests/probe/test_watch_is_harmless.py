"""`nanbench.watch()` costs a run nothing: no fault of its own reaches the training, and it says what it cannot do."""

import math
import sys
import warnings
from unittest import mock

import pytest
import torch
from torch import nn

import nanbench
from nanbench.probe.detectors.catalogue import CATALOGUE
from nanbench.probe.follow.meter import Meter
from nanbench.probe.follow.python_tracer import PythonTracer
from nanbench.probe.steps.step_copy import StepCopy

pytestmark = pytest.mark.xdist_group("torch")


def train(make_optimizer=torch.optim.Adam, bad_steps=(), rewrites=False):
    torch.manual_seed(0)
    net = nn.Linear(3, 2)
    optimizer = make_optimizer(net.parameters(), lr=0.01)
    for step in range(40):
        room = torch.tensor(0.0 if step in bad_steps else 1.0)
        loss = net(torch.randn(4, 3)).square().mean() * (1 - room.log())
        optimizer.zero_grad()
        loss.backward()
        for parameter in net.parameters() if rewrites else ():
            parameter.grad.nan_to_num_(0.0, 0.0, 0.0)
        optimizer.step()
    return net.weight


EVENTS = ("before_backward", "after_backward", "on_gradients_used", "after_step", "after_update", "at_end")
PARTS = [
    *((kind, name) for kind in (entry.load() for entry in CATALOGUE) for name in EVENTS if name in vars(kind)),
    *((Meter, name) for name in ("on_call", "on_statement", "on_return", "join", "begin", "end_sample")),
    *((PythonTracer, name) for name in ("on_call", "_finish")),
    (CATALOGUE[-1].load(), "__init__"),
    (StepCopy, "keep_step"),
]


@pytest.mark.parametrize(("kind", "method"), PARTS, ids=lambda each: getattr(each, "__name__", each))
def test_a_fault_in_any_part_leaves_the_training_as_it_is(kind, method):
    with warnings.catch_warnings(), mock.patch.object(kind, method, side_effect=ZeroDivisionError):
        warnings.simplefilter("ignore", nanbench.WatchWarning)
        with nanbench.watch(trace=kind is PythonTracer):
            watched = train()
    assert (watched.equal(train()), sys.gettrace()) == (True, None)


def test_a_backward_pass_before_the_first_optimizer_does_not_end_the_watching():
    with pytest.raises(nanbench.NonFiniteError, match="update 6"), nanbench.watch():
        torch.ones(1, requires_grad=True).sum().backward()
        train(bad_steps=[5])


def test_it_says_when_a_fault_has_ended_the_watching():
    broken = mock.patch("nanbench.probe.detectors.loss.LossDetector.before_backward", side_effect=ZeroDivisionError)
    with broken, pytest.warns(nanbench.WatchWarning, match="ZeroDivisionError"), nanbench.watch() as seen:
        train()
    assert seen.is_blind


def test_under_another_tracer_it_says_that_it_cannot_warn_and_still_refuses_the_harm():
    sys.settrace(lambda *_: None)
    try:
        warned = pytest.warns(nanbench.WatchWarning, match="no early warning")
        with warned, pytest.raises(nanbench.NonFiniteError), nanbench.watch():
            train(bad_steps=[30])
    finally:
        sys.settrace(None)


def test_gradients_that_the_script_zeroes_get_one_warning_and_no_error(any_device):
    with pytest.warns(nanbench.DivergenceWarning, match="At update 6, .* rewrote the gradients") as caught:  # noqa: SIM117
        with nanbench.watch() as seen:
            watched = train(bad_steps=[5, 15], rewrites=True)
    assert (len(caught), caught[0].filename, len(seen.incidents)) == (1, __file__, 2)
    assert watched.equal(train(bad_steps=[5, 15], rewrites=True))


def test_the_error_of_a_drift_has_its_root_cause():
    log_std = nn.Parameter(torch.zeros(2))
    optimizer = torch.optim.Adam([log_std], lr=0.3)
    with pytest.warns(nanbench.DivergenceWarning), pytest.raises(nanbench.NonFiniteError) as raised, nanbench.watch():
        for _ in range(1000):
            normal = torch.distributions.Normal(0, log_std.exp())
            loss = -(normal.entropy() + 0.01 * normal.log_prob(normal.sample())).mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    cause = raised.value.root_cause
    assert (cause.file, cause.name, "Clamp" in cause.edit) == (__file__, "log_std", True)
    assert f"Root cause: {__file__}:{cause.line}" in str(raised.value)


class OwnAdam(torch.optim.Adam):
    pass


@pytest.mark.parametrize(("kind", "is_copied"), [(torch.optim.Adam, False), (torch.optim.SGD, False), (OwnAdam, True)])
def test_the_weights_are_copied_only_for_a_step_that_could_spoil_them(kind, is_copied):
    with mock.patch.object(StepCopy, "take", autospec=True, side_effect=StepCopy.take) as take, nanbench.watch():
        train(kind)
    assert take.called == is_copied


def test_a_step_of_lbfgs_that_meets_nan_is_undone():
    weights = nn.Parameter(torch.tensor([3.0, 4.0]))
    optimizer = torch.optim.LBFGS([weights])

    def closure():
        optimizer.zero_grad()
        loss = (weights - 0.2 * weights.sqrt()).sum()
        loss.backward()
        return loss

    with pytest.raises(nanbench.NonFiniteError), nanbench.watch():
        optimizer.step(closure)
    assert (weights.tolist(), optimizer.state[weights].get("n_iter", 0)) == ([3, 4], 0)


class Packed(torch.Tensor):
    """A moment in 8 bits, for which no operator is defined."""

    def __new__(cls, like):
        return torch.Tensor._make_wrapper_subclass(cls, like.shape)

    def __init__(self, like):
        self.codes, self.scale = torch.zeros(like.shape, dtype=torch.uint8), torch.ones(())

    def __tensor_flatten__(self):
        return ["codes", "scale"], None

    @classmethod
    def __torch_dispatch__(cls, operator, types, args, kwargs=None):
        raise NotImplementedError(operator)


class LowBit(torch.optim.SGD):
    growth = 1.0

    def step(self):
        super().step()
        for parameter in self.param_groups[0]["params"]:
            self.state[parameter].setdefault("moment", Packed(parameter)).scale *= self.growth


@pytest.mark.filterwarnings("error::nanbench.WatchWarning")
def test_state_that_is_a_tensor_subclass_is_watched(monkeypatch):
    with nanbench.watch() as seen:
        train(LowBit)
    assert seen.own_updates == 40
    monkeypatch.setattr(LowBit, "growth", math.inf)
    with pytest.raises(nanbench.NonFiniteError, match=r"weight \(moment\)"), nanbench.watch():
        train(LowBit)
