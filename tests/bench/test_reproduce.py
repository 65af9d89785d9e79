"""`nanbench reproduce`, end to end, on a toy scenario."""

import os
import shutil
import signal
import subprocess
import sys

import psutil
import pytest

from nanbench import load_results
from support import NANBENCH, PLUGINS, ROOT, is_running, nanbench, saved, strict_json, wait_for

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("reproduce")]
TOY = ("reproduce", "toy", "--scenario-path", PLUGINS, "--device", "cpu")
ALL_VARIANTS = ("--profile", "full", "--seeds", 4, "--timeout", 8, "--jobs", 4)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    root = tmp_path_factory.mktemp("run")
    for name in ("home", "tmp", "cwd"):
        (root / name).mkdir()
    done = nanbench(
        *TOY, *ALL_VARIANTS, cwd=root / "cwd", env={"HOME": str(root / "home"), "TMPDIR": str(root / "tmp")}, cold=True
    )
    assert done.returncode == 0, done.stderr
    (folder,) = (root / "cwd" / "reports").iterdir()
    return root, folder, done


def of(run, variant):
    return [trial for trial in load_results(run[1]).trials if trial.variant == variant]


def test_it_prints_a_summary_and_ends_with_the_reports_path(run):
    _, folder, done = run
    assert "Bound it (tanh)" in done.stdout
    assert "CUDA was not run" in done.stdout
    assert done.stdout.splitlines()[-1] == f"Report: {folder / 'index.html'}"


@pytest.mark.parametrize(
    ("variant", "status", "reason"),
    [
        ("baseline", "failed", None),
        ("tanh", "survived", None),
        ("guard", "contained", None),
        ("error", "error", "KeyError"),
        ("segfault", "error", "SIGSEGV"),
        ("quit", "error", "after 5 of 60 updates"),
        ("hang", "timeout", "8 s"),
        ("skip", "skipped", "not on this machine"),
    ],
)
def test_each_ending_has_its_status(run, variant, status, reason):
    trials = of(run, variant)
    assert [trial.status for trial in trials] == [status] * 4
    assert all(reason in trial.reason if reason else trial.reason is None for trial in trials)


def test_verdicts_and_claims_come_from_the_trials(run):
    stored = strict_json(run[1] / "results.json")
    verdicts = {verdict["variant"]: verdict["verdict"] for verdict in stored["verdicts"]}
    expected = {"tanh": "cures", "slow": "delays", "guard": "masks", "hang": "inconclusive"}
    assert {name: verdicts[name] for name in expected} == expected
    assert [claim["result"] for claim in stored["scenarios"][0]["findings"]["cpu"]["claims"]] == [
        "refuted",
        "confirmed",
    ]


def test_the_origin_is_traced_near_the_failure(run):
    source = (PLUGINS / "toy" / "__init__.py").read_text().splitlines()
    for trial in of(run, "baseline"):
        assert (trial.origin.op, trial.origin.phase, trial.origin.file) == ("exp", "forward", "toy/__init__.py")
        assert source[trial.origin.line - 1].endswith("# origin")
        assert float(trial.origin.inputs[0].value) > 88.7
        assert 1 < trial.failed_at - 3 <= trial.replay.traced_from <= trial.failed_at


def test_detectors_are_in_the_order_that_they_fired(run):
    for trial in of(run, "baseline"):
        fired = [name for name, update in trial.detections.items() if update is not None]
        assert fired == ["hazard", "headroom", "loss", "detect_anomaly", "gradients", "weights", "optimizer_state"]
        assert trial.detections["hazard"] < trial.detections["gradients"] == trial.failed_at
        assert trial.time_to_nan.env_steps == 10 * (trial.failed_at - 1)
        assert trial.updates == trial.failed_at + 3


def test_leaked_state_reaches_no_other_trial(run):
    assert {trial.facts["dtype"] for trial in load_results(run[1]).trials if trial.facts} == {"torch.float32"}


def test_nothing_is_written_outside_the_output_folder(run):
    root, folder, _ = run
    written = {folder / name for name in ("index.html", "results.json", "tracebacks.txt")}  # one variant raises
    assert {path for path in root.rglob("*") if path.is_file()} == written
    assert not any((root / "tmp").iterdir())


def test_resuming_repeats_only_unusable_trials(run, tmp_path):
    folder = shutil.copytree(run[1], tmp_path / "copy")
    before = load_results(folder)
    done = nanbench(*TOY, "--variants", "Tanh,ERROR", "--seeds", 5, "--out", folder)
    assert "Trials to run: 7, reusing 8" in done.stderr
    after = load_results(folder).trials
    assert len(after) == len(before.trials) + 3
    assert all(trial in after for trial in before.trials if trial.usable)


def test_other_results_are_never_overwritten(run, cli, tmp_path):
    folder = shutil.copytree(run[1], tmp_path / "copy")
    stored = (folder / "results.json").read_bytes()
    edited = shutil.copytree(PLUGINS, tmp_path / "plugins")
    with (edited / "toy" / "__init__.py").open("a") as source:
        source.write("# an edit\n")
    for arguments, cause in [
        ((*TOY, "--set", "lr=1"), "lr 3.0 -> 1.0"),
        (("reproduce", "toy", "--scenario-path", edited), "scenario source changed"),
        (("reproduce", "ppo_logstd"), "holds results of toy"),
    ]:
        code, _, errors = cli(*arguments, "--out", folder)
        assert (code, cause in errors) == (2, True)
    assert (folder / "results.json").read_bytes() == stored
    (folder / "results.json").write_bytes(stored.replace(b'"numpy":"', b'"numpy":"0.'))
    assert "numpy 0." in cli(*TOY, "--out", folder)[2]


@pytest.mark.parametrize(("setting", "code"), [("bounded=yes", 1), ("quirk=error", 3)])
def test_exit_code_when_the_failure_is_not_reproduced(tmp_path, setting, code):
    done = nanbench(*TOY, "--variants", "baseline", "--seeds", 2, "--set", setting, "--out", tmp_path)
    assert done.returncode == code
    assert ("was not reproduced" if code == 1 else "No baseline trial was usable") in (
        tmp_path / "index.html"
    ).read_text()


def test_a_replay_that_diverges_names_no_origin(tmp_path):
    nanbench(*TOY, "--variants", "baseline", "--seeds", 1, "--set", "quirk=unseeded", "--out", tmp_path)
    (trial,) = load_results(tmp_path).trials
    assert (trial.status, trial.origin, trial.replay.outcome) == ("failed", None, "diverged")
    assert "The replay diverged" in (tmp_path / "index.html").read_text()


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_stopping_keeps_finished_trials_and_leaves_no_process(tmp_path, stop):
    command = [*NANBENCH, *map(str, (*TOY, "--variants", "hang", "--seeds", 2, "--jobs", 2, "--out", tmp_path / "out"))]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, process_group=0, env={**os.environ, "TMPDIR": str(tmp_path)}
    ) as run:
        wait_for(lambda: len(list((tmp_path / "out").glob("trials/*.json"))) == 2)
        # The server, two hanging trials, and the process that each of those started.
        family = wait_for(
            lambda: found if len(found := psutil.Process(run.pid).children(recursive=True)) == 5 else None
        )
        os.killpg(run.pid, stop)
        errors = run.stderr.read().decode()
    wait_for(lambda: not any(map(is_running, family)), seconds=20)
    assert [trial.status for trial in load_results(tmp_path / "out").trials] == ["failed", "failed"]
    assert not list(tmp_path.glob("nb-*"))
    if stop == signal.SIGINT:
        assert (run.returncode, "Traceback" in errors, "resumes" in errors) == (130, False, True)


def test_nightly_compares_with_a_reference(run, tmp_path):
    nightly = ("nightly", "toy", "--scenario-path", PLUGINS, "--cpu-only", "--profile", "quick", "--reference", run[1])
    same = nanbench(*nightly, "--first-seed", 100, "--out", tmp_path / "same")
    assert same.returncode == 0, same.stdout
    assert "all as expected" in (tmp_path / "same" / "summary.md").read_text()
    changed = nanbench(*nightly, "--set", "bounded=true", "--out", tmp_path / "changed")
    assert changed.returncode == 1
    for name in ("index.html", "junit.xml", "summary.md"):
        text = (tmp_path / "changed" / name).read_text()
        assert "the baseline stopped failing" in text
        assert "bounded false" in text
        assert "Fresh seeds confirm it: 0 of 20 failed" in text.replace("\\", "")
    fresh = load_results(tmp_path / "changed" / "fresh-seeds" / "toy-cpu")
    assert (min(trial.seed for trial in fresh.trials), fresh.scenarios[0].config["bounded"]) == (5, "true")
    assert not (tmp_path / "same" / "fresh-seeds").exists()
    assert load_results(run[1]).started < load_results(tmp_path / "same").started

    # The night's trials are reused, so it can be made an unlucky one.
    night = load_results(tmp_path / "same")
    lucky = [each.model_copy(update={"status": "survived", "time_to_nan": None}) for each in night.trials]
    saved(tmp_path / "same", night.with_trials(lucky))
    unlucky = nanbench(*nightly, "--first-seed", 100, "--out", tmp_path / "same")
    assert (unlucky.returncode, "Fresh seeds do not confirm it: 20 of 20 failed" in unlucky.stdout) == (0, True)
    assert 'failures="0"' in (tmp_path / "same" / "junit.xml").read_text().splitlines()[1]


def test_an_edit_to_the_probe_or_an_adapter_starts_afresh_and_one_to_the_advice_does_not(tmp_path):
    copy = shutil.copytree(ROOT / "harness" / "nanbench", tmp_path / "nanbench")
    code = "from nanbench.bench.plan import *; print(default_folder(r := Request(['ppo_logstd']), plan(r)[0]))"

    def folder_after_editing(file):
        with (copy / file).open("a") as source:
            source.write("# an edit\n")
        return subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, check=True).stdout

    files = ("report/page.py", "analysis/causes/local_advice.py", "probe/detectors/loss.py", "adapters/rllib.py")
    first, *later = map(folder_after_editing, files)
    assert (later[0] == first, len(set(later))) == (True, 3)
