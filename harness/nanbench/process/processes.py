"""Finding the processes of a command, and killing them."""

from __future__ import annotations

import contextlib
import os
import shlex
import shutil
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from textwrap import shorten

import psutil

from nanbench.evidence.runs import Leftover
from nanbench.probe.agent.shared_folder import SharedFolder

# Short, because where nothing reaps orphans, a killed process never seems to end.
_SECONDS_TO_DIE = 0.5
# These free the others' shared memory once those have gone, and then end by themselves.
_CLEANERS = ("multiprocessing.resource_tracker", "torch_shm_manager")


def leftovers(shared: SharedFolder) -> list[Leftover]:
    """Returns a run's live processes, once the command itself has ended."""
    trainers = {status.pid for status in shared.statuses().values() if status.updates}
    found = []
    for process in _started_with(shared.folder):
        with contextlib.suppress(psutil.Error, OSError):
            description = f"process {process.pid} ({shorten(shlex.join(process.cmdline()), 160)})"
            may_train = not trainers or process.pid in trainers or "python" in Path(process.exe()).name
            found.append(Leftover(process.pid, description, process.pid in trainers, may_train))
    return found


def family(folder: Path, roots: Sequence[int] = ()) -> list[psutil.Process]:
    """Returns these processes, those that were started with this folder, and all their descendants."""
    members: dict[psutil.Process, None] = {}
    for root in roots:
        with contextlib.suppress(psutil.Error):
            members[psutil.Process(root)] = None
    members |= dict.fromkeys(_started_with(folder))
    for member in list(members):
        with contextlib.suppress(psutil.Error):
            members |= dict.fromkeys(member.children(recursive=True))
    return [member for member in members if not _is_a_cleaner(member)]


def kill(find: Callable[[], list[psutil.Process]]) -> None:
    """Kill the processes that `find` gives. All are suspended first, so that none acts on another's death."""
    for process in find():
        with contextlib.suppress(psutil.Error):
            process.suspend()
    processes = find()
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()
    psutil.wait_procs([process for process in processes if is_alive(process)], _SECONDS_TO_DIE)


def _started_with(folder: Path) -> list[psutil.Process]:
    """A daemon is no longer anyone's child, but it keeps the run's environment."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            entries = process.environ().get("PYTHONPATH", "").split(os.pathsep)
            if any(Path(entry).is_relative_to(folder) for entry in entries):
                found.append(process)
    return found


def _is_a_cleaner(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return any(name in word for word in process.cmdline() for name in _CLEANERS)
    return False


def is_alive(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return bool(process.status() != psutil.STATUS_ZOMBIE)
    return False


def stop_and_remove(scratch: Path) -> None:
    """End the runs whose shared folders are in `scratch`, and remove their files."""
    kill(lambda: family(scratch))
    for link in scratch.glob("*/memory"):
        shutil.rmtree(link.resolve(), ignore_errors=True)
    shutil.rmtree(scratch, ignore_errors=True)


if __name__ == "__main__":  # the companion runs this when nanbench has been killed
    stop_and_remove(Path(sys.argv[1]))
