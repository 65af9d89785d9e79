"""Running the command, and making records, for tests."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import warm
from nanbench.bench.environment import describe_environment
from nanbench.bench.trial import run_task
from nanbench.evidence.observation import Harm, Moment
from nanbench.evidence.origin import Excerpt, Origin
from nanbench.plugin.registry import Registry
from nanbench.results.records import Environment, Results, ScenarioRecord, TimeToNan, TrialRecord, VariantRecord
from nanbench.results.store import save_results
from nanbench.results.verdicts import studies

ROOT = Path(__file__).parents[1]
PLUGINS = ROOT / "tests" / "plugins"
NANBENCH = (sys.executable, "-m", "nanbench")
SCRIPT_PYTHON = os.environ.get("SCRIPT_PYTHON", sys.executable)
"""What runs the scripts that are diagnosed. `make test-python` sets it."""
BUDGET = 1000


def exhaustive(*values, **options):
    """Returns a case of a parametrised test that only `make test-all` runs."""
    return pytest.param(*values, marks=pytest.mark.exhaustive, **options)


def nanbench(*arguments, env=None, cold=False, **options):
    """Runs the command. Unless it is `cold`, it and the Pythons that it starts are forked from a warm one."""
    command, variables = [*NANBENCH, *map(str, arguments)], {**os.environ, **(env or {})}
    cold |= variables.get("DEVICE") == "cuda"  # a GPU does not work in a fork of the warm one
    if not cold and options.keys() <= {"cwd", "input"}:
        return warm.run(command, env=variables, **options)
    options.setdefault("stdin", None if "input" in options else subprocess.DEVNULL)
    return subprocess.run(command, capture_output=True, text=True, env=variables, **options)


# No optimizer, because making one takes torch seconds of imports.
TRAIN = """
import torch

def train(bad_step, weights=None, steps=100):
    weights = torch.ones(2, requires_grad=True) if weights is None else weights
    for step in range(steps):
        loss = (weights * torch.rand(2) * float(step != bad_step)).sqrt().sum()
        loss.backward()
        weights.data += 0.01 * weights.grad
        weights.grad = None
    return weights
"""
FAULTY_LINE = 7
BUSY_THREAD = """
import threading, time

def work():
    while True:
        time.sleep(0.01)

threading.Thread(target=work, daemon=True).start()
"""
"""With it a process cannot be forked, so it searches for the origin as it ends, as one on a GPU does."""


def diagnose(folder, source, *options, arguments=(), python=SCRIPT_PYTHON, **run_options):
    (folder / "train.py").write_text(TRAIN + source)
    done = nanbench(
        "diagnose", "--out", "out", *options, "--", python, "train.py", *arguments, cwd=folder, **run_options
    )
    return done, strict_json(folder / "out" / "diagnosis.json")


def built_in():
    """Returns every built-in scenario, whether or not its libraries are installed."""
    registry = Registry()
    return [registry.find(name) for name in registry.names if (ROOT / "scenarios" / name).is_dir()]


def run_trial(scenario, job, run):
    return run_task(scenario, job, run, describe_environment()).trial


def build_wheel(folder):
    source = folder / "source"
    for part in ("harness", "scenarios"):
        shutil.copytree(ROOT / part, source / part, ignore=shutil.ignore_patterns("__pycache__", "*.egg-info"))
    for file in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / file, source)
    offline = ["--quiet", "--no-deps", "--no-build-isolation", "--no-index"]
    subprocess.run([sys.executable, "-m", "pip", "wheel", *offline, "--wheel-dir", folder, source], check=True)
    return next(folder.glob("*.whl"))


def empty_environment(folder, python=sys.executable):
    """Returns the Python of a new virtual environment that has nothing installed, and its site-packages."""
    subprocess.run([python, "-m", "venv", "--without-pip", folder], check=True)
    return folder / "bin" / "python", next(folder.glob("lib/python*/site-packages"))


def line_of(source):
    """Returns the number of the line that ends in `# here`."""
    return source.partition("# here")[0].count("\n") + 1


def take_the_terminal(terminal):
    """Returns the options with which a new process is in the foreground of this terminal."""
    return {"start_new_session": True, "preexec_fn": lambda: os.close(os.open(os.ttyname(terminal), os.O_RDWR))}


def strict_json(path):
    def refuse(constant):
        raise AssertionError(f"{path} holds a bare {constant}")

    return json.loads(path.read_text(), parse_constant=refuse)


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return result


def is_running(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def moment(update):
    return Moment(update, env_steps=0, seconds=0.0, clock=float(update))


def harm_at(update, kind="gradients", **fields):
    return Harm(kind, moment(update), update, update - 1, ["weight"], **fields)


def origin(op="exp", line=7, code="std = log_std.exp()"):
    return Origin(op, "model.py", line, "forward", user=Excerpt("model.py", line, "forward", line, [code]))


def trials(variant, outcomes, device="cpu", first_seed=0, scenario="demo", **fields):
    """An outcome is the update of a failure, or a status."""
    made = []
    for seed, outcome in enumerate(outcomes, first_seed):
        key = {"scenario": scenario, "variant": variant, "device": device, "seed": seed}
        if isinstance(outcome, int):
            time_to_nan = TimeToNan(updates=outcome, env_steps=10 * outcome, seconds=1.0)
            own = {"status": "failed", "time_to_nan": time_to_nan, "detections": {"gradients": outcome}}
            own["origin"] = origin() if variant == "baseline" else None
        elif outcome in ("survived", "contained"):
            own = {"status": outcome, "score": 100.0 + seed % 7, "detections": {"gradients": None}}
        else:
            own = {"status": outcome, "reason": f"reason for {outcome}"}
        made.append(TrialRecord(**key, **own | fields))
    return made


def results(*groups, **changes):
    """Variants are fixes, unless named for another role. A score of 50 counts as learned."""
    every = [trial for group in groups for trial in group]
    roles = {name: name for name in ("baseline", "workaround", "control")}
    variants = [
        VariantRecord(name=name, role=roles.get(name, "fix"), summary=f"Apply {name}", changes={})
        for name in dict.fromkeys(["baseline", *(trial.variant for trial in every)])
    ]
    fields = {
        "title": "A demonstration",
        "symptom": "It goes NaN.",
        "source_digest": "0" * 16,
        "config": {"lr": "0.1"},
        "budget": BUDGET,
        "variants": variants,
        "learned_score": 50.0,
        "score_name": "return",
        "hazard": None,
        "detectors": {"gradients": "Raw gradients"},
        "source": "",
        "reconstruction": False,
        "differences": [],
        "speedups": [],
        "libraries": {"torch": "2.13.0"},
    }
    scenarios = [ScenarioRecord(name=name, **fields | changes) for name in dict.fromkeys(t.scenario for t in every)]
    machine = Environment(python="3.11.7", platform="Linux", cpu="A processor", cores=2, gpu=None, libraries={})
    return Results(environment=machine, scenarios=scenarios, trials=every)


def study(*groups, **changes):
    return next(studies(results(*groups, **changes)))


def saved(folder, run):
    save_results(folder, run)
    return folder
