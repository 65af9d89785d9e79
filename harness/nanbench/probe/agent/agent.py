"""`Agent`, which attaches the probe to one process of the user's script."""

from __future__ import annotations

import atexit
import builtins
import contextlib
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any

from nanbench.evidence.plans import TracePlan
from nanbench.evidence.runs import KEPT
from nanbench.evidence.swallowed import Swallow
from nanbench.probe.agent.checkpoints import Checkpoints
from nanbench.probe.agent.command_trial import CommandTrial
from nanbench.probe.agent.file_changes import FILE_EVENTS, FileChange, FileChanges
from nanbench.probe.agent.harm_handler import HarmHandler, Stop
from nanbench.probe.agent.imports import ImportWatch
from nanbench.probe.agent.private_copy import (
    CopyFinder,
    let_rmtree_through_links,
    let_saves_into_absent_folders,
    show_tests_of_existence,
)
from nanbench.probe.agent.process_names import ProcessNames
from nanbench.probe.agent.reporter import Reporter
from nanbench.probe.agent.seeding import Seeding
from nanbench.probe.agent.set_up import SetUpWatch
from nanbench.probe.agent.shared_folder import NEWS, TRACING, SharedFolder
from nanbench.probe.hooks import torch_private
from nanbench.probe.hooks.patching import intercept, listen_to_audit_events
from nanbench.probe.source.index import remember_what_runs
from nanbench.probe.steps.ledger import Ledger

if TYPE_CHECKING:
    from nanbench.probe.core import Probe

_MOST_GENERATORS = 4
_PROGRAM_STARTS = ("<module>", "_run_module_as_main")
_POOL_WORKER = "multiprocessing.pool", "worker"


def attach(folder: str, at_the_very_end: ExitStack) -> None:
    with contextlib.suppress(FileNotFoundError):  # this process outlived the diagnosis
        Agent(SharedFolder(Path(folder))).install(at_the_very_end)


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
        trial = self._plan.trial
        self._trial = CommandTrial(trial, shared, self._stop_trial) if trial else None
        self._seeding = Seeding(self._plan.seed, self._patches, trial.seed_shift if trial else 0)
        self._probe: Probe | None = None
        self._generators: deque[Any] = deque(maxlen=_MOST_GENERATORS)
        """The bit generators behind the latest results of `np.random.default_rng`, which a redo rewinds."""
        ours = [f"{folder.resolve()}/" for folder in (shared.folder, shared.memory, self._plan.out / KEPT)]
        self._changes = FileChanges([*ours, f"{self._plan.out}/."], self._before_a_file_changes)
        self._set_up = SetUpWatch(lambda: None if self._handler.has_left_the_script else self._probe, ours)
        self._begin()

    def install(self, at_the_very_end: ExitStack) -> None:
        imports = ImportWatch(self._forgiving)
        self._names.install(imports, self._patches, self._begin)
        self._seeding.install(imports)
        if self._plan.copied:
            sys.meta_path.insert(sys.meta_path.index(imports) + 1, CopyFinder(*self._plan.copied))
            imports.when_imported("shutil", lambda shutil: let_rmtree_through_links(self._patches, shutil))
        if self._trial:
            self._trial.install(imports)
            show_tests_of_existence(self._patches)
        imports.when_imported("numpy", self._on_numpy)
        imports.when_imported("numpy.random", self._on_numpy_random)
        imports.when_imported("torch", self._on_torch)
        for module in ("safetensors.torch", "safetensors.numpy"):
            imports.when_imported(module, lambda found: self._changes.watch_saves(self._patches, found, "save_file"))
        imports.when_imported("multiprocessing.process", self._on_multiprocessing)
        imports.when_imported("multiprocessing.queues", self._on_queues)
        imports.when_imported("ray._private.worker", self._on_ray)
        if self._plan.replay:
            imports.when_imported("multiprocessing.connection", self._on_connections)
        intercept(self._patches, sys, "exit", self._exit)
        intercept(self._patches, type(builtins.exit), "__call__", self._exit)
        intercept(self._patches, os, "_exit", self._exit_without_cleanup)
        for name in ("execv", "execve"):
            intercept(self._patches, os, name, self._exec)
        intercept(self._patches, builtins, "input", self._input)
        at_the_very_end.callback(lambda: self._end(_uncaught_exception()))
        listen_to_audit_events({"exec": self._on_exec, **dict.fromkeys(FILE_EVENTS, self._on_file_event)})
        self._set_up.install(self._patches)

    def _on_exec(self, event: str, arguments: tuple[Any, ...]) -> None:
        remember_what_runs(arguments[0])
        self._set_up.on_exec(arguments[0])

    def _on_file_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        self._changes.on_audit_event(event, arguments)
        if event == "open" and not self._changes.is_busy:
            self._set_up.on_open(arguments[0], arguments[2])

    def _begin(self) -> None:
        """Start this process's record: when it starts, and again in a forked child."""
        name, replay = self._names.name, self._plan.replay
        self._seeding.begin(name, self._plan.seeds.get(name, {}))
        own_replay = replay.plan_of(name) if replay else self._plan.otherwise
        may_recover = self._plan.is_the_users_own and not self._plan.stops
        if self._trial:
            self._ledger = self._trial.begin(name, own_replay)
        else:
            self._ledger = Ledger(name, own_replay, is_lean=True, may_recover=may_recover)
        self._reporter = Reporter(self._shared, self._ledger.observation, self._seeding.chosen)
        self._reporter.inputs_of = lambda origin: self._probe.tracer.inputs_of(origin) if self._probe else {}
        self._handler = HarmHandler(self._shared, self._plan, self._ledger, self._reporter)
        self._checkpoints = Checkpoints(self._shared, self._plan, self._ledger, self._reporter)
        if name != "main":
            self._ledger.updates_of_the_learner = self._updates_of_the_learner
        self._ledger.on_harm.append(self._handler.on_harm)
        self._ledger.on_recovery.append(self._handler.on_recovery)
        self._ledger.on_news.append(self._reporter.write)
        self._ledger.on_warning.append(lambda _: self._shared.raise_flag(NEWS))
        self._ledger.on_alarm.append(lambda _: self._shared.raise_flag(NEWS))
        if self._probe:
            self._probe.restart(self._ledger)
            self._start_recording(self._probe)

    @contextlib.contextmanager
    def _forgiving(self) -> Iterator[None]:
        """Answer a fault of nanbench's own by going blind, since the script must run as it would."""
        try:
            yield
        except Exception as fault:
            self._ledger.go_blind(fault)

    # Attaching to libraries.

    def _on_numpy(self, numpy: Any) -> None:
        from nanbench.probe.core import Probe
        from nanbench.probe.follow.definitions import Given
        from nanbench.probe.introspect.frames import Frames

        # A second run names files as the first did.
        original, copy = self._plan.copied or (Path(), None)
        frames = Frames(working_folder=copy, shown_as=Path() if self._plan.trial else original)
        self._probe = Probe(self._ledger, frames, forgiving=True, given=Given(sys.argv[1:], self._set_up.configs))
        self._probe.on_update.append(self._on_update)
        self._probe.watch_numpy()

    def _on_numpy_random(self, random: Any) -> None:
        def default_rng(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            generator = original(*args, **kwargs)
            self._generators.append(generator.bit_generator)
            return generator

        intercept(self._patches, random, "default_rng", default_rng)

    def _on_torch(self, torch: Any) -> None:
        if self._probe is None:
            raise ImportError("nanbench needs numpy, which this environment does not have")
        scripted = (getattr(torch.jit, name, None) for name in ("ScriptModule", "RecursiveScriptModule"))
        for owner in (torch, *scripted):
            if hasattr(owner, "save"):  # TorchScript can be switched off, and torch is dropping it
                self._changes.watch_saves(self._patches, owner, "save")
        self._probe.watch_torch(search_heap=False)  # after those, so that it sees a save before a file is replaced
        self._start_recording(self._probe)
        self._reporter.write_status(0)  # so that the runner knows of the process before it can end
        if self._plan.replay:
            let_saves_into_absent_folders(self._patches, torch)
        if self._trial:
            self._trial.watch_torch(self._patches)
        atexit.register(self._before_torch_ends)

    def _start_recording(self, probe: Probe) -> None:
        if probe.steps:
            from nanbench.probe.redo.recorder import Recorder

            self._handler.recorder = probe.steps.listener = recorder = Recorder(probe, self._generators)
            recorder.on_step = self._handler.stop_if_told
            if self._trial:
                self._trial.follow(probe)
        if probe.routine:
            probe.routine.on_count = self._reporter.write_status

    def _on_multiprocessing(self, module: Any) -> None:
        def bootstrap(original: Callable[..., int], process: Any, *args: Any, **kwargs: Any) -> int:
            intercept(self._patches, process, "run", self._run_worker)
            return original(process, *args, **kwargs)

        intercept(self._patches, module.BaseProcess, "_bootstrap", bootstrap)

    def _on_queues(self, module: Any) -> None:
        def put(original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
            # A pool kills its idle workers, so for them the end of each task has to count as an end.
            caller = sys._getframe(2)
            is_a_result = (caller.f_globals.get("__name__"), caller.f_code.co_name) == _POOL_WORKER
            if is_a_result and self._ledger.observation.own_updates:
                self._close(None, goes_on=True)
            original(*args, **kwargs)

        intercept(self._patches, module.SimpleQueue, "put", put)

    def _on_ray(self, module: Any) -> None:
        def end_task(original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
            self._end_a_ray_task(None)
            original(*args, **kwargs)

        def fail_task(original: Callable[..., None], wrapper: Any, *args: Any, **kwargs: Any) -> None:
            original(wrapper, *args, **kwargs)
            causes = (each for each in (*args, *kwargs.values()) if isinstance(each, BaseException))
            if (cause := next(causes, None)) and cause.__traceback__:  # or it has come from another process
                self._end_a_ray_task(cause)

        intercept(self._patches, module.Worker, "record_task_log_end", end_task)
        intercept(self._patches, module.RayTaskError, "__init__", fail_task)

    def _end_a_ray_task(self, error: BaseException | None) -> None:
        """Ray kills its idle workers, so the end of each task may be the last that is heard of one."""
        if self._probe and self._probe.has_trained:
            self._probe.pause(error)
            self._reporter.write()

    def _on_connections(self, module: Any) -> None:
        def receive(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            message = original(*args, **kwargs)
            self._trace_with_the_learner()
            return message

        for name in ("recv", "recv_bytes"):
            intercept(self._patches, module.Connection, name, receive)

    def _trace_with_the_learner(self) -> None:
        """Start tracing if a learner has. An environment's process has no updates of its own to count."""
        replay = self._ledger.trace_plan
        if self._probe and replay and replay.follows_learner and self._shared.has_flag(TRACING):
            self._ledger.trace_plan = TracePlan()
            self._probe.trace_if_due()

    # While the script runs.

    def _on_update(self) -> None:
        self._reporter.count_update()
        self._handler.on_update()
        if self._trial:
            self._trial.on_update()
        if self._probe and (replay := self._plan.replay):
            if self._ledger.observation.diverged_at and replay.is_exact:
                self._handler.leave_second_run()
            if self._probe.tracer.is_on and not self._shared.has_flag(TRACING):
                self._shared.raise_flag(TRACING)

    def _updates_of_the_learner(self) -> int:
        return 0 if self._probe and self._probe.has_trained else self._shared.updates_of_the_learner()

    def _before_a_file_changes(self, change: FileChange, paths: list[Path]) -> None:
        with self._forgiving():
            self._handler.before_a_file_changes()
        if self._plan.is_the_users_own and not self._handler.has_left_the_script:
            with Swallow():  # as when another process removes the file meanwhile
                self._checkpoints.before_change(change, paths)

    def _input(self, ask: Callable[..., str], *args: Any) -> str:
        typed = self._reporter.report.typed
        typed.append(ask(*args))
        return typed[-1]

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
        if self._handler.has_left_the_script:  # it is code that is being run again
            raise SystemExit(*args)
        try:
            self._consider_exit(args)
            self._end(None)
        finally:
            exit_(*args, **kwargs)

    def _exec(self, exec_: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        self._close(None, goes_on=True)  # it does if there is no such program
        exec_(*args, **kwargs)

    def _consider_exit(self, codes: tuple[Any, ...]) -> None:
        """Show the probe the exit as an exception that was raised by the line that asked for it."""
        if self._probe and not self._handler.has_left_the_script:
            frame = sys._getframe(2).f_back  # past the two callers here, and `intercept`
            stop = SystemExit(*(code for code in codes if isinstance(code, (int, str))))
            stop.__context__ = sys.exc_info()[1]
            stop.__traceback__ = frame and TracebackType(None, frame, frame.f_lasti, frame.f_lineno)
            was_ending = self._handler.is_ending
            self._handler.is_ending |= threading.current_thread() is threading.main_thread()
            self._probe.check_exit(stop)
            self._handler.is_ending = was_ending  # the script may catch it

    def _stop_trial(self) -> None:
        if self._probe and self._trial and not self._handler.is_ending:
            self._probe.close(is_early=False)
            self._handler.hold()

    def _before_torch_ends(self) -> None:
        self._close(_uncaught_exception())
        if self._handler.has_a_search_to_make:
            with self._forgiving():
                torch_private.keep_operators_at_exit()

    def _end(self, error: BaseException | None) -> None:
        """Close the run as the very last thing that the process does, and only then search for a harm's origin."""
        self._close(error)
        if self._trial:
            self._trial.is_running = False
        with self._forgiving():
            self._handler.at_exit(isinstance(error, KeyboardInterrupt))

    def _close(self, error: BaseException | None, goes_on: bool = False) -> None:
        if not self._handler.has_left_the_script:
            with self._forgiving():
                self._account_for_the_end(None if isinstance(error, Stop) else error, goes_on)

    def _account_for_the_end(self, error: BaseException | None, goes_on: bool) -> None:
        self._handler.is_ending = not goes_on
        if self._probe and isinstance(error, SystemExit):
            self._probe.check_exit(error)
        is_failure = isinstance(error, SystemExit) and error.code and self._ledger.observation.own_updates
        error = error if isinstance(error, Exception) or is_failure else None
        if self._probe:
            self._probe.close(error)
            if goes_on:
                self._probe.trace_if_due()
        elif error:
            from nanbench.probe.introspect.crash_text import describe_crash

            self._ledger.record_crash(describe_crash(error, False, "It was raised before numpy was imported."))
        self._reporter.write()
