"""Machines that allow less than the one that the tests run on, or have less time to spare."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from nanbench import load_results
from process_support import UNPRIVILEGED, WITHOUT_LANDLOCK, WITHOUT_NAMESPACES, mock_server
from support import NANBENCH, ROOT, SCRIPT_PYTHON, results, saved, trials
from verify_support import WALK, write

pytestmark = pytest.mark.slow
EFFECTS = """
import contextlib, os, socket
open("in_the_copy", "w")
with contextlib.suppress(PermissionError):
    os.remove(os.environ["CHECKPOINT"])
with contextlib.suppress(PermissionError):
    socket.create_connection(("127.0.0.1", int(os.environ["PORT"]))).sendall(b"move")
"""


@pytest.fixture
def open_folder():
    """A folder that anyone can write to, unlike pytest's own."""
    with tempfile.TemporaryDirectory() as name:
        folder = write(Path(name), {"work/train.py": EFFECTS + WALK, "best.pt": "good"})
        for path in (folder, folder / "work"):
            path.chmod(0o777)
        yield folder


def verify(folder, machine, *options):
    """Returns how it ended, and whether the script removed a file and reached a server."""
    command = [*machine, *NANBENCH, "verify", "--trial", "baseline:0", "--out", "out", *options]
    with mock_server() as ((_, port), received):
        variables = {**os.environ, "HOME": str(folder), "CHECKPOINT": str(folder / "best.pt"), "PORT": str(port)}
        done = subprocess.run(
            [*command, "--", SCRIPT_PYTHON, "train.py"],
            cwd=folder / "work",
            env=variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
    assert not (folder / "work" / "in_the_copy").exists()
    return done, not (folder / "best.pt").exists(), bool(received)


def test_an_unprivileged_user_with_no_user_namespaces_is_contained(open_folder):
    machine = [*UNPRIVILEGED, *WITHOUT_NAMESPACES]
    assert subprocess.run([*machine, "unshare", "--user", "true"], capture_output=True).returncode
    done, *effects = verify(open_folder, machine)
    assert (done.returncode, effects) == (0, [False, False]), done.stderr
    assert f"add --allow-write {open_folder} --allow-network\n" in done.stderr
    assert (open_folder / "work" / "out").stat().st_uid
    assert [trial.status for trial in load_results(open_folder / "work" / "out").trials] == ["failed"]


def test_without_landlock_nothing_starts_unless_it_is_asked_for(open_folder):
    done, *effects = verify(open_folder, WITHOUT_LANDLOCK)
    assert (done.returncode, effects, done.stderr.count("\n")) == (2, [False, False], 1)
    assert "no Landlock" in done.stderr and done.stderr.endswith("add --uncontained\n")
    write(open_folder, {"work/train.py": EFFECTS.replace("PermissionError", "OSError") + WALK})
    done, *effects = verify(open_folder, WITHOUT_LANDLOCK, "--uncontained")
    assert (done.returncode, effects) == (0, [True, True]), done.stderr


def test_a_searchs_time_limit_does_not_count_the_wait_for_a_core():
    code = """
import os, time
from nanbench.probe.redo.attempt import OutOfTime, time_limit
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
parent = os.getpid()
for _ in range(4):
    if not os.fork():
        while os.getppid() == parent: pass
        os._exit(0)
began = time.thread_time()
try:
    with time_limit(0.3):
        while True: pass
except OutOfTime:
    print(time.thread_time() - began)
"""
    # By the wall clock, it would have had a fifth of its time.
    assert float(subprocess.check_output([sys.executable, "-c", code])) > 0.15


# Libraries are imported first, so that only nanbench takes the machine for Windows.
AS_ON_WINDOWS = """
import sys, os, signal, subprocess, torch, torch._dynamo, psutil, filelock, click, rich.console, matplotlib.figure
for name in ("fcntl", "termios", "resource", "pty", "pwd", "grp"):
    sys.modules[name] = None
for name in ("SIGHUP", "SIGKILL", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGALRM"):
    delattr(signal, name)
for name in ("fork", "killpg", "getuid", "O_PATH", "sched_getaffinity"):
    delattr(os, name)
import nanbench, nanbench.cli.main, nanbench.errors, types
nanbench.cli.main.sys = nanbench.errors.sys = types.SimpleNamespace(**{**vars(sys), "platform": "win32"})
torch.save({"weight": torch.ones(1)}, "good.pt")
for line in sys.stdin:
    sys.argv[1:] = line.split()
    try:
        nanbench.cli.main.main()
    except SystemExit as end:
        print("exit", end.code)
try:
    with nanbench.watch():
        weight = torch.zeros(1, requires_grad=True)
        weight.sqrt().backward()
        torch.optim.SGD([weight], lr=1).step()
except nanbench.NonFiniteError:
    print("exit watched")
"""


def test_on_windows_what_cannot_work_says_so_and_the_rest_works(tmp_path):
    saved(tmp_path / "run", results(trials("baseline", [1, 2, 3])))
    shutil.copy(next((ROOT / "tests").rglob("*diagnosis*.json")), tmp_path / "diagnosis.json")
    working = ["--help", "list", "report run", "report diagnosis.json", "compare run run", "inspect good.pt"]
    refused = ["diagnose -- python t.py", "verify -- python t.py", "reproduce all", "nightly", "check ppo_logstd"]
    lines = "\n".join([*working, *refused])
    done = subprocess.run(
        [sys.executable, "-c", AS_ON_WINDOWS], input=lines, cwd=tmp_path, capture_output=True, text=True
    )
    codes = [line.split()[1] for line in done.stdout.splitlines() if line.startswith("exit ")]
    assert codes == [*"0" * len(working), *"2" * len(refused), "watched"], done.stderr
    assert done.stderr.count("needs Linux, though") == len(refused)
