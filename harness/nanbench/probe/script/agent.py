"""`Agent`, which attaches the probe to one process of the user's script."""

from __future__ import annotations

import atexit
import builtins
import contextlib
import errno
import os
import platform
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any

from nanbench.probe.data.observation import Replay
from nanbench.probe.detect.ledger import Ledger
from nanbench.probe.introspect.patching import intercept
from nanbench.probe.script.imports import ImportWatch
from nanbench.probe.script.process_names import ProcessNames
from nanbench.probe.script.seeding import Seeding
from nanbench.probe.script.shared_folder import DIVERGED, HARMED, TRACING, ProcessReport, SharedFolder
from nanbench.probe.script.status import StatusWriter

if TYPE_CHECKING:
    from nanbench.probe.core import Probe

# A process may be killed at any time, so it reports as it goes.
_SECONDS_BETWEEN_REPORTS = 1.0
_SECONDS_TO_BE_STOPPED = 20.0
_PROGRAM_STARTS = ("<module>", "_run_module_as_main")
_POOL = "multiprocessing.pool"


def attach(folder: str) -> None:
    with contextlib.suppress(FileNotFoundError):  # this process outlived the diagnosis
        Agent(SharedFolder(Path(folder))).install()


def _uncaught_exception() -> BaseException | None:
    """Returns the exception that is ending the program. Test runners leave handled ones in the same place."""
    error: BaseException | None = getattr(sys, "last_value", None)
    outermost = error.__traceback__ if error else None
    return None if outermost and outermost.tb_frame.f_code.co_name not in _PROGRAM_STARTS else error


class Agent:
    """Watches one process of a script that knows nothing of nanbench, and reports to the shared folder.

    It is made before the script's first line, and stays idle until the script imports numpy or torch. It closes the
    run on every way out of a process that Python can see, so a run that is left open was killed. In a forked child
    it begins again under a new name. Its patches are never removed, because the script may have patched over them.
    """

    def __init__(self, shared: SharedFolder) -> None:
        self._shared, self._plan = shared, shared.read_plan()
        self._names = ProcessNames(shared.claim)
        self._patches = ExitStack()
        self._seeding = Seeding(self._plan.seed, self._patches)
        self._probe: Probe | None = None
        self._exit_at_once = os._exit
        self._begin()

    def install(self) -> None:
        imports = ImportWatch()
        self._names.install(imports, self._patches, self._begin)
        self._seeding.install(imports)
        imports.when_imported("numpy", self._on_numpy)
        imports.when_imported("torch", self._on_torch)
        imports.when_imported("multiprocessing.process", self._on_multiprocessing)
        imports.when_imported("multiprocessing.queues", self._on_queues)
        if self._plan.replay:
            imports.when_imported("multiprocessing.connection", self._on_connections)
        intercept(self._patches, sys, "exit", self._exit)
        intercept(self._patches, type(builtins.exit), "__call__", self._exit)
        intercept(self._patches, os, "_exit", self._exit_without_cleanup)
        for name in ("execv", "execve"):
            intercept(self._patches, os, name, self._exec)
        intercept(self._patches, builtins, "input", self._input)
        atexit.register(lambda: self._close(_uncaught_exception()))

    def _begin(self) -> None:
        """Start this process's record: when it starts, and again in a forked child."""
        name, replay = self._names.name, self._plan.replay
        self._seeding.begin(name, self._plan.seeds.get(name, {}))
        self._ledger = Ledger(name, (replay.replays if replay else {}).get(name, self._plan.otherwise))
        self._ledger.on_harm.append(lambda _: self._finish_early(HARMED))
        versions = {"python": platform.python_version()}
        self._report = ProcessReport(self._ledger.observation, self._seeding.chosen, versions=versions)
        self._status = StatusWriter(self._shared.statuses / name)
        self._next_report, self._write_error = 0.0, 0
        if self._probe:
            self._probe.restart(self._ledger)

    # Attaching to libraries.

    def _on_numpy(self, numpy: Any) -> None:
        from nanbench.probe.core import Probe

        self._probe = Probe(self._ledger, forgiving=True)
        self._probe.on_update.append(self._on_update)
        self._probe.on_news.append(self._write_report)
        self._probe.watch_numpy()

    def _on_torch(self, torch: Any) -> None:
        try:
            if self._probe is None:
                raise ImportError("nanbench needs numpy, which this environment does not have")
            self._probe.watch_torch(search_heap=False)
        except Exception as error:  # a torch that we cannot watch must still run the script
            self._ledger.go_blind(error)

    def _on_multiprocessing(self, module: Any) -> None:
        def bootstrap(original: Callable[..., int], process: Any, *args: Any, **kwargs: Any) -> int:
            intercept(self._patches, process, "run", self._run_worker)
            return original(process, *args, **kwargs)

        intercept(self._patches, module.BaseProcess, "_bootstrap", bootstrap)

    def _on_queues(self, module: Any) -> None:
        def put(original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
            # A pool kills its idle workers, so for them the end of each task has to count as an end.
            if self._ledger.observation.own_updates and sys._getframe(2).f_globals.get("__name__") == _POOL:
                self._close(None, goes_on=True)
            original(*args, **kwargs)

        intercept(self._patches, module.SimpleQueue, "put", put)

    def _on_connections(self, module: Any) -> None:
        def receive(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            message = original(*args, **kwargs)
            self._trace_with_the_learner()
            return message

        for name in ("recv", "recv_bytes"):
            intercept(self._patches, module.Connection, name, receive)

    def _trace_with_the_learner(self) -> None:
        """Start tracing if a learner has. An environment's process has no updates of its own to count."""
        replay = self._ledger.replay
        if self._probe and replay and replay.follows_learner and self._shared.has_flag(TRACING):
            self._ledger.replay = Replay()
            self._probe.trace_if_due()

    # While the script runs.

    def _on_update(self) -> None:
        observation = self._ledger.observation
        self._status.write(observation.own_updates, self._write_error)
        if self._probe and (replay := self._plan.replay):
            if observation.diverged_at and replay.is_exact:
                self._finish_early(DIVERGED)
            if self._probe.tracer.is_on and not self._shared.has_flag(TRACING):
                self._shared.raise_flag(TRACING)
        if time.monotonic() >= self._next_report:
            self._write_report()

    def _finish_early(self, flag: str) -> None:
        self._write_report()
        self._shared.raise_flag(flag)
        if self._plan.replay:
            # Go no further, where the script might save what it has just poisoned.
            time.sleep(_SECONDS_TO_BE_STOPPED)
            self._exit_at_once(1)

    def _input(self, ask: Callable[..., str], *args: Any) -> str:
        self._report.typed.append(ask(*args))
        return self._report.typed[-1]

    # The ways out of a process.

    def _run_worker(self, run: Callable[[], None]) -> None:
        try:
            run()
        except BaseException as error:
            self._close(error)
            raise
        self._close(None)

    def _exit(self, exit_: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        self._consider_exit(args[-1:])
        exit_(*args, **kwargs)

    def _exit_without_cleanup(self, exit_: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        try:
            self._consider_exit(args)
            self._close(None)
        finally:
            exit_(*args, **kwargs)

    def _exec(self, exec_: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        self._close(None, goes_on=True)  # it does if there is no such program
        exec_(*args, **kwargs)

    def _consider_exit(self, codes: tuple[Any, ...]) -> None:
        """Show the probe the exit as an exception that was raised by the line that asked for it."""
        if self._probe:
            frame = sys._getframe(2).f_back  # past the two callers here, and `intercept`
            stop = SystemExit(*(code for code in codes if isinstance(code, (int, str))))
            stop.__context__ = sys.exc_info()[1]
            stop.__traceback__ = frame and TracebackType(None, frame, frame.f_lasti, frame.f_lineno)
            self._probe.consider(stop)

    def _close(self, error: BaseException | None, goes_on: bool = False) -> None:
        if self._probe and isinstance(error, SystemExit):
            self._probe.consider(error)
        is_failure = isinstance(error, SystemExit) and error.code and self._ledger.observation.own_updates
        error = error if isinstance(error, Exception) or is_failure else None
        if self._probe:
            self._probe.close(error)
            if goes_on:
                self._probe.trace_if_due()
        elif error:
            from nanbench.probe.introspect.crash_text import describe_crash

            self._ledger.record_crash(describe_crash(error, False, "It was raised before numpy was imported."))
        self._write_report()

    def _write_report(self) -> None:
        report, observation = self._report, self._report.observation
        self._next_report = time.monotonic() + _SECONDS_BETWEEN_REPORTS
        # A data loader can fork thousands of processes with nothing to say.
        has_news = any((observation.own_updates, observation.detections, observation.crash, observation.exported))
        if has_news or observation.is_blind or any(report.seeds.values()) or "." not in observation.process:
            for name in ("torch", "numpy"):
                report.versions[name] = str(getattr(sys.modules.get(name), "__version__", "not loaded"))
            try:
                self._shared.write_report(report)
                self._write_error = 0
            except OSError as error:  # the disk is full, or this process has outlived the diagnosis
                self._write_error = error.errno or errno.EIO
            if has_news or self._write_error:
                self._status.write(observation.own_updates, self._write_error)
