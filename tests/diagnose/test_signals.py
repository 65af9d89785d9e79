"""Each signal reaches the script once, however it is sent, and no process outlives a killed `diagnose`."""

import os
import pty
import signal
import subprocess
import sys

import psutil
import pytest

from support import NANBENCH, TRAIN, is_running, strict_json, take_the_terminal, wait_for

pytestmark = pytest.mark.slow
COUNTS_SIGNALS = """
import os, signal, time
for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
    signal.signal(number, lambda number, _: open("heard", "a").write(f"{number} "))
open("ready", "w").close()
while not os.path.exists("heard"):
    time.sleep(0.01)
time.sleep(1)
"""


def start(folder, source, command=(sys.executable, "train.py"), **options):
    (folder / "train.py").write_text(source)
    options = {"stdin": subprocess.DEVNULL, "start_new_session": True, **options}
    run = subprocess.Popen([*NANBENCH, "diagnose", "--out", "out", "--", *command], cwd=folder, **options)
    wait_for((folder / "ready").exists)
    return run


def to_nanbench(run, number):
    run.send_signal(number)


def to_the_group(run, number):
    os.killpg(run.pid, number)


def to_each_process(run, number):
    """As Slurm does."""
    for process in [*psutil.Process(run.pid).children(recursive=True), run]:
        process.send_signal(number)


@pytest.mark.parametrize("send", [to_nanbench, to_the_group, to_each_process])
@pytest.mark.parametrize(
    "number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2], ids=lambda n: n.name
)
def test_a_signal_reaches_the_script_once_and_a_diagnosis_is_written(tmp_path, send, number):
    with start(tmp_path, COUNTS_SIGNALS) as run:
        send(run, number)
    is_ending = number in (signal.SIGINT, signal.SIGTERM)
    assert (run.returncode, (tmp_path / "heard").read_text()) == (130 if is_ending else 3, f"{number} ")
    assert strict_json(tmp_path / "out" / "diagnosis.json")["interrupted"] == is_ending


def test_ctrl_c_at_a_terminal_does_too(tmp_path):
    keyboard, terminal = pty.openpty()
    with start(tmp_path, COUNTS_SIGNALS, stdin=terminal, **take_the_terminal(terminal)) as run:
        os.write(keyboard, b"\x03")
    assert (run.returncode, (tmp_path / "heard").read_text()) == (130, f"{signal.SIGINT} ")


def test_a_signal_gets_past_a_shell_that_would_not_pass_it_on(tmp_path):
    with start(tmp_path, COUNTS_SIGNALS, ("sh", "-c", f"{sys.executable} train.py; true")) as run:
        run.terminate()
    assert (tmp_path / "heard").read_text() == f"{signal.SIGTERM} "


def test_a_slow_save_on_sigterm_is_not_cut_short(tmp_path):
    source = """
import signal, sys, time
def save(*_):
    with open("last.pt", "w") as file:
        time.sleep(6)
        file.write("whole")
    sys.exit()
signal.signal(signal.SIGTERM, save)
open("ready", "w").close()
time.sleep(60)
"""
    with start(tmp_path, source) as run:
        to_each_process(run, signal.SIGTERM)
    assert (tmp_path / "last.pt").read_text() == "whole"


def test_a_run_that_checkpoints_on_usr1_and_trains_on_is_healthy(tmp_path):
    with start(tmp_path, TRAIN + COUNTS_SIGNALS + "train(-1)") as run:
        to_each_process(run, signal.SIGUSR1)
    assert run.returncode == 0


def test_killing_nanbench_leaves_no_process_and_no_temporary_file(tmp_path):
    source = """
import signal, subprocess, time
signal.signal(signal.SIGTERM, lambda *_: open("saved over", "w").close())
subprocess.Popen(["sleep", "600"], start_new_session=True)
open("ready", "w").close()
time.sleep(600)
"""
    (tmp_path / "temporary").mkdir()
    with start(tmp_path, source, env={**os.environ, "TMPDIR": str(tmp_path / "temporary")}) as run:
        started = psutil.Process(run.pid).children(recursive=True)
        run.kill()
    wait_for(lambda: not any(map(is_running, started)), 30)
    assert (len(started), (tmp_path / "saved over").exists(), list((tmp_path / "temporary").iterdir())) == (
        3,
        False,
        [],
    )
