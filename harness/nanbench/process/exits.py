"""Learning which of a run's processes have exited with code 0, though they are not children of this one."""

from __future__ import annotations

import contextlib
import fcntl
import os
import struct
import time

from nanbench.probe.agent.shared_folder import SharedFolder

_SECONDS_BETWEEN_LOOKS = 0.25
_MOST_OPEN = 256
# From linux/pidfd.h. Kernels before 6.15 do not keep a process's exit status.
_PIDFD_GET_INFO, _PIDFD_INFO_EXIT = 0xC040FF0B, 1 << 3
_INFO = struct.Struct("Q52xi")
"""The first version of `struct pidfd_info`, which begins with its mask and ends with the exit status."""


class Exits(contextlib.AbstractContextManager["Exits"]):
    """Holds a pidfd for each process that has loaded torch, and asks the kernel how it ended."""

    def __init__(self, shared: SharedFolder) -> None:
        self._shared, self._next_look = shared, 0.0
        self._open: dict[str, int] = {}
        self._seen: set[str] = set()
        self._clean: set[str] = set()

    def __exit__(self, *_: object) -> None:
        while self._open:
            os.close(self._open.popitem()[1])

    def look(self) -> None:
        """Take note of new processes, now and then."""
        if time.monotonic() < self._next_look or not hasattr(os, "pidfd_open"):
            return
        self._next_look = time.monotonic() + _SECONDS_BETWEEN_LOOKS
        self._collect()
        for name, status in self._shared.statuses().items():
            if name not in self._seen and len(self._open) < _MOST_OPEN:
                self._seen.add(name)
                with contextlib.suppress(OSError):  # it has gone already
                    self._open[name] = os.pidfd_open(status.pid)

    def clean(self, command_pid: int, exit_code: int | None) -> set[str]:
        """Returns the names of the processes that are known to have exited with code 0."""
        self._collect()
        own = (name for name, status in self._shared.statuses().items() if status.pid == command_pid)
        return self._clean.union(own if exit_code == 0 else ())

    def _collect(self) -> None:
        for name, descriptor in list(self._open.items()):
            with contextlib.suppress(OSError):
                mask, status = _INFO.unpack(fcntl.ioctl(descriptor, _PIDFD_GET_INFO, _INFO.pack(_PIDFD_INFO_EXIT, 0)))
                if mask & _PIDFD_INFO_EXIT:
                    os.close(self._open.pop(name))
                    self._clean.update([name] if status == 0 else [])
