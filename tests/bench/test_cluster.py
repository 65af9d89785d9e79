import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import pytest

from nanbench import InputError, load_results
from nanbench.bench import packing
from nanbench.bench.cluster import RayBackend, run_task_on_worker
from nanbench.bench.launcher import Launcher
from nanbench.bench.plan import Request, plan
from nanbench.plugin.registry import Source
from nanbench.verify.main import plan_command
from nanbench.verify.request import TypedCommand
from support import PLUGINS, nanbench
from verify_support import WALK, write

pytestmark = pytest.mark.slow
RUN = ("reproduce", "toy", "--device", "cpu", "--seeds", "4", "--set", "pause=0.7")


def timeless(folder):
    dropped = {"seconds": True, "machine": True, "time_to_nan": {"seconds"}, "origin": {"clock"}}
    return [trial.model_dump(exclude=dropped) for trial in load_results(folder).trials]


@pytest.mark.exhaustive
def test_a_cluster_that_loses_a_node_gives_the_records_of_a_local_run(tmp_path):
    plugins = shutil.copytree(PLUGINS, tmp_path / "plugins")
    assert nanbench(*RUN, "--scenario-path", plugins, "--jobs", 4, "--out", tmp_path / "local").returncode == 0
    # Short, because Ray keeps Unix sockets in it.
    with tempfile.TemporaryDirectory(prefix="r", ignore_cleanup_errors=True) as home:
        # With this file and these variables, Ray contacts nothing but loopback.
        (Path(home) / "ray_bootstrap_config.yaml").write_text("{}")
        private = {"HOME": home, "RAY_TMPDIR": home, "TMPDIR": home, "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        done = subprocess.run(
            [sys.executable, Path(__file__).with_name("two_nodes.py"), plugins, tmp_path / "ray", *RUN],
            env={**os.environ, **private},
            capture_output=True,
            text=True,
            timeout=400,
        )
    assert done.returncode == 0, done.stderr
    assert "killed a node under 1 running trial" in done.stdout
    assert done.stderr.count("] toy ") == 12
    assert timeless(tmp_path / "ray") == timeless(tmp_path / "local")


def test_an_entry_points_whole_package_is_shipped(tmp_path):
    package = tmp_path / "lab"
    shutil.copytree(PLUGINS / "toy", package / "toy")
    (package / "__init__.py").write_text("from lab import shared")
    (package / "shared.py").touch()
    packed = packing.PackedPlugin.of(Source("toy", "entry point", "lab.toy", package / "toy"))
    shutil.rmtree(package)
    (experiment,), _ = plan(Request(["toy"], scenario_paths=[PLUGINS]))
    with Launcher(packed) as launcher:
        assert launcher.run(experiment.job("tanh")).updates == 60


def test_an_oversized_plugin_is_refused(monkeypatch):
    monkeypatch.setattr(packing, "LARGEST", 100)
    with pytest.raises(InputError, match="larger than"):
        packing.PackedPlugin.of(Source("toy", "path", "nanbench_scenarios.toy", PLUGINS / "toy"))


def test_a_worker_with_other_libraries_does_not_run_the_trial():
    (experiment,), _ = plan(Request(["ppo_logstd"]))
    planned = experiment.record.model_copy(update={"libraries": {**experiment.record.libraries, "torch": "1.0"}})
    trial = run_task_on_worker(planned, experiment.job(), None).trial
    assert trial.status == "error"
    assert trial.reason.endswith("not 1.0")


def test_a_worker_runs_a_command_with_no_plugin_code(tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path, {"train.py": WALK}))
    experiment = plan_command(TypedCommand([sys.executable, "train.py"]), Request([]))
    assert run_task_on_worker(experiment.record, experiment.job(), None).trial.root_cause.file == "train.py"


def test_a_trial_that_ray_kills_for_memory_is_tried_four_times_and_recorded_once():
    """With a stand-in for the cluster. Ray repeats such a task for ever unless its `max_retries` is 0."""
    from ray import exceptions

    ray = mock.MagicMock(exceptions=exceptions)
    ray.wait.side_effect = lambda running, timeout: (running, [])
    ray.get.side_effect = exceptions.OutOfMemoryError("The node ran low on memory")
    (experiment,), _ = plan(Request(["ppo_logstd"]))
    (finished,) = RayBackend(ray, "here", None, 1).run([(experiment, experiment.job())])
    assert (finished.trial.status, "low on memory" in finished.trial.reason) == ("error", True)
    assert (ray.remote.call_args.kwargs["max_retries"], ray.get.call_count) == (0, 4)
