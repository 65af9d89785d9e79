"""One trial of a command: when it stops, how it is judged, and what it may touch."""

import sys
from dataclasses import replace

import pytest

from nanbench import Command
from nanbench.bench.backend import LocalBackend
from nanbench.bench.launcher import Launcher
from nanbench.bench.plan import Request, plan
from nanbench.verify.main import plan_command
from nanbench.verify.request import TypedCommand
from support import ROOT, SCRIPT_PYTHON, TRAIN, run_trial
from verify_support import WALK, contents, diff, git, one_trial, repository, write

pytestmark = pytest.mark.slow
AS_A_FIX = {"variant": "fix", "tries": ["fix=--unused"]}
GUARDED = """
import math, torch
weight = torch.ones((), requires_grad=True)
for step in range({steps}):
    loss = weight * (math.nan if {bad} else 1.0)
    {guard}
    loss.backward()
    weight.data -= 0.01 * weight.grad
    weight.grad = None
"""


def test_the_budget_stops_a_script_that_never_ends_and_runs_none_of_its_handlers(tmp_path):
    source = TRAIN + f"import atexit; atexit.register(open, '{tmp_path}/saved', 'w'); train(-1, steps=10**12)"
    trial = one_trial(write(tmp_path / "project", {"train.py": source}), "train.py", budget=25, writable=(tmp_path,))
    assert (trial.status, trial.updates, (tmp_path / "saved").exists()) == ("survived", 25, False)
    assert "env_io" not in trial.detections


def test_a_script_that_ends_before_its_budget_has_survived_and_is_scored_from_its_output(tmp_path):
    source = WALK.replace('"score",', '"\\x1b[1mscore\\x1b[0m",')
    trial = one_trial(write(tmp_path, {"t.py": source}), "t.py", "--floor", ".25", budget=999, score=r"score (\S+)")
    assert (trial.status, trial.updates, trial.scores.readings, trial.score) == ("survived", 60, 60, 0.75)


def test_a_scenario_that_wraps_a_command_is_scored_though_it_sets_a_learned_score(tmp_path):
    command = Command(f"{sys.executable} t.py --floor .25", score=r"score (\S+)")
    scenario = f"Scenario(title='Walk', symptom='', config={command!r}, variants=[], learned_score=0.5)"
    declaration = f"from nanbench import Command, Scenario\nSCENARIO = {scenario}"
    write(tmp_path / "walk", {"t.py": WALK, "__init__.py": declaration})
    (experiment,), _ = plan(Request(["walk"], scenario_paths=[tmp_path]))
    with Launcher(None) as launcher:
        assert run_trial(experiment.record, experiment.job(), launcher.run).score == 0.75


@pytest.mark.parametrize(
    ("guard", "bad", "typed", "expected"),
    [
        ("if not torch.isfinite(loss): continue", "step % 9 == 8", AS_A_FIX, ("contained", 9)),
        ("if math.isnan(loss.item()): break", "step == 8", {}, ("failed", 9)),
        ("x = float(loss)\n    if not math.isfinite(x): continue", "step > 7", AS_A_FIX, ("contained", 9)),
        ("if loss != loss:\n        break", "step == 8", AS_A_FIX, ("failed", 9)),
        ("if loss.isnan().any(): continue", "step > 7", {}, ("failed", 9)),
        ("if torch.isnan(loss.detach() * math.inf * 0): pass", "False", AS_A_FIX, ("survived", None)),
    ],
)
def test_a_loss_that_the_script_keeps_from_backward_is_still_seen(tmp_path, guard, bad, typed, expected):
    write(tmp_path, {"train.py": GUARDED.format(steps=10**9, bad=bad, guard=guard)})
    trial = one_trial(tmp_path, "train.py", budget=60, timeout=60, **typed)
    assert (trial.status, trial.time_to_nan and trial.time_to_nan.updates) == expected


def test_the_steps_that_gradscaler_skips_to_find_its_scale_are_no_mask():
    trial = one_trial(ROOT / "tests" / "diagnose" / "cases", "arcade_value.py")
    assert (trial.status, trial.bad_gradient_updates > 0) == ("survived", True)


def test_processes_share_the_budget(tmp_path):
    source = TRAIN + "import os; os.fork(); train(-1, steps=10**12)"
    trial = one_trial(write(tmp_path, {"train.py": source}), "train.py", budget=400)
    assert (trial.status, trial.updates in (400, 401)) == ("survived", True)


def test_the_episodes_of_environments_in_other_processes_are_scored_before_their_wrappers(tmp_path):
    source = """
import gymnasium as gym
class Ones(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(1)
    def reset(self, seed=None, options=None): return 0, {}
    def step(self, action): return 0, 1.0, False, False, {}
def make(): return gym.wrappers.TransformReward(gym.wrappers.TimeLimit(Ones(), 3), lambda reward: 100 * reward)
if __name__ == "__main__":
    envs = gym.vector.AsyncVectorEnv([make, make], context="spawn")
    envs.reset()
    import lib
    for _ in range(20):
        envs.step([0, 0])
        lib.train(-1, steps=1)
"""
    trial = one_trial(write(tmp_path, {"train.py": source, "lib.py": TRAIN}), "train.py")
    assert (trial.status, trial.score, trial.scores.readings, trial.env_steps) == ("survived", 3.0, 10, 30)
    assert trial.curves["score"][-1][0] >= 18


def test_a_vector_of_environments_that_is_itself_one_is_not_scored_and_a_nan_return_is_kept(tmp_path):
    """Gymnasium 0.29's are."""
    source = """
import gymnasium as gym
class Ones(gym.Env):
    def step(self, action): return 0, 1.0 if action < 7 else float("nan"), True, False, {}
class VectorEnv(gym.Env): pass
class Several(VectorEnv):
    def step(self, action): return 0, 100 * Ones().step(action)[1], True, False, {}
for step in range(8):
    Several().step(step)
    train(-1, steps=1)
"""
    trial = one_trial(write(tmp_path, {"train.py": TRAIN + source}), "train.py")
    assert (trial.score, trial.scores.readings, trial.bad_score_at is not None) == (1.0, 7, True)


@pytest.mark.parametrize(
    "change", ["open('{project}/best.pt', 'w')", "open('linked/best.pt', 'w')", "os.makedirs('{project}/runs')"]
)
def test_a_change_to_a_file_of_the_users_is_refused_and_the_option_is_given(tmp_path, change):
    project = write(tmp_path / "project", {"best.pt": "good", "../elsewhere/best.pt": "good"})
    (project / "linked").symlink_to(tmp_path / "elsewhere")
    write(project, {"train.py": f"import os; {change.format(project=project)}"})
    before = contents(tmp_path)
    trial = one_trial(project, "train.py")
    assert (trial.status, f"To allow that, add --allow-write {tmp_path}/" in trial.reason) == ("error", True)
    assert (contents(tmp_path), (project / "runs").exists()) == (before, False)


@pytest.mark.parametrize(
    ("launcher", "reason"),
    [
        (["env", "PYTHONPATH=src", SCRIPT_PYTHON, "-m", "mine"], "KeyError: 1"),
        (["sh", "-c", f"export PYTHONPATH='src'; {SCRIPT_PYTHON} -m mine"], "KeyError: 1"),
        (["sh", "run.sh"], "as in PYTHONPATH=src:$PYTHONPATH"),
    ],
)
def test_a_command_that_sets_pythonpath_is_still_watched_or_is_told_how_to_be(tmp_path, launcher, reason):
    write(tmp_path, {"src/mine.py": "{}[1]", "run.sh": f"PYTHONPATH=src {SCRIPT_PYTHON} -c pass"})
    assert reason in one_trial(tmp_path, *launcher[1:], program=launcher[0]).reason


def test_absolute_paths_imports_and_git_all_lead_into_the_patched_copy(tmp_path):
    source = """
import os, subprocess, sys
sys.path.insert(0, {source!r})  # as an editable install does
from mine import VALUE
for path in (sys.argv[1].partition("=")[2], os.environ["PWD"] + "/other.pt"):
    open(path, "w").write("bad")
commit = subprocess.check_output(["git", "rev-parse", "HEAD"], text=True).strip()
subprocess.run("git -c user.name=a -c user.email=a@example.org commit -am x; git tag x; git push --tags", shell=True)
sys.exit(f"{{VALUE}} {{commit}} {{open(sys.argv[2]).read()}}")
"""
    top = tmp_path / "top"
    project = top / "experiments"
    files = {"train.py": source.format(source=str(project / "src")), "src/mine/__init__.py": "VALUE = 'old'\n"}
    repository(top, {f"experiments/{name}": text for name, text in files.items()} | {"data.txt": "data"})
    (tmp_path / "fix.diff").write_bytes(diff(project / "src" / "mine" / "__init__.py", "old", "new"))
    before, words = contents(top), (str(project / "train.py"), f"--out={project}/best.pt", "../data.txt")
    trial = one_trial(project, *words, variant="fix", patches=[tmp_path / "fix.diff"])
    assert trial.exception.traceback.splitlines()[-1] == f"new {git(top, 'rev-parse', 'HEAD').decode().strip()} data"
    assert contents(top) == before


def test_an_error_has_its_line_and_a_run_past_its_time_is_a_timeout(tmp_path):
    write(tmp_path, {"raises.py": "import numpy\n\n{}['key']", "hangs.py": "import time; time.sleep(300)"})
    raised, hung = one_trial(tmp_path, "raises.py"), one_trial(tmp_path, "hangs.py", timeout=0.5)
    assert (raised.status, raised.reason, raised.exception.place) == ("error", "KeyError: 'key'", "raises.py:3")
    assert (hung.status, hung.reason) == ("timeout", "still running after 0.5 s")


def test_a_remedy_is_skipped_where_there_is_no_optimizer_for_it(tmp_path):
    trial = one_trial(write(tmp_path, {"train.py": WALK}), "train.py", variant="clip", remedies=True)
    assert (trial.status, "needs a torch.optim optimizer" in trial.reason) == ("skipped", True)


@pytest.mark.parametrize(("chooses", "device", "visible"), [(True, "cuda", "5"), (False, "cpu", "")])
def test_verify_leaves_the_gpus_to_the_command_and_a_plugins_cpu_trial_has_none(
    tmp_path, monkeypatch, chooses, device, visible
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5")
    code = "import os; exit('[%s] {device}' % os.environ['CUDA_VISIBLE_DEVICES'])"
    experiment = plan_command(TypedCommand([SCRIPT_PYTHON, "-c", code]), Request([]))
    experiment = replace(experiment, setup=replace(experiment.setup, is_verification=chooses))
    (finished,) = LocalBackend(1).run([(experiment, experiment.job(device=device))])
    assert finished.trial.reason.endswith(f"It said: [{visible}] {device}")


@pytest.mark.parametrize(("users", "given"), [("", "3"), ("7", "7")])
def test_the_hash_seed_is_the_users_or_else_the_trials(tmp_path, monkeypatch, users, given):
    monkeypatch.setenv("PYTHONHASHSEED", users)
    trial = one_trial(tmp_path, "-c", "import os; exit('hash ' + os.environ['PYTHONHASHSEED'])", seed=3)
    assert trial.reason.endswith(f"It said: hash {given}")
