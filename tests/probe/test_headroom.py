"""Sampling a run's values, and the early warnings that come of it."""

import ast
import copy
import gc
import math
import runpy
import sys
import time
import warnings
import weakref

import numpy as np
import pytest
import torch
from torch import nn

import nanbench
from nanbench.evidence.flow import Magnitude, Quantity
from nanbench.probe.core import Probe
from nanbench.probe.detectors.headroom import Trends
from nanbench.probe.follow.magnitudes import Reader
from nanbench.probe.follow.schedule import Schedule
from nanbench.probe.steps.ledger import Ledger

pytestmark = [pytest.mark.xdist_group("torch"), pytest.mark.usefixtures("cpu_and_cuda_like")]


def train(updates, growth=1.0, each_update=lambda: None):
    torch.manual_seed(0)
    net = nn.Linear(3, 2)
    optimizer, weight = torch.optim.Adam(net.parameters()), 1.0
    for _ in range(updates):
        weight = weight * growth  # grows
        loss = weight * net(torch.randn(4, 3)).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        each_update()
    return net


def as_a_trial(run, own_detectors=()):
    probe = Probe(Ledger(is_trial=True))
    probe.ledger.left_to_the_scenario = frozenset(own_detectors)
    with probe.undo:
        probe.watch_torch(search_heap=False)
        run()
        probe.close()
    return probe


def test_watch_warns_once_of_a_value_that_is_heading_for_its_limit_and_changes_no_bit():
    with pytest.warns(nanbench.DivergenceWarning) as caught, nanbench.watch() as seen:
        watched = train(100, growth=1.5)
    ((issued,), (kept,)) = caught, seen.warnings
    assert (issued.filename, issued.lineno, issued.message.args) == (kept.file, kept.line, (kept.message,))
    assert issued.message.root_cause == kept.root_cause
    assert f"Root cause: {__file__}:{kept.root_cause.line}" in str(issued.message)
    assert (kept.name, kept.file, seen.harm, seen.detections["headroom"].update) == (
        "weight",
        __file__,
        None,
        kept.update,
    )
    assert kept.update < kept.forecast == pytest.approx(math.log(2e19, 1.5), rel=0.2)
    assert torch.equal(watched.weight, train(100, growth=1.5).weight)


def test_in_a_trial_the_detection_points_do_not_depend_on_the_machines_load():
    rng = np.random.default_rng(0)
    runs = [
        as_a_trial(lambda p=p: train(150, 1.25, p)) for p in (lambda: None, lambda: time.sleep(rng.exponential(2e-3)))
    ]
    quiet, loaded = ({name: at.update for name, at in run.ledger.observation.detections.items()} for run in runs)
    assert quiet == loaded
    assert set(quiet) == {"headroom", "gradient_spike"}
    assert runs[0].tracer.meter.sample == runs[1].tracer.meter.sample < 50


@pytest.mark.parametrize("updates_in_an_iteration", [1, 10])
def test_a_trial_is_followed_only_until_a_sample_has_seen_a_rollout(updates_in_an_iteration):
    probe, followed = Probe(Ledger(is_trial=True)), []

    def roll_out():
        reward = 1.5 * len(followed)
        probe.ledger.count_env_steps(1)
        return reward

    def after_an_update():
        if len(followed) % updates_in_an_iteration == 0:
            roll_out()
        followed.append(sys.gettrace() is not None)

    with probe.undo:
        probe.watch_torch(search_heap=False)
        train(150, 1.25, after_an_update)
        probe.close()
    reward = next(each for each in probe.tracer.meter.flow.quantities if each.name == "reward")
    assert "headroom" in probe.ledger.observation.detections
    assert reward.late_update > 120
    assert sum(followed) < 100


def test_a_finaliser_that_parses_source_cannot_break_the_parsing_of_the_script(tmp_path):
    step = "weight = torch.ones(1, requires_grad=True)\noptimizer = torch.optim.SGD([weight])\noptimizer.step()\n"
    (tmp_path / "script.py").write_text("import torch\n" + step + "padding = [[1, 2], [3, 4]]\n" * 500)
    gc.callbacks.append(lambda *_: ast.parse("x"))
    try:
        probe = as_a_trial(lambda: runpy.run_path(str(tmp_path / "script.py")))
    finally:
        gc.callbacks.pop()
    assert (probe.tracer.meter.sample > 0, gc.isenabled()) == (True, True)


def test_a_healthy_trial_fires_neither_detector():
    assert as_a_trial(lambda: train(300)).ledger.observation.detections == {}


def test_a_scenarios_own_detector_keeps_its_name():
    assert as_a_trial(lambda: train(150, 1.25), ["headroom", "gradient_spike"]).ledger.observation.detections == {}


def test_a_debugger_keeps_its_trace_function_whenever_it_starts():
    def debugger(*_):
        return None

    for starts_at in (1, 6):
        calls, earlier = iter(range(1, 100)), sys.gettrace()
        try:
            with nanbench.watch():
                train(20, each_update=lambda c=calls, s=starts_at: next(c) == s and sys.settrace(debugger))
            assert sys.gettrace() is debugger
        finally:
            sys.settrace(earlier)


def test_a_sample_keeps_no_value_alive_and_stays_out_of_a_torchscript_trace():
    def double(x):
        y = 2 * x
        return y + 1

    with nanbench.watch(), warnings.catch_warnings():
        warnings.simplefilter("error", torch.jit.TracerWarning)
        torch.optim.SGD(nn.Linear(1, 1).parameters())
        assert sys.gettrace() is not None
        large = torch.ones(8)
        reference = weakref.ref(large)
        traced = torch.jit.trace(double, large, check_trace=False)
        del large
        assert reference() is None
    assert "aminmax" not in str(traced.graph)


@pytest.mark.parametrize(("placeholder", "warnings_wanted"), [(False, 1), (True, 0)])
def test_a_computed_nan_in_a_comparison_is_warned_of_and_a_placeholder_is_not(placeholder, warnings_wanted):
    def compare():
        if placeholder:
            angle = torch.full((1,), math.nan)
            return angle > 1
        angle = torch.acos(torch.tensor([1.5]))
        return angle > 1

    seen = as_a_trial(lambda: train(10, each_update=compare)).ledger.observation
    assert [warning.kind for warning in seen.warnings] == ["comparison"] * warnings_wanted
    assert seen.detections == {}


def test_a_fault_in_following_a_call_stays_out_of_the_script(monkeypatch):
    calls = []

    def squared(value):
        return value * value

    def fail(*arguments):
        calls.append(arguments)
        raise RuntimeError("a fault of the meter's")

    monkeypatch.setattr("nanbench.probe.follow.statement_runs.StatementRun.pass_arguments", fail)
    weight = torch.ones(2, requires_grad=True)
    with nanbench.watch() as seen:
        optimizer = torch.optim.SGD([weight], lr=0.01)
        for _ in range(10):
            loss = squared(weight).sum()
            loss.backward()
            optimizer.step()
    assert (bool(calls), seen.own_updates) == (True, 10)


@pytest.mark.parametrize("seed", range(5))
def test_a_values_past_stays_short_and_covers_the_whole_run(seed):
    quantity = Quantity(None, "x", "read", frozenset())
    updates = np.random.default_rng(seed).integers(1, 99, 5000).cumsum()
    for update in updates.tolist():
        quantity.late, quantity.late_update = Magnitude(-update, update, "float32", 8), update
        quantity.remember()
    kept = [update for update, _, _ in quantity.past]
    assert quantity.past == [(update, -update, update) for update in sorted(kept)]
    assert (len(kept) <= 48, kept[0], kept[-12:]) == (True, updates[0], updates[-12:].tolist())
    assert np.diff(kept).max() < updates[-1] / 10


def forecasts_of(decades_at):
    quantity, trends, alarms = Quantity(None, "x", "read", frozenset()), Trends(), []
    for update in np.unique(np.geomspace(1, 20_000, 120).astype(int)).tolist():
        if (decades := decades_at(update)) < 19:
            quantity.late = Magnitude(0.0, 10.0**decades, "float32", 8)
            quantity.early = quantity.early or quantity.late
            alarms += [(update, each.update) for each in trends.review([quantity], update) if each.is_alarming]
    return alarms


@pytest.mark.parametrize("seed", range(20))
def test_exponential_growth_is_forecast_and_polynomial_growth_or_a_jump_is_not(seed):
    rng = np.random.default_rng(seed)
    end, power, jump = rng.uniform(100, 10_000), rng.uniform(0.5, 3), rng.integers(10, 10_000)
    (warned_at, forecast), *_ = forecasts_of(lambda update: 19.3 * update / end + rng.normal(0, 0.1))
    assert warned_at < 0.7 * end
    assert forecast == pytest.approx(end, rel=0.25)
    assert forecasts_of(lambda update: power * math.log10(update) + rng.normal(0, 0.1)) == []
    assert forecasts_of(lambda update: 15.0 * (update > jump) + rng.normal(0, 0.1)) == []


def test_a_costlier_sample_puts_the_next_one_further_off_up_to_half_the_runs_age(monkeypatch):
    gaps = []
    for seconds in (0.015, 0.03, 30):
        monkeypatch.setattr(time, "perf_counter", iter([0.0, 90.0, 100.0 + seconds]).__next__)
        schedule = Schedule(is_timed=True).samples
        for updates in (9_000, 10_000):
            schedule.count_a_sample(updates, seconds, None)
        monkeypatch.undo()
        gaps.append(schedule.next_update - 10_000)
    assert gaps == pytest.approx([500, 1000, 5000], abs=1)  # 0.3% of the time, at 10 ms an update


@pytest.mark.parametrize("seed", range(20))
def test_a_reading_has_the_finite_extremes_whatever_holds_the_numbers(seed):
    import pandas as pd

    rng = np.random.default_rng(seed)
    numbers = rng.normal(size=rng.integers(1, 30)) * 10.0 ** rng.integers(-30, 30)
    bad = rng.choice([math.nan, math.inf, -math.inf], rng.integers(3))
    array = rng.permutation([*numbers, *bad])
    for value in (array, torch.tensor(array), array.tolist(), pd.Series(array), pd.DataFrame({"a": array, "b": "x"})):
        before = copy.deepcopy(value)
        ((_, reading),) = Reader(most_items=64).parts(value)
        assert reading.magnitude[:2] == (numbers.min(), numbers.max())
        assert reading.held == {"nan" if math.isnan(each) else "inf" for each in bad}
        assert repr(value) == repr(before)
