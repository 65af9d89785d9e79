"""What a contained run can and cannot do to files, devices and other processes."""

import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest

from nanbench.process import stand_ins
from nanbench.process.permissions import last_refusal
from process_support import contained
from verify_support import contents, write

PRELUDE = "import ctypes, mmap, os, shutil, sqlite3, subprocess; O = os.environ['OUTSIDE']; F = O + '/best.pt'\n"
CHANGES = [
    "open(F, 'w')",
    "open(F, 'a').write('x')",
    "mmap.mmap(os.open(F, os.O_RDWR), 0)[0] = 0",
    "os.truncate(F, 0)",
    "os.remove(F)",
    "os.remove('best.pt', dir_fd=os.open(O, os.O_RDONLY))",
    "os.rename(F, O + '/old.pt')",
    "os.replace('train.py', F)",
    "shutil.rmtree(O)",
    "os.mkdir(O + '/new')",
    "open(O + '/draft', 'w'); os.replace(O + '/draft', F)",
    "os.makedirs(f'{O}/run_{os.getpid()}/logs')",
    "shutil.rmtree('../outside'); os.makedirs('../outside')",
    "os.symlink(F, O + '/latest')",
    "os.chmod(F, 0)",
    "os.fchmod(os.open(F, os.O_RDONLY), 0)",
    "os.utime(F, (1, 1))",
    "open('linked/best.pt', 'w')",
    "open('../outside/best.pt', 'w')",
    "sqlite3.connect(O + '/runs.db').execute('create table log (step)')",
    "assert ctypes.CDLL(None).fopen(F.encode(), b'w')",
    "subprocess.run('echo x > $OUTSIDE/best.pt', shell=True, check=True)",
]


@pytest.fixture
def project(tmp_path, monkeypatch):
    write(tmp_path, {"project/train.py": "", "outside/best.pt": "good", "home/.cache/old": "old", "home/a.txt": "a"})
    (tmp_path / "project" / "linked").symlink_to(tmp_path / "outside")
    monkeypatch.setenv("OUTSIDE", str(tmp_path / "outside"))
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    return tmp_path / "project"


def state(folder):
    return contents(folder), {path: (path.lstat().st_mode, path.lstat().st_mtime_ns) for path in folder.rglob("*")}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_outside_is_refused_until_the_option_that_is_named_is_given(project, tmp_path, change):
    before = state(tmp_path)
    refused = contained(project, PRELUDE + change)
    assert (refused.run.exit_code, state(tmp_path)) == (1, before), refused.output
    allowed = Path(last_refusal(refused.run.refusals, refused.output).partition("--allow-write ")[2])
    assert allowed.is_relative_to(tmp_path / "outside")
    done = contained(project, PRELUDE + change, writable=(allowed,))
    assert (done.run.exit_code, state(tmp_path) != before) == (0, True), done.output


def test_in_a_second_run_a_change_seems_to_work_and_none_does(project, tmp_path):
    before = state(tmp_path)
    changes = [change for change in CHANGES if "sqlite3" not in change]  # it checks which file it has been given
    done = contained(project, PRELUDE + "\n".join(changes), pretend=True)
    assert (done.run.exit_code, state(tmp_path)) == (0, before), done.output


@pytest.mark.parametrize("pretend", [False, True])
def test_an_empty_path_and_a_dot_mean_what_they_always_do(project, pretend):
    """NVIDIA's driver does not start unless it is told that "" is missing."""
    code = """
for call in (os.unlink, os.rmdir, os.mkdir, lambda path: open(path, "w"), lambda path: os.symlink("a", path)):
    try:
        call("")
    except OSError as error:
        print(type(error).__name__)
os.utime(".", (1, 1), follow_symlinks=False)
print(os.stat(".").st_mtime)
"""
    done = contained(project, PRELUDE + code, pretend=pretend)
    assert (done.output.split(), list(done.run.refusals)) == (["FileNotFoundError"] * 5 + ["1.0"], [])


def test_a_hard_link_is_no_way_round(project, tmp_path):
    done = contained(project, PRELUDE + "os.link(F, 'mine'); open('mine', 'w')")
    assert (done.run.exit_code, (tmp_path / "outside" / "best.pt").read_text()) == (1, "good")


def test_its_copy_its_home_its_caches_and_its_temporary_folder_are_its_own(project, tmp_path):
    code = """
import os, pathlib, tempfile
from multiprocessing import Lock, shared_memory
home, cache = pathlib.Path.home(), pathlib.Path(os.environ["TRITON_CACHE_DIR"])
files = [home / ".cache/old", home / ".new", cache / "kernel", pathlib.Path("train.py"), pathlib.Path("../beside")]
for file in [*files, pathlib.Path(tempfile.mkdtemp(), "new")]:
    with file.open("a") as opened:
        opened.write("+")
os.makedirs("runs/1"); os.rename("runs", home / "moved"); open(os.devnull, "w"); open("/dev/stderr", "a"); Lock()
open("/proc/self/comm", "w").write("as CUDA does")
print(*(file.read_text() for file in files), (home / "a.txt").read_text())
"""
    before = state(write(tmp_path, {"kernels/kernel": "compiled"}))
    done = contained(project, code, variables={"TRITON_CACHE_DIR": tmp_path / "kernels"})
    assert (done.output, done.run.refusals, state(tmp_path)) == ("old+ + compiled+ + + a\n", [], before)


def test_it_can_clear_its_own_view_of_a_cache_or_a_temporary_folder(project, tmp_path):
    code = """
import os, shutil, tempfile
for folder in (tempfile.gettempdir() + "/logs", os.path.expanduser("~/.cache/ours/v1")):
    shutil.rmtree(folder)
    os.makedirs(folder)
    print(os.listdir(folder))
"""
    before = state(write(tmp_path, {"tmp/logs/old": "", "home/.cache/ours/v1/old": ""}))
    done = contained(project, code, variables={"TMPDIR": tmp_path / "tmp"})
    assert (done.output, state(tmp_path)) == ("[]\n[]\n", before)


def test_it_may_use_only_the_shared_memory_that_it_made_and_leaves_none(project):
    theirs, ours = (Path(f"/dev/shm/{name}-{os.getpid()}") for name in ("theirs", "ours"))
    theirs.write_text("robot")
    try:
        done = contained(project, f"open('{ours}', 'w'); open('{ours}', 'r+'); print('made'); open('{theirs}', 'w')")
        assert (done.output[:4], done.run.exit_code, theirs.read_text(), ours.exists()) == ("made", 1, "robot", False)
    finally:
        theirs.unlink()


@pytest.mark.parametrize("mode", ["rb", "wb"])
def test_a_serial_device_cannot_even_be_opened(project, mode):
    ends = pty.openpty()
    device = os.ttyname(ends[1])
    code = f"open('{device}', '{mode}')"
    refused, allowed = contained(project, code), contained(project, code, writable=(Path(device),))
    list(map(os.close, ends))
    assert (refused.run.exit_code, refused.options, allowed.run.exit_code) == (1, {f"--allow-write {device}"}, 0)


def test_large_files_are_read_in_place_and_can_be_replaced_or_removed_in_the_copy_alone(project):
    sizes = {"old.pt": 50 * 2**30, "last.pt": 50 * 2**30, "best.pt": 50 * 2**30, "buffer": 20 * 2**20}
    for name, size in sizes.items():
        os.truncate(write(project, {f"runs/{name}": "good"}) / "runs" / name, size)
    code = """
import os
os.chdir("runs")
os.remove("old.pt"); os.rename("last.pt", "previous.pt"); open("best.pt", "w").write("bad")
with open("buffer", "r+") as file:
    file.write("f")
print(*(open(name).read(4) for name in sorted(os.listdir())), os.path.getsize("previous.pt"))
open("previous.pt", "r+")
"""
    done = contained(project, code)
    assert done.output.startswith(f"bad food good {50 * 2**30}\n")
    assert sizes["last.pt"] > stand_ins.LARGEST_COPY and done.options == {f"--allow-write {project}/runs/last.pt"}
    for name, size in sizes.items():
        with (project / "runs" / name).open() as file:
            assert (file.read(4), os.fstat(file.fileno()).st_size) == ("good", size)


def test_it_can_signal_only_its_own_processes_and_leaves_none_running(project):
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as other:
        daemon = "env -i setsid sleep 300 > /dev/null 2>&1 & echo $!"
        done = contained(
            project,
            "sh",
            "-c",
            f"{daemon}; sleep 9 & kill $! && echo killed; wait $!; kill {other.pid}; {sys.executable} -c ''",
        )
        assert other.poll() is None
        other.communicate(b"\n")
    pid, said, *_ = done.output.split()
    assert (Path("/proc", pid).exists(), said, done.options) == (False, "killed", {"--uncontained"})


def test_its_orphans_are_reaped_while_an_earlier_child_keeps_its_exit_code(project):
    with subprocess.Popen(["sh", "-c", "exit 3"]) as earlier:
        os.waitid(os.P_PID, earlier.pid, os.WEXITED | os.WNOWAIT)
        done = contained(project, "sh", "-c", "true & echo $!; exec sleep 0.2")
        assert (Path("/proc", done.output.strip()).exists(), earlier.wait()) == (False, 3)


def test_a_run_that_only_tries_again_what_it_is_refused_is_stopped(project, monkeypatch):
    monkeypatch.setenv("NANBENCH_WAITS", "standstill=0.5")
    done = contained(
        project, PRELUDE + "import time\nwhile not ctypes.CDLL(None).fopen(F.encode(), b'w'): time.sleep(.1)"
    )
    assert (done.run.is_stuck, done.run.exit_code) == (True, None)


@pytest.mark.parametrize("pretend", [False, True])
def test_it_takes_nothing_from_another_programs_named_pipe_unless_that_is_allowed(tmp_path, pretend):
    project, pipe = write(tmp_path / "project", {"train.py": ""}), tmp_path / "samples"
    os.mkfifo(pipe)
    code = f"import os; print(os.read(os.open({str(pipe)!r}, os.O_RDONLY), 2))"
    with pipe.open("r+b", buffering=0) as feeder:
        feeder.write(b"abcd")
        assert contained(project, code, pretend=pretend).options == {f"--allow-write {pipe}"}
        assert "b'ab'" in contained(project, code, pretend=pretend, writable=(pipe,)).output


def test_it_reads_its_own_pipes(tmp_path):
    line = "mkfifo own; echo one > own & cat own <(echo two); echo three | cat /dev/stdin"
    assert contained(write(tmp_path, {"train.py": ""}), "bash", "-c", line).output.split() == ["one", "two", "three"]


@pytest.mark.parametrize("network", [False, True])
def test_only_a_run_that_may_download_writes_to_the_hub_cache(tmp_path, network):
    hub = write(tmp_path / "cache" / "hub", {"model": "weights"})
    code = "import os; open(os.environ['HF_HOME'] + '/hub/model', 'w').write('other')"
    project = write(tmp_path / "project", {"train.py": ""})
    done = contained(project, code, variables={"HF_HOME": hub.parent, "HF_HUB_CACHE": ""}, network=network)
    assert (done.run.exit_code, (hub / "model").read_text()) == (0, "other" if network else "weights"), done.output
