"""The same loop gets the same judgement as a scenario, as a script and under `watch()`."""

import linecache
import os
import runpy
import sys
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest

import cuda_like
import nanbench
from nanbench.bench.launcher import Launcher
from nanbench.bench.plan import Request, plan
from nanbench.report import seeds
from support import nanbench as command
from support import run_trial, strict_json

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("same judgement")]
SCENARIOS = Path(__file__).parent / "scenarios"
SCRIPT = SCENARIOS / "loops" / "training.py"
# Habit: the trial's status, the diagnosis's verdict, and its kind of harm.
# A trial whose weights stay finite is `contained`, which is what makes such a fix a mask.
JUDGEMENTS = {
    "healthy": ("survived", "healthy", None),
    "idle_infinity": ("survived", "healthy", None),
    "poisoned": ("failed", "failed", "gradients"),
    "refused": ("failed", "failed", "crash"),
    "samples": ("failed", "failed", "crash"),
    "thread_dies": ("failed", "failed", "crash"),
    "other_error": ("error", "inconclusive", None),
    "stops": ("failed", "failed", "stopped"),
    "normaliser": ("failed", "failed", "normaliser"),
    "skips_once": ("contained", "healthy", None),
    "skips_for_ever": ("contained", "failed", "skipped"),
    "rewrites": ("contained", "healthy", None),
    "guards_once": ("contained", "healthy", None),
    "guards_for_ever": ("contained", "failed", "skipped"),
    "catches": ("contained", "failed", "skipped"),
    "gives_up": ("failed", "failed", "stopped"),
    "averages": ("failed", "failed", "other_weights"),
}


@pytest.fixture(scope="module")
def trial_of():
    (experiment,), _ = plan(Request(["loops"], scenario_paths=[SCENARIOS]))
    with Launcher(experiment.plugin.source) as launcher:
        yield lambda variant="baseline", **settings: run_trial(
            experiment.record, replace(experiment.job(variant), settings=settings), launcher.run
        )


@pytest.fixture(scope="module")
def cuda_like_trial_of():
    (experiment,), _ = plan(Request(["loops"], scenario_paths=[SCENARIOS]))
    with Launcher(experiment.plugin.source) as launcher:
        with mock.patch.dict(os.environ, cuda_like.variables()):
            launcher.run(replace(experiment.job("healthy"), settings={"budget": 1}))  # starts its server
        yield lambda variant="baseline", **settings: run_trial(
            experiment.record, replace(experiment.job(variant), settings=settings), launcher.run
        )


@pytest.mark.cuda_like
@pytest.mark.parametrize("habit", JUDGEMENTS)
def test_a_trial_gets_the_same_record_in_the_cuda_like_mode(trial_of, cuda_like_trial_of, habit):
    def facts(trial):
        origin = trial.origin and (trial.origin.op, trial.origin.line)
        return (
            trial.status,
            trial.failed_at,
            trial.detections,
            trial.detection_order,
            origin,
            trial.bad_gradient_updates,
        )

    assert facts(cuda_like_trial_of(habit=habit)) == facts(trial_of(habit=habit))


@pytest.mark.cuda_like
def test_a_failed_assertion_is_settled_by_a_replay_in_any_variant(cuda_like_trial_of):
    sampled, indexed = cuda_like_trial_of("samples"), cuda_like_trial_of(habit="bad_index")
    assert (sampled.failed_at, "device-side assert" in sampled.exception.message) == (11, True)
    assert "multinomial was given a non-finite value" in sampled.exception.reason
    assert (indexed.status, "device-side assert" in indexed.reason) == ("error", True)


@pytest.mark.parametrize("habit", JUDGEMENTS)
def test_a_scenario_and_a_script_agree(trial_of, habit, tmp_path):
    trial = trial_of(habit=habit)
    done = command("diagnose", "--out", tmp_path, "--", sys.executable, SCRIPT, habit)
    diagnosis = strict_json(tmp_path / "diagnosis.json")
    harm = diagnosis["harm"] or {}
    assert (trial.status, diagnosis["verdict"], harm.get("kind")) == JUDGEMENTS[habit], (trial.reason, done.stderr)
    if harm:
        assert trial.time_to_nan.updates == harm["update"] == 11
        assert "# origin of the" in linecache.getline(str(SCRIPT), diagnosis["origin"]["line"])
    if trial.status == "failed":
        assert (trial.origin.op, trial.origin.line) == (diagnosis["origin"]["op"], diagnosis["origin"]["line"])


def test_a_trial_whose_gradients_stick_at_0_is_dated_from_then(trial_of):
    trial = trial_of(habit="divides_by_infinity")
    assert (trial.status, trial.time_to_nan.updates) == ("contained", 11)
    assert seeds.what_was_contained(trial).startswith("gradients stuck at 0 from update 11")


def test_a_suspected_normaliser_is_settled_in_any_variant(trial_of):
    assert (trial_of("normaliser").failed_at, trial_of("idle_infinity").status) == (11, "survived")


@pytest.mark.filterwarnings(
    "ignore:overflow", "ignore:The run recovered", "ignore::pytest.PytestUnhandledThreadExceptionWarning"
)
@pytest.mark.parametrize("habit", JUDGEMENTS)
def test_watch_agrees_with_them(cpu_and_cuda_like, habit):
    run, raised = runpy.run_path(str(SCRIPT))["run"], None
    try:
        with nanbench.watch(trace=True):
            run(habit)
    except nanbench.NonFiniteError as error:
        raised = error.harm.kind
    except ValueError as error:
        assert "do not match" in str(error)
    assert raised == JUDGEMENTS[habit][2]
