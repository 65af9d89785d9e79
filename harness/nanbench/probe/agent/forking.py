"""Leaving the script for a search: in a forked copy of its process, or else at its end with its files finished."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import io
import os
import posix
import select
import signal
import sys
import sysconfig
import threading
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from types import FrameType, FunctionType
from typing import Any

import torch

from nanbench.probe.agent.process_names import forks_unnamed
from nanbench.probe.introspect.heap import existing
from nanbench.probe.redo.fence import has_opened_a_gpu
from nanbench.probe.source.index import is_installed

_LONGEST_PAUSE, _LONGEST_PID = 60.0, 16
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_WAITS = frozenset("wait select poll get join accept readinto _worker _feed _recv _wait_for_tstate_lock".split())  # noqa: SIM905
_SIGNALS_FOR_THE_SCRIPT = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)
# By module, classes whose output is only readable once they are closed, and that leave that to C as Python ends.
_CLOSED_BY_C = {"h5py": "File", "gzip": "GzipFile", "bz2": "BZ2File", "lzma": "LZMAFile"}


def can_fork() -> bool:
    """Whether a copy of this process could train, and making one could not disturb the process.

    A GPU's driver does not work in a copy. OpenBLAS stops its threads for a fork, which hangs any other thread that
    is using them, so all of those must be waiting in the standard library, as a log's writer nearly always is.
    """
    others = (frame for thread, frame in sys._current_frames().items() if thread != threading.get_ident())
    return not has_opened_a_gpu() and all(map(_is_waiting, others))


def in_a_copy(work: Callable[[int], None]) -> bool:
    """Have a copy of this process do the work. Returns whether there is one.

    The work is given a descriptor, and this process waits only until that is closed. The copy is no child of the
    script's, so the script cannot wait for it by mistake.
    """
    reader, writer = os.pipe()
    was_collecting = gc.isenabled()
    gc.disable()  # or a finaliser could run in both processes
    try:
        with forks_unnamed(), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that there are threads
            if not (child := os.fork()):
                _be_the_copy(work, writer)
    except (OSError, RuntimeError):  # there is no memory for it, or Python allows none as it ends
        os.close(reader)
        return False
    finally:
        os.close(writer)
        if was_collecting:
            gc.enable()
    with os.fdopen(reader, "rb", 0) as pipe:
        with contextlib.suppress(ChildProcessError):  # the script ignores its children's ends
            os.waitpid(child, 0)
        if not (copy := pipe.read(_LONGEST_PID)):
            return False
        waiting = select.poll()
        waiting.register(pipe)
        if not waiting.poll(1000 * _LONGEST_PAUSE):
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(copy), signal.SIGKILL)
    return True


def _be_the_copy(work: Callable[[int], None], writer: int) -> None:
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS_FOR_THE_SCRIPT)
        if copy := os.fork():
            os.write(writer, b"%d" % copy)
        else:
            with contextlib.suppress(OSError):  # if memory runs out, the kernel is to end this one first
                Path("/proc/self/oom_score_adj").write_text("1000")
            torch.set_num_threads(1)  # OpenMP's threads were not copied
            sys.call_tracing(work, (writer,))  # it may be inside an audit hook, where Python traces nothing
    finally:
        posix._exit(0)


def _is_waiting(frame: FrameType) -> bool:
    code = frame.f_code
    is_pythons = code.co_filename.startswith(_STANDARD_LIBRARY) and not is_installed(code.co_filename)
    return is_pythons and code.co_name in _WAITS


def finish_files() -> None:
    """Run the finalisers that are written in Python, and then flush every file, from the outermost layer inwards."""
    # torch's own hold nothing of the user's, and the search needs what they would free.
    kinds = {kind for kind in set(map(type, gc.get_objects())) if type(_finaliser(kind)) is FunctionType}
    _call("__del__", [each for each in existing(*kinds) if not type(each).__module__.startswith("torch")])
    _call("flush", existing(io.TextIOWrapper))
    compressed = existing(
        *(getattr(sys.modules[name], kind) for name, kind in _CLOSED_BY_C.items() if name in sys.modules)
    )
    _call("close", filter(_is_being_written, compressed))
    _call("flush", existing(io.BufferedWriter, io.BufferedRandom))
    ctypes.CDLL(None).fflush(None)


def _finaliser(kind: type) -> object:
    return next((vars(base)["__del__"] for base in kind.__mro__ if "__del__" in vars(base)), None)


def _call(method: str, objects: Iterable[Any]) -> None:
    for each in objects:
        with contextlib.suppress(Exception):  # it may be closed already, or broken
            getattr(each, method)()


def _is_being_written(file: Any) -> bool:
    with contextlib.suppress(Exception):
        return bool(file.writable() if isinstance(file, io.IOBase) else file.mode != "r")
    return False
