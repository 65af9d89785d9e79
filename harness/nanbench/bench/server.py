"""The fork server: imports a scenario once, then forks a process for each job.

It has one thread and makes no use of CUDA, so forking is safe. When its connection closes, for whatever
reason, it kills every job and removes their files. Run as `python -m nanbench.bench.server FD`.
For a scenario that is a command it imports nothing, and each job's process starts the command.
"""

import contextlib
import ctypes
import faulthandler
import gc
import os
import pickle
import shutil
import signal
import site
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import NoReturn

from nanbench.bench.command_trial import run_command
from nanbench.bench.job import Aborted, Job, JobResult
from nanbench.bench.packing import PackedPlugin
from nanbench.plugin.registry import Source
from nanbench.process.processes import stop_and_remove

_POLL_SECONDS = 0.01
_LOG_TAIL = 2000
_SAVED_JOB = "saved-job"
# A command's trial keeps its own time, and may then have to wait for a save or for the search for an origin.
_SECONDS_TO_STOP_A_COMMAND = 1200
_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # Lets libraries ask whether CUDA exists at import without initialising it.
    "PYTORCH_NVML_BASED_CUDA_CHECK": "1",
    "CUBLAS_WORKSPACE_CONFIG": ":4096:8",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_AUTO_CONNECT": "0",
    # Despite its name, this keeps Ray on 127.0.0.1 on Linux too.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}


@dataclass
class _Child:
    ticket: int
    pid: int
    job: Job
    deadline: float
    scratch: Path


def serve(connection: Connection) -> None:
    source = connection.recv()
    # Short, because Ray puts Unix sockets under it and their paths are limited to about 100 bytes.
    home = Path(tempfile.mkdtemp(prefix="nb-"))
    children: list[_Child] = []
    users_variables = dict(os.environ)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    try:
        _confine(home)
        if isinstance(source, PackedPlugin):
            source = source.unpack(home / "code")
        if source:
            _preload(source)
        needs_a_new_python = _has_started_cuda()
        connection.send(None)
        while True:
            if wait([connection], _POLL_SECONDS if children else None):
                ticket, job = connection.recv()
                scratch = home / str(ticket)
                work = partial(_work, source, job, scratch, users_variables, needs_a_new_python)
                children.append(_start(ticket, job, scratch, work, connection))
                connection.send((ticket, children[-1].pid))
            for child in list(children):
                if result := _collect(child):
                    children.remove(child)
                    connection.send((child.ticket, result))
    except (EOFError, ConnectionError):
        pass
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        for child in children:
            _kill(child, is_running=True)
        shutil.rmtree(home, ignore_errors=True)


def kill_group(pid: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)


def _kill(child: _Child, is_running: bool) -> None:
    if child.job.command:  # its processes may have left the group
        if is_running:
            os.kill(child.pid, signal.SIGKILL)
        stop_and_remove(child.scratch)
    kill_group(child.pid)
    if is_running:
        os.waitpid(child.pid, 0)


def _confine(home: Path) -> None:
    """Send whatever libraries write to the home or temporary folder into one that is deleted."""
    inherited = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    os.environ.update(_ENVIRONMENT, PYTHONUSERBASE=site.getuserbase(), HOME=str(home), TMPDIR=str(home))
    os.environ["PYTHONPATH"] = os.pathsep.join(str(Path(folder).resolve()) for folder in inherited)
    for name in ("RAY_ADDRESS", "XDG_CACHE_HOME", "XDG_CONFIG_HOME"):
        os.environ.pop(name, None)
    tempfile.tempdir = None
    os.chdir(home)


def _preload(source: Source) -> None:
    gc.disable()  # collecting takes a quarter of the imports' time, and frees almost nothing
    # A job that needs a broken import meets the same error, and reports it.
    with contextlib.suppress(Exception, SystemExit):
        from nanbench.bench import child

        child.prepare()
        source.function(source.load().train)
    gc.enable()
    gc.collect()
    gc.freeze()  # keeps the children's collections, and heap searches, off the shared pages


def _has_started_cuda() -> bool:
    """Whether an import has started the GPU's driver, as torch-geometric's does. It then fails in every fork."""
    try:
        driver = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
    except OSError:
        return False
    return not driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int()))


def _start(ticket: int, job: Job, scratch: Path, work: Callable[[], JobResult], connection: Connection) -> _Child:
    scratch.mkdir()
    pid = os.fork()
    if pid == 0:
        connection.close()
        _run_job(work, scratch)
    with contextlib.suppress(OSError):  # both sides do it, so that neither can be too late
        os.setpgid(pid, pid)
    seconds = job.timeout + (_SECONDS_TO_STOP_A_COMMAND if job.command else 0)
    return _Child(ticket, pid, job, time.monotonic() + seconds, scratch)


def _work(
    source: Source | None, job: Job, scratch: Path, users_variables: dict[str, str], needs_a_new_python: bool
) -> JobResult:
    if job.command:
        return run_command(job, job.command, scratch, users_variables)
    if job.device == "cpu" or job.gpu is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = job.gpu or ""
    if needs_a_new_python:
        (scratch / ".job").write_bytes(pickle.dumps(source) + pickle.dumps(job))
        os.execv(sys.executable, [sys.executable, "-P", "-m", "nanbench.bench.server", _SAVED_JOB])
    from nanbench.bench.child import run_in_child

    assert source
    return run_in_child(source, job, scratch)


def _run_the_saved_job(scratch: Path) -> NoReturn:
    with (scratch / ".job").open("rb") as file:
        _preload(source := pickle.load(file))  # the job's settings may be of the scenario's own types
        job = pickle.load(file)
    _run_job(partial(_work, source, job, scratch, {}, False), scratch)


def _run_job(work: Callable[[], JobResult], scratch: Path) -> NoReturn:
    code = 1
    try:
        os.setpgid(0, 0)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        log = os.open(scratch / ".log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        os.dup2(log, 1)
        os.dup2(log, 2)
        faulthandler.enable(2)
        os.chdir(scratch)
        os.environ.update(HOME=str(scratch), TMPDIR=str(scratch))
        tempfile.tempdir = None
        (scratch / ".outcome").write_bytes(pickle.dumps(work()))
        code = 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(code)


def _collect(child: _Child) -> JobResult | None:
    pid, status = os.waitpid(child.pid, os.WNOHANG)
    if not pid and time.monotonic() < child.deadline:
        return None
    result: JobResult
    code = os.waitstatus_to_exitcode(status)
    if not pid:
        result = Aborted("timeout", f"still running after {child.job.timeout:g} s", _log_tail(child))
    elif code == 0 and (child.scratch / ".outcome").exists():
        result = pickle.loads((child.scratch / ".outcome").read_bytes())
    else:
        name = next((each.name for each in signal.Signals if each == -code), f"signal {-code}")
        how = f"was killed by {name}" if code < 0 else f"exited with code {code}"
        result = Aborted("error", f"the trial's process {how}", _log_tail(child))
    _kill(child, is_running=not pid)
    shutil.rmtree(child.scratch, ignore_errors=True)
    return result


def _log_tail(child: _Child) -> str:
    with contextlib.suppress(OSError), (child.scratch / ".log").open("rb") as log:
        log.seek(max(0, log.seek(0, os.SEEK_END) - _LOG_TAIL))
        return log.read().decode(errors="replace")
    return ""


if __name__ == "__main__":
    if sys.argv[1] == _SAVED_JOB:
        _run_the_saved_job(Path.cwd())
    serve(Connection(int(sys.argv[1])))
    os._exit(0)  # tearing down torch and Ray would only cost time
