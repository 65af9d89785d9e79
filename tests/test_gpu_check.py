"""`make gpu-check` in its CPU form, from a checkout, in an environment where nanbench is not installed."""

import os
import subprocess
import sysconfig

import psutil
import pytest

from nanbench import load_results
from nanbench.bench.environment import gpu_ids
from support import ROOT, empty_environment

pytestmark = pytest.mark.slow


@pytest.fixture
def check(tmp_path):
    python, site = empty_environment(tmp_path / "bare")
    # The libraries are on its path, but not the .pth files among them, one of which installs nanbench.
    (site / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHONPATH", "PYTEST"))}
    assert subprocess.run([python, "-c", "import nanbench"], env=inherited, capture_output=True).returncode

    def run(*arguments, tests="tests/probe/test_on_a_gpu.py"):
        command = [python, "-m", "benchmarks.gpu_check", *arguments, "--out", tmp_path / "out"]
        variables = {**inherited, "PYTEST_ADDOPTS": tests}
        return subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True, check=False)

    return run


@pytest.mark.exhaustive
def test_every_part_passes_and_the_results_merge_into_the_reference(check, cli, tmp_path):
    done = check("--device", "cpu", "--scenario", "lstm_seq_len", "--seeds", "1", "--seconds", "1500")
    summary = (tmp_path / "out" / "summary.txt").read_text()
    assert (done.returncode, summary.count(": passed after"), summary in done.stdout) == (0, 5, True), done
    assert summary.count("right origin") == 4
    merged, _, errors = cli("report", ROOT / "reports" / "reference", tmp_path / "out", "--out", "merged")
    if "scenario source changed" in errors:  # it has been edited since the reference was made
        assert "The reference has to be made anew" in summary
    else:
        assert (merged, "To add it to the reference" in summary) == (0, True), errors
    assert {trial.variant: trial.status for trial in load_results(tmp_path / "out").trials} == {
        "baseline": "failed",
        "eps_inside_sqrt": "survived",
    }
    again = check("tests", "--device", "cpu", tests="tests/test_layers.py")  # it has none to run
    assert (again.returncode, "tests: failed" in again.stdout, again.stdout.count(": passed after")) == (1, True, 4)


def test_the_contained_trial_passes(check):
    done = check("contained", "--device", "cpu")
    assert (done.returncode, "outside its copy was refused" in done.stdout) == (0, True), done


def test_a_part_that_runs_out_of_time_is_stopped_and_not_passed(check, tmp_path):
    done = check("scenarios", "--device", "cpu", "--scenario", "sac_torchscript", "--seconds", "4")
    assert (done.returncode, "scenarios: ran out of time" in done.stdout) == (3, True), done
    commands = (" ".join(process.info["cmdline"] or ()) for process in psutil.process_iter(["cmdline"]))
    assert [command for command in commands if str(tmp_path / "bare") in command] == []


def test_with_no_gpu_or_an_unknown_scenario_it_says_so_at_once(check, tmp_path):
    unknown = check("--device", "cpu", "--scenario", "lstm")
    assert (unknown.returncode, "lstm_seq_len" in unknown.stderr) == (2, True)
    if not gpu_ids():
        done = check()
        assert (done.returncode, "no CUDA device is visible" in done.stderr) == (2, True)
    assert not (tmp_path / "out").exists()
