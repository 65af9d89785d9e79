"""The planner's handle on a fork server."""

from __future__ import annotations

import contextlib
import itertools
import os
import subprocess
import sys
import threading
from concurrent.futures import Future
from dataclasses import replace
from multiprocessing import Pipe

from nanbench.bench.job import Aborted, Job, JobResult
from nanbench.bench.packing import PackedPlugin
from nanbench.bench.server import kill_group
from nanbench.plugin.registry import Source

_DIED = Aborted("error", "the process that starts trials died", server_died=True)
_IMPORT_SECONDS = 300


class Closed(Exception):
    """The run was stopped while this job was waiting or running."""


class Launcher:
    """Runs one scenario's jobs, from any number of threads. A server that dies is replaced.

    A command's jobs need no source.
    """

    def __init__(self, source: Source | PackedPlugin | None) -> None:
        self._source = source
        self._lock = threading.Lock()
        self._server: _Server | None = None
        self._closed = False

    def __enter__(self) -> Launcher:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def run(self, job: Job) -> JobResult:
        with self._lock:
            if self._closed:
                raise Closed
            if self._server is None or self._server.is_dead:
                self._server = _Server(self._source)
            answer = self._server.submit(job)
        result = answer.result()
        if self._closed and isinstance(result, Aborted):
            raise Closed
        return result

    def close(self) -> None:
        with self._lock:
            self._closed = True
        if self._server:
            self._server.stop()


class _Server:
    def __init__(self, source: Source | PackedPlugin | None) -> None:
        self._connection, theirs = Pipe()
        # In a process group of its own, Ctrl-C and a kill of our group leave it alive to clean up.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "nanbench.bench.server", str(theirs.fileno())],
            pass_fds=[theirs.fileno()],
            process_group=0,
            # RLlib takes its policies in the order of a set. A command gets the user's own variables.
            env={**os.environ, "PYTHONHASHSEED": "0"} if source else None,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        theirs.close()
        self._connection.send(source)
        self._tickets = itertools.count()
        self._answers: dict[int, Future[JobResult]] = {}
        self._pids: dict[int, int] = {}
        self._lock = threading.Lock()
        self.is_dead = False
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def submit(self, job: Job) -> Future[JobResult]:
        answer: Future[JobResult] = Future()
        with self._lock:
            if self.is_dead:
                answer.set_result(_DIED)
                return answer
            ticket = next(self._tickets)
            self._answers[ticket] = answer
        with contextlib.suppress(OSError):  # the reader answers for a dead server
            self._connection.send((ticket, job))
        return answer

    def stop(self) -> None:
        self._process.terminate()
        self._reader.join(5)
        self._process.kill()
        self._reader.join()

    def _read(self) -> None:
        ending = replace(_DIED, reason=f"{_DIED.reason} while importing the scenario")
        with contextlib.suppress(EOFError, OSError):
            if not self._connection.poll(_IMPORT_SECONDS):
                ending = Aborted("error", f"importing the scenario took more than {_IMPORT_SECONDS} s")
                self._process.kill()
            self._connection.recv()
            ending = _DIED
            while True:
                ticket, message = self._connection.recv()
                if isinstance(message, int):
                    self._pids[ticket] = message
                else:
                    del self._pids[ticket]
                    self._answers.pop(ticket).set_result(message)
        self._process.wait()
        with self._lock:
            self.is_dead = True
        for pid in self._pids.values():
            kill_group(pid)
        for answer in self._answers.values():
            answer.set_result(ending)
        self._connection.close()
