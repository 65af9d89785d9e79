"""`Supervisor`, which starts a contained command and answers the system calls that the kernel holds for it."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import functools
import os
import select
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import psutil

from nanbench.errors import InputError
from nanbench.evidence.swallowed import note_swallowed
from nanbench.probe.redo import seccomp
from nanbench.process.containment import calls, files, landlock, sockets
from nanbench.process.containment.calls import Call
from nanbench.process.permissions import UNCONTAINED, Permissions, Refusals
from nanbench.process.reads import Reads

_PR_SET_CHILD_SUBREAPER = 36
_SECONDS_BETWEEN_CHORES = 0.1
_OPENING = ("open", "openat", "execve")


class Supervisor:
    """Contains one command, for as long as its `with` block lasts. It guards against accidents, and not attacks.

    The restrictions are put on a thread that only starts the command, so the rest of nanbench stays free. If nanbench
    dies, each held call fails, and so the command stays contained. `FileRules` explains the arguments.
    """

    def __init__(
        self,
        own: Sequence[Path],
        original: Path,
        permissions: Permissions,
        pretend: bool = False,
        reads: Reads | None = None,
    ) -> None:
        """`reads` is told of every file that the command opens."""
        self.refusals, self._reads = Refusals(), reads
        self._files = files.FileRules(own, original, permissions, self.refusals, pretend)
        self._sockets = sockets.SocketRules(self._files, self.refusals, pretend)
        self._held = [*files.OPERANDS, "execve", "kill"]
        if not permissions.network:
            self._held += sockets.CALLS
        self._strangers = set(psutil.Process().children())
        self._is_over = threading.Event()
        self._command: int | None = None
        self._answering: threading.Thread | None = None

    def __enter__(self) -> Supervisor:
        # The command's orphans become our children, since many systems let only an ancestor read a process's memory.
        _adopt_orphans(True)
        return self

    def __exit__(self, *_: object) -> None:
        self._is_over.set()
        if self._answering:
            self._answering.join()
        self._reap_orphans()
        _adopt_orphans(False)
        self._sockets.close()
        self._files.clean_up()

    def start(self, spawn: Callable[[], subprocess.Popen[bytes]]) -> subprocess.Popen[bytes]:
        """Returns the process that `spawn` starts, contained. Raises OSError if that cannot be done."""
        version = landlock.version()
        self._files.renames_for_the_caller = version == 1
        with ThreadPoolExecutor(1) as restricted:
            listener = restricted.submit(calls.hold, self._held, has_killable_wait=version >= 2).result()
            self._answering = threading.Thread(target=self._answer_calls, args=[listener], daemon=True)
            self._answering.start()
            restricted.submit(landlock.restrict, self._files.for_landlock).result()
            process = restricted.submit(spawn).result()
        self._command = process.pid
        return process

    def roots(self) -> list[int]:
        """Returns the command and its orphans, from which all of its processes descend."""
        return [child.pid for child in psutil.Process().children() if child not in self._strangers]

    def _answer_calls(self, listener: int) -> None:
        poll, next_chores = select.poll(), 0.0
        poll.register(listener, select.POLLIN)
        try:
            while not self._is_over.is_set():
                events = dict(poll.poll(1000 * _SECONDS_BETWEEN_CHORES)).get(listener, 0)
                if events & select.POLLIN:
                    with contextlib.suppress(OSError):
                        self._answer(Call.receive(listener))
                elif events:  # all of the run's processes have gone
                    return
                if time.monotonic() >= next_chores:
                    next_chores = time.monotonic() + _SECONDS_BETWEEN_CHORES
                    for call in self._sockets.take_waiting():
                        self._answer(call)
                    self._reap_orphans()
        finally:
            os.close(listener)

    def _answer(self, call: Call) -> None:
        try:
            if call.name in _OPENING:
                self._on_opening(call)
            elif call.name == "kill":
                self._on_kill(call)
            else:
                (self._files if call.name in files.OPERANDS else self._sockets).answer(call)
        except OSError as error:
            call.fail(error.errno or errno.EACCES)
        except Exception:  # an address or a path that makes no sense must not end the answering
            note_swallowed()
            call.fail(errno.EINVAL)

    def _on_opening(self, call: Call) -> None:
        path = _opened_by(call)
        flags = os.O_RDONLY if call.name == "execve" else call.integer(2 if call.name == "openat" else 1)
        if self._reads:
            self._reads.note(path, flags)
        if flags & calls.WRITING:
            return self._files.answer(call)
        return call.proceed() if flags & os.O_PATH or self._files.may_read(path) else call.fail()

    def _on_kill(self, call: Call) -> None:
        """Let the run signal its own processes only. Its process group is nanbench's too."""
        target = call.integer(0)
        if target not in (0, -1, -os.getpgrp()):
            try:
                process = psutil.Process(abs(target))
                line = [process, *process.parents()]
            except psutil.NoSuchProcess:
                return call.proceed()
            if os.getpid() in (each.pid for each in line[1:]) and self._strangers.isdisjoint(line):
                return call.proceed()
        self.refusals.add("a signal to another program", UNCONTAINED)
        return call.fail(errno.EPERM)

    def _reap_orphans(self) -> None:
        """Reap the orphans that have ended. Whoever started the command or a stranger will want its exit code."""
        with contextlib.suppress(ChildProcessError):
            # Listing the children is slow, so first ask whether any has ended.
            if self._command and os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                for orphan in set(self.roots()) - {self._command}:
                    with contextlib.suppress(ChildProcessError):
                        os.waitpid(orphan, os.WNOHANG)


def _opened_by(call: Call) -> str:
    """Returns the absolute path, or "" for a bad address or descriptor, which the kernel will refuse itself."""
    with contextlib.suppress(OSError):
        typed = call.text(1 if call.name == "openat" else 0)
        if typed and not typed.startswith("/"):
            typed = f"{files.path_of(call, '', 0 if call.name == 'openat' else None).readlink()}/{typed}"
        return typed
    return ""


@functools.cache
def why_not_containable() -> str:
    """Returns a clause on why this machine cannot contain a run, or "" if it can. It finds out by trying."""
    try:
        seccomp.machine()
        with Supervisor([], Path.cwd(), Permissions()) as supervisor:
            words = ["/bin/sh", "-c", f": > {os.devnull}"]
            code = supervisor.start(lambda: subprocess.Popen(words, stderr=subprocess.DEVNULL)).wait()
    except OSError as error:
        return error.strerror or str(error)
    return "nanbench may not read the memory of the processes that it starts" if code else ""


def containable_or_agreed(permissions: Permissions, ask: Callable[[str], bool] | None) -> Permissions:
    """Returns the permissions to run trials with. Raises InputError if they cannot be contained, and nobody agrees."""
    if permissions.uncontained or not (why := why_not_containable()):
        return permissions
    risk = f"This machine cannot contain the command: {why}. Every run would repeat whatever it writes or sends"
    if ask and ask(f"{risk} outside its own folder. Run it anyway?"):
        return replace(permissions, uncontained=True)
    raise InputError(f"{risk} outside its own folder. To allow that, add {UNCONTAINED}")


def _adopt_orphans(is_on: bool) -> None:
    ctypes.CDLL(None).prctl(*map(ctypes.c_long, (_PR_SET_CHILD_SUBREAPER, is_on, 0, 0, 0)))
