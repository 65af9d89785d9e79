"""`Probe`, through which scenarios, `diagnose` and `watch()` all watch a process."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from types import FrameType
from typing import TYPE_CHECKING, Any, TypeVar, cast

from nanbench.errors import NonFiniteError, WatchWarning
from nanbench.evidence.observation import Harm, Incident
from nanbench.evidence.swallowed import note_swallowed
from nanbench.probe.detectors.catalogue import CATALOGUE
from nanbench.probe.detectors.crash import record_device_assert
from nanbench.probe.follow.definitions import Definitions, Given
from nanbench.probe.follow.follower import this_threads_follower
from nanbench.probe.hooks import devices, numpy_events, thread_events, versions
from nanbench.probe.introspect import crashes
from nanbench.probe.introspect.crash_text import describe_crash
from nanbench.probe.introspect.frames import Frames
from nanbench.probe.introspect.heap import existing
from nanbench.probe.steps.checks import CheckQueue
from nanbench.probe.steps.detector import Detectors
from nanbench.probe.steps.ledger import Ledger
from nanbench.probe.trace.tracer import Tracer

if TYPE_CHECKING:
    from nanbench.probe.hooks.guard_events import GuardHooks
    from nanbench.probe.hooks.torch_events import TorchHooks, TorchListener
    from nanbench.probe.steps.guards import Hold
    from nanbench.probe.steps.optimizers import WatchedOptimizer
    from nanbench.probe.steps.routine import Routine
    from nanbench.probe.steps.tracker import StepTracker

Target = TypeVar("Target")
_LOST_TRACK = "The last backward passes had no optimizer step, and their gradients were out of nanbench's sight."
# Every form of nan_to_num ends in the one with an `out`.
_HIDING_OPERATORS = {
    "nan_to_num.out": "nan_to_num",
    "argmax": "argmax",
    "argmin": "argmin",
    "max.dim": "max",
    "topk": "topk",
}


class Probe:
    """Installs the detectors in one process, switches the tracer on and off, and closes the run.

    Call `watch_numpy`, then `watch_torch` if the process loads torch, and `close` when the run ends. What was seen
    is in `ledger.observation` at any time. The hooks are process-wide, so every thread is watched, but only the
    thread that trains is traced. A `forgiving` probe answers a fault of its own by going blind instead of raising,
    so that somebody else's training carries on. Any probe stands aside from training that it does not support.
    """

    def __init__(
        self, ledger: Ledger, frames: Frames | None = None, forgiving: bool = False, given: Given | None = None
    ) -> None:
        """`given` is the command line and the config files, if the process is a script of the user's."""
        self.frames = frames or Frames()
        self._definitions = Definitions(self.frames, given) if given else None
        self.undo = ExitStack()
        """Removes every hook and patch."""
        self.on_update: list[Callable[[], None]] = []
        self.counted: Any = None
        """The optimizer whose steps are updates. With None, every step is one."""
        self._forgiving = forgiving
        self._hooks: TorchHooks | None = None
        self._guard_hooks: GuardHooks | None = None
        self._begin(ledger)

    def _begin(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.tracer = Tracer(
            self.frames, ledger.traced_update, ledger.record_export, ledger.note, ledger.schedule.numpy_warnings
        )
        self.steps: StepTracker | None = None
        self.routine: Routine | None = None
        self._checks = CheckQueue()
        self._detectors = Detectors()
        self._error: BaseException | None = None
        ledger.count_routine_updates, ledger.catch_up = self._leave_routine, self._settle_if_training
        ledger.on_harm.insert(0, self._on_harm)
        ledger.on_recovery.insert(0, self._on_recovery)
        self.tracer.meter.counts_calls = not ledger.is_trial
        self.tracer.meter.definitions = self._definitions
        self.tracer.meter.on_send = lambda: ledger.record_flow(self.tracer.meter.flow)
        self._add_detectors("numpy")

    def watch_numpy(self) -> None:
        """Hook into all that needs no torch: numpy's warnings, and the exceptions of threads."""
        shielded = self._shielded(self)
        numpy_events.listen(self.undo, shielded.on_numpy_warning)
        numpy_events.listen_to_nan_to_num(self.undo, partial(shielded.on_hiding, "nan_to_num"))
        thread_events.listen_to_threads(self.undo, shielded.on_thread_death)
        self.trace_if_due()

    def watch_torch(self, search_heap: bool = True) -> StepTracker | None:
        """Hook into torch, unless it is too old. `search_heap` finds the optimizers that exist, which takes a while."""
        import torch

        if versions.torch_release() < versions.OLDEST_TORCH:
            oldest = "{}.{}".format(*versions.OLDEST_TORCH)
            self._give_up(f"torch {torch.__version__} is not watched, because nanbench needs {oldest} or later.")
            return None
        from nanbench.probe.hooks import operator_events, save_events
        from nanbench.probe.hooks.torch_events import TorchHooks

        steps = self._track_steps(existing(torch.optim.Optimizer) if search_heap else [])
        self._hooks = TorchHooks(self._listener_for(steps), lambda reason: self.ledger.stand_aside(reason))
        self._hooks.install(self.undo)
        shielded = self._shielded(self)
        thread_events.listen_to_tasks(self.undo, shielded.on_failed_task)
        save_events.listen(self.undo, shielded.on_save)
        for operator, operation in _HIDING_OPERATORS.items():
            operator_events.listen(self.undo, operator, partial(shielded.on_hiding, operation))
        self.undo.callback(self._stop_following)
        return steps

    def restart(self, ledger: Ledger) -> None:
        """Begin afresh in a forked child. The hooks stay, because others may have patched over them."""
        optimizers = self.steps.optimizers if self.steps else []
        has_checks = self.steps.guards.has_checks if self.steps else None
        self._stop_following()
        self._begin(ledger)
        if self._hooks:
            self._hooks.listener = self._listener_for(self._track_steps(optimizers, has_checks))
            self.tracer.meter.end()  # most children only step an environment, and the others sample as they train
        self.trace_if_due()

    def close(self, error: BaseException | None = None, is_early: bool | None = None) -> None:
        """Account for the end of the run, and stop tracing. The hooks stay until `undo` is closed.

        `error` is what ended the run. `is_early` says whether it fell short of its plan, where there was one.
        """
        self._shielded(self).account_for_the_end(error, True if error else is_early)
        self.tracer.stop()

    def pause(self, error: BaseException | None) -> None:
        """Account for the end of a task, after which the process may get another or be killed. It may have raised."""
        self._shielded(self).account_for_a_pause(error)

    def trace_if_due(self) -> None:
        """Start the tracer, if this is a replay that has reached the update to trace from."""
        replay, observation = self.ledger.trace_plan, self.ledger.observation
        if replay is None or replay.follows_learner or self.tracer.is_on or observation.harm:
            return
        if observation.own_updates >= max(replay.trace_from, 1 if replay.waits_for_an_update else 0):
            self.tracer.start()

    def hand_over(self, listener: TorchListener) -> None:
        """Stop watching for good, and give torch's events to this listener. The tracer can still be used."""
        self._stop_following()
        self._detectors.silence()
        self.ledger.on_harm.clear()
        self.ledger.on_news.clear()
        numpy_events.take_over(self.tracer.on_warning)
        if self._hooks:
            self._hooks.hand_over(listener)

    def follow_the_set_up(self, is_at_length: bool) -> None:
        """Measure the user's code from here for a while, since it may be preparing data or settings."""
        self._shielded(self).on_setting_up(is_at_length)

    def step_aside(self) -> None:
        """Follow no statement on this thread until `come_back`, as while it imports a library."""
        this_threads_follower().step_aside()

    def come_back(self) -> None:
        this_threads_follower().come_back()

    def counts(self, optimizer: Any) -> bool:
        return self.counted is None or optimizer is self.counted

    def check_values(self, name: str, values: Sequence[object]) -> None:
        with self.tracer.paused():
            for detector in self._detectors["on_values"]:
                detector.on_values(name, values)

    def log_hazard(self, value: Any, alarm: float | None) -> None:
        with self.tracer.paused():
            for detector in self._detectors["on_hazard"]:
                detector.on_hazard(value, alarm)

    def catch_up(self) -> None:
        """Count any hand-written update that is over, and take and judge the readings that were put off."""
        self._shielded(self).settle()

    def check_exit(self, stop: BaseException) -> None:
        """Count something that is usually no failure, such as an exit, as a crash if a non-finite value caused it."""
        self._shielded(self).on_possible_error(stop)

    # Events. They are called through `_shielded`.

    def on_numpy_warning(self, message: str, frame: FrameType) -> None:
        self._leave_routine()
        with self.tracer.paused():
            for detector in self._detectors["on_numpy_warning"]:
                detector.on_numpy_warning(message, frame)
        if self.steps:
            self.steps.guards.on_numpy_warning(frame)

    def on_setting_up(self, is_at_length: bool) -> None:
        if not (self.ledger.is_harmed or self.ledger.observation.unwatched or self.tracer.is_on):
            self._leave_routine()
            self.tracer.meter.follow_the_set_up(is_at_length)

    def on_hiding(self, operation: str, values: Any) -> None:
        for detector in self._detectors["on_hiding"]:
            detector.on_hiding(operation, values)

    def on_save(self, arguments: list[object]) -> None:
        with self.tracer.paused():
            for detector in self._detectors["on_save"]:
                detector.on_save(arguments)

    def on_guarded_value(self, frame: FrameType, error: BaseException | None) -> None:
        if self.steps and self.steps.listener:
            self.steps.listener.on_guarded_value(frame, error)

    def on_hold(self, watched: WatchedOptimizer, hold: Hold) -> None:
        self._leave_routine()
        if self.steps:
            self.steps.on_hold(watched, hold)
            self.note_harm_if_it_ends()

    def on_idle_guard(self) -> None:
        if self.steps:
            self.steps.withdraw_hold()
            self.note_harm_if_it_ends()

    def on_unfollowed(self, reason: str) -> None:
        self.ledger.stand_aside(reason)

    def note_harm_if_it_ends(self) -> None:
        if self.ledger.is_lean:  # only a script's process can end unseen
            with self.tracer.paused():
                harms = (detector.harm_if_it_ends() for detector in self._detectors["harm_if_it_ends"])
                self.ledger.expect(None if self.ledger.is_harmed else next(filter(None, harms), None))

    def on_thread_death(self, error: BaseException) -> None:
        if not isinstance(error, SystemExit):
            self.on_error(error)
        elif not self.ledger.is_harmed:  # or it may be nanbench that has ended the thread
            self.on_possible_error(error)

    def on_failed_task(self, task: object, error: BaseException | None) -> None:
        self._leave_routine()
        with self.tracer.paused():
            for detector in self._detectors["on_failed_task"]:
                detector.on_failed_task(task, error)

    def on_possible_error(self, error: BaseException) -> None:
        with self.tracer.paused():
            is_numerical = crashes.describe(error, self.frames).numerical
        if is_numerical:
            self.on_error(error)

    def on_error(self, error: BaseException) -> None:
        if cause := next(filter(devices.follows_a_device_assert, crashes.chain_of(error)), None):
            self._stop_watching()
            record_device_assert(self.ledger, describe_crash(cause, False, "", self.frames))
            return
        if not self._detectors["on_error"]:  # watching has stopped
            self._record_unexamined(error)
        try:
            if self.steps and self.steps.listener:
                self.steps.listener.on_error(error)
            self.settle()
            with self.tracer.paused():
                for detector in self._detectors["on_error"]:
                    detector.on_error(error)
        except Exception:  # the error may have left the device unreadable, and must not be lost with it
            self._record_unexamined(error)
            raise
        self._error = error
        try:
            self.ledger.stamp()
        finally:
            self._error = None

    def account_for_the_end(self, error: BaseException | None, is_early: bool | None) -> None:
        if error:
            self.on_error(error)
        self.settle()
        if self.steps:
            self.steps.guards.at_end()
        self.ledger.stamp()
        with self.tracer.paused():
            for detector in self._detectors["at_end"]:
                detector.at_end(is_early)
        self.ledger.stamp()
        self.ledger.expect(None)
        self._close_the_record()

    def account_for_a_pause(self, error: BaseException | None) -> None:
        if self._running_threads():
            return
        if error:
            self.on_possible_error(error)
        self.settle()
        if error is None or self.ledger.is_harmed:
            self._close_the_record()
        else:
            self.ledger.reopen()

    def _close_the_record(self) -> None:
        if self.steps and self.steps.has_lost_track:
            self.ledger.stand_aside(_LOST_TRACK)
        self.ledger.close(self._running_threads())

    @property
    def has_trained(self) -> bool:
        """Whether any thread of this process has trained."""
        return bool(self.steps and self.steps.threads)

    def _running_threads(self) -> list[str]:
        """Returns the names of the other threads that have trained and are still running."""
        others = set(self.steps.threads.values() if self.steps else ())
        others -= {threading.current_thread(), threading.main_thread()}
        return [thread.name for thread in others if thread.is_alive()]

    def settle(self) -> None:
        self._leave_routine()
        if self.steps:
            if devices.is_capturing():
                return
            self.steps.flush()
        with self.tracer.paused():
            self._checks.settle()
            for detector in self._detectors["catch_up"]:
                detector.catch_up()
        self.note_harm_if_it_ends()

    def _settle_if_training(self) -> None:
        if self.steps and threading.get_ident() in self.steps.threads:
            self.settle()

    def _answer_fault(self, fault: Exception) -> bool:
        """Deal with an exception from the probe's own work. Returns False if it is to be raised."""
        if isinstance(fault, (NonFiniteError, WatchWarning)):  # those are meant to be raised
            return False
        note_swallowed()
        if isinstance(fault, devices.Unsupported):
            self._give_up(str(fault))
        elif devices.is_device_assert(fault):  # the training code meets it too, at its next use of the device
            self._stop_watching()
            record_device_assert(self.ledger, None)
        elif self._forgiving:
            self.ledger.go_blind(fault)
            self._stop_following()
        else:
            return False
        return True

    def _record_unexamined(self, error: BaseException) -> None:
        self.ledger.record_crash(describe_crash(error, False, "Its values could not be read.", self.frames))

    def _give_up(self, reason: str) -> None:
        self._stop_watching()
        self.ledger.stand_aside(reason)

    def _stop_watching(self) -> None:
        """Read no tensor from now on."""
        self._leave_routine()
        self._stop_following()
        self._detectors.silence()
        self._checks.clear()
        self.steps = self.routine = None
        if self._hooks:
            self._hooks.mute()

    def _stop_following(self) -> None:
        self.tracer.stop()
        for detector in self._detectors["stop"]:
            detector.stop()
        if self.steps and self._guard_hooks:
            self._guard_hooks.listener = None
            self.steps.guards.stop()

    def _finish_update(self, optimizers: list[Any]) -> None:
        if self.counted is not None and not any(map(self.counts, optimizers)):
            return
        with self.tracer.paused():
            self._checks.settle()
        # The last hand-written update of a thread that has ended is counted by another.
        self.ledger.finish_update(self.steps is not None and self.steps.trains_in_a_thread)
        if self.ledger.trace_plan:
            self.trace_if_due()
        with self.tracer.paused():
            for detector in self._detectors["after_update"]:
                detector.after_update()
        if self.tracer.window or self.tracer.is_on:
            self.tracer.count_update()
        self.note_harm_if_it_ends()
        for listener in self.on_update:
            listener()

    def _on_harm(self, harm: Harm) -> None:
        self.tracer.stop()
        if harm.is_examined:
            self.tracer.meter.read_stack(crashes.failing_stack(self._error, self.frames) if self._error else ())
            self.tracer.meter.note_definitions()
            self.ledger.record_flow(self.tracer.meter.flow)
        for detector in self._detectors["on_harm"]:
            detector.on_harm(harm)

    def _on_recovery(self, incident: Incident) -> None:
        for detector in self._detectors["on_recovery"]:
            detector.on_recovery(incident)

    def _add_detectors(self, library: str) -> None:
        for entry in CATALOGUE:
            if entry.needs == library:
                self._detectors.add(entry.load()(self.ledger, self.tracer, self._checks))

    def _track_steps(self, optimizers: Sequence[Any], has_checks: bool | None = None) -> StepTracker:
        from nanbench.probe.hooks.guard_events import GuardHooks
        from nanbench.probe.steps.guards import Guards
        from nanbench.probe.steps.tracker import StepTracker

        hooks = self._guard_hooks = self._guard_hooks or GuardHooks(self.undo)
        guards = Guards(self.tracer, hooks, self._shielded(self), has_checks)
        hooks.listener = self._shielded(guards)
        self._add_detectors("torch")
        self.tracer.include_torch()
        self.steps = StepTracker(self._detectors, self.ledger, self.tracer, self._checks, guards, self._finish_update)
        for optimizer in optimizers:
            self.steps.adopt(optimizer, is_old=True)
        return self.steps

    def _listener_for(self, steps: StepTracker) -> TorchListener:
        from nanbench.probe.steps.routine import Routine

        if self.ledger.is_lean and not self.ledger.trace_plan:
            self.routine = Routine(steps, self._shielded(steps), self._routine_allowance)
        return self.routine or self._shielded(steps)

    def _routine_allowance(self) -> int:
        """Returns how many of the coming updates no detector needs to see, unless something happens in them."""
        ledger = self.ledger
        if (
            ledger.is_harmed
            or ledger.observation.is_blind
            or self.tracer.window
            or not (self.steps and self.steps.is_at_rest)
        ):
            return 0
        due = min(detector.next_update_to_see() for detector in self._detectors["next_update_to_see"])
        return max(0, due - 1 - ledger.observation.own_updates)

    def _leave_routine(self) -> None:
        if self.routine:
            self.routine.leave()

    def _shielded(self, target: Target) -> Target:
        return cast(Target, Shield(target, lambda: self.ledger.observation.is_blind, self._answer_fault))


class Shield:
    """Stands in for an object, and passes its methods' exceptions to `answer`, which says if they are dealt with.

    While `is_off()`, the methods are not called.
    """

    def __init__(self, target: object, is_off: Callable[[], bool], answer: Callable[[Exception], bool]) -> None:
        self._target, self._is_off, self._answer = target, is_off, answer

    def __getattr__(self, name: str) -> Callable[..., None]:
        method = getattr(self._target, name)

        def call(*args: object) -> None:
            if not self._is_off():
                try:
                    method(*args)
                except Exception as fault:
                    if not self._answer(fault):
                        raise

        setattr(self, name, call)
        return call
