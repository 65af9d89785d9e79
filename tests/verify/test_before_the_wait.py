"""Mistakes that `verify` names in one line, and the runs that it spares its user."""

import os
import signal
import subprocess

import psutil
import pytest

from nanbench import load_results
from nanbench.process import folder
from support import NANBENCH, SCRIPT_PYTHON, is_running, wait_for
from verify_support import WALK, write

COMMAND = ("--", SCRIPT_PYTHON, "train.py")


@pytest.fixture
def verify(cli, tmp_path):
    write(tmp_path, {"train.py": WALK, "empty.diff": "", "clip.diff": ""})
    return lambda *options: cli("verify", *options)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--try", "--lr=1", *COMMAND], "--try needs NAME=ARGUMENTS"),
        (["--try", "slow", *COMMAND], "--try needs NAME=ARGUMENTS"),
        (["--try", "a b=--lr 1", *COMMAND], "must be named with letters"),
        (["--try", "a=--name 'x", *COMMAND], "no closing quotation"),
        (["--try", "Baseline=--lr 1", *COMMAND], "repeats a name"),
        (["--patch", "clip.diff", "--remedies", *COMMAND], "'clip' repeats a name"),
        (["--patch", "absent.diff", *COMMAND], "cannot read the patch absent.diff"),
        (["--patch", "empty.diff", *COMMAND], "is empty"),
        (["--patch", "train.py", *COMMAND], "train.py is not a patch"),
        (["--score", "score (", *COMMAND], "unterminated subpattern"),
        (["--score", r"score \S+", *COMMAND], "needs a group around the number"),
        (["--allow-write", "", *COMMAND], "--allow-write was given an empty path"),
        (["--budget", "0", *COMMAND], "--budget"),
        (["--trial", "fix:0", *COMMAND], "unknown variant 'fix'"),
        (["--out", ".", *COMMAND], "cannot be the working folder"),
        (["--try", "a=--lr 1", "--", "sh", "-c", "python train.py"], "would not reach a script inside sh -c"),
        (["--", "train.py"], "Put the interpreter first"),
        (["--", "LR=1", "python", "train.py"], "begin with: env LR=1"),
    ],
)
def test_bad_input_is_refused_before_anything_is_started(verify, tmp_path, options, cause):
    code, output, errors = verify(*options)
    assert (code, output, len(errors.splitlines()), cause in errors) == (2, "", 1, True), errors
    assert not (tmp_path / "reports").exists()


def test_an_uncontained_runs_folder_past_the_limit_is_refused_and_the_large_part_is_named(verify, tmp_path):
    write(tmp_path, {"runs/old.pt": ""})
    os.truncate(tmp_path / "runs" / "old.pt", folder.MOST_BYTES + 1)
    code, _, errors = verify("--uncontained", *COMMAND)
    assert (code, "500 MB" in errors, "much of that is runs" in errors) == (2, True, True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--try", "typo=--flor 1", *COMMAND], "): The script exited with code 2. It said: train.py: error: unrec"),
        (["--score", r"reward (\S+)", *COMMAND], r"--score 'reward (\S+)' matched no number"),
        (["--", SCRIPT_PYTHON, "-c", "import absent"], "No module named 'absent'"),
        (["--", SCRIPT_PYTHON, "-c", "print('usage: train')"], "No torch backward() or optimizer step was seen"),
        (["--score", r"(\d+,\d+)", "--", "sh", "-c", "echo 0,25; sleep 9"], "'0,25', which is not a"),
    ],
)
def test_a_mistake_that_takes_a_start_to_show_ends_it_before_any_trial(verify, tmp_path, options, cause):
    code, _, errors = verify(*options)
    assert (code, cause in errors.splitlines()[-1], "Traceback" in errors) == (2, True, False), errors
    assert not (tmp_path / "reports").exists()


@pytest.mark.slow
def test_a_baseline_that_does_not_fail_exits_with_3_and_no_variant_is_finished(verify):
    options = ("--remedies", "--seeds", 3, "--search", 4, "--out", "out", *COMMAND, "--floor", "0.1")
    code, output, _ = verify(*options)
    assert (code, "the baseline failed on 0 of 4 seeds in 60 updates" in output) == (3, True)
    assert [trial.variant for trial in load_results("out").trials] == ["baseline"] * 4
    assert verify(*options)[2].startswith("Trials to run: 0")


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_ending_verify_leaves_no_process_and_no_copy(tmp_path, number):
    script = (
        f"import os, time; os.fork() and os.wait(); os.setsid(); open('{tmp_path}/pid', 'w').write(str(os.getpid()))"
    )
    project = write(tmp_path / "project", {"train.py": f"{script}; time.sleep(300)"})
    (temporary := tmp_path / "tmp").mkdir()
    environment = {**os.environ, "TMPDIR": str(temporary)}
    command = [*NANBENCH, "verify", "--allow-write", tmp_path / "pid", *COMMAND]
    with subprocess.Popen(command, cwd=project, env=environment) as process:
        daemon = psutil.Process(int(wait_for(lambda: "".join(file.read_text() for file in tmp_path.glob("pid")))))
        process.send_signal(number)
    wait_for(lambda: not (is_running(daemon) or list(temporary.iterdir())), 20)
    assert process.returncode == (130 if number == signal.SIGINT else -number)
