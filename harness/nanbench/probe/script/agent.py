"""One process of the user's script. It stays idle until the script imports numpy or torch."""

from __future__ import annotations

import atexit
import builtins
import contextlib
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

if TYPE_CHECKING:
    from nanbench.probe.core import Probe

# A process may be killed at any time, so it reports as it goes.
_SECONDS_BETWEEN_REPORTS = 1.0
_SECONDS_TO_BE_STOPPED = 20.0


def attach(folder: str) -> None:
    with contextlib.suppress(FileNotFoundError):  # this process outlived the diagnosis
        Agent(SharedFolder(Path(folder))).install()


class Agent:
    def __init__(self, shared: SharedFolder) -> None:
        self._shared, self._run_plan = shared, shared.read_plan()
        self._names = ProcessNames(shared.claim)
        self._patches = ExitStack()
        self._seeding = Seeding(self._run_plan.seed, self._patches)
        self._probe: Probe | None = None
        self._begin()

    def install(self) -> None:
        imports = ImportWatch()
        self._names.install(imports, self._patches, self._begin)
        self._seeding.install(imports)
        imports.when_imported("numpy", self._on_numpy)
        imports.when_imported("torch", self._on_torch)
        imports.when_imported("multiprocessing.process", self._on_multiprocessing)
        if self._run_plan.replay:
            imports.when_imported("multiprocessing.connection", self._on_connections)
        intercept(self._patches, sys, "exit", self._exit)
        intercept(self._patches, builtins, "input", self._input)
        atexit.register(self._at_exit)

    def _begin(self) -> None:
        """At the start of the process, and again in a forked child."""
        name = self._names.name
        self._seeding.begin(name, self._run_plan.seeds.get(name, {}))
        plan = self._run_plan.replay
        self._ledger = Ledger(name, (plan.replays if plan else {}).get(name, self._run_plan.otherwise))
        self._ledger.on_harm.append(lambda _: self._finish_early(HARMED))
        versions = {"python": platform.python_version()}
        self._report = ProcessReport(self._ledger.observation, self._seeding.chosen, versions=versions)
        self._next_report, self._is_closed = 0.0, False
        if self._probe:
            self._probe.restart(self._ledger)

    # Attaching to libraries.

    def _on_numpy(self, numpy: Any) -> None:
        from nanbench.probe.core import Probe

        self._probe = Probe(self._ledger, forgiving=True)
        self._probe.on_update.append(self._on_update)
        self._probe.on_export.append(self._write_report)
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

    def _on_connections(self, module: Any) -> None:
        def receive(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            message = original(*args, **kwargs)
            self._trace_with_the_learner()
            return message

        for name in ("recv", "recv_bytes"):
            intercept(self._patches, module.Connection, name, receive)

    def _trace_with_the_learner(self) -> None:
        """An environment's process takes no updates to count, so it starts tracing when a learner has."""
        replay = self._ledger.replay
        if self._probe and replay and replay.follows_learner and self._shared.has_flag(TRACING):
            self._ledger.replay = Replay()
            self._probe.trace_if_due()

    # Events.

    def _on_update(self) -> None:
        if self._probe and (plan := self._run_plan.replay):
            if self._report.observation.diverged_at and plan.is_exact:
                self._finish_early(DIVERGED)
            if self._probe.tracer.is_on and not self._shared.has_flag(TRACING):
                self._shared.raise_flag(TRACING)
        if time.monotonic() >= self._next_report:
            self._write_report()

    def _finish_early(self, flag: str) -> None:
        self._write_report(flag)
        if self._run_plan.replay:
            # Go no further, where the script might save what it has just poisoned.
            time.sleep(_SECONDS_TO_BE_STOPPED)
            os._exit(1)

    def _run_worker(self, run: Callable[[], None]) -> None:
        try:
            run()
        except Exception as error:
            self._close(error)
            raise
        finally:
            self._close(None)

    def _exit(self, exit_: Callable[..., None], *args: Any) -> None:
        frame = sys._getframe(1).f_back
        if self._probe and frame:
            stop = SystemExit(*args)
            stop.__traceback__ = TracebackType(None, frame, frame.f_lasti, frame.f_lineno)
            self._probe.consider_exit(stop)
        exit_(*args)

    def _input(self, ask: Callable[..., str], *args: Any) -> str:
        self._report.typed.append(ask(*args))
        return self._report.typed[-1]

    def _at_exit(self) -> None:
        self._close(getattr(sys, "last_value", None))

    def _close(self, error: BaseException | None) -> None:
        if not self._is_closed:
            self._is_closed = True
            if self._probe:
                self._probe.close(error if isinstance(error, Exception) else None)
            elif isinstance(error, Exception):
                from nanbench.probe.introspect.crash_text import describe_crash

                self._ledger.record_crash(describe_crash(error, numerical=False))
            self._write_report()

    def _write_report(self, flag: str | None = None) -> None:
        report, observation = self._report, self._report.observation
        self._next_report = time.monotonic() + _SECONDS_BETWEEN_REPORTS
        # A data loader can fork thousands of processes with nothing to say.
        has_news = (
            observation.own_updates
            or observation.detections
            or observation.crash
            or observation.exported
            or observation.is_blind
        )
        if has_news or any(report.seeds.values()) or "." not in observation.process:
            for name in ("torch", "numpy"):
                report.versions[name] = str(getattr(sys.modules.get(name), "__version__", "not loaded"))
            with contextlib.suppress(OSError):  # this process outlived the diagnosis
                self._shared.write_report(report)
                if flag:
                    self._shared.raise_flag(flag)
