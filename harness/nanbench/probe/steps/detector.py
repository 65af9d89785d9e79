"""The base classes of detectors and of step listeners, which list every event that one can act on."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from types import FrameType
from typing import TYPE_CHECKING, Any

from nanbench.evidence.observation import Harm, Incident
from nanbench.probe.steps.checks import Check, CheckQueue
from nanbench.probe.steps.ledger import Ledger
from nanbench.probe.trace.tracer import Tracer

if TYPE_CHECKING:
    import torch

    from nanbench.probe.steps.guards import Hold
    from nanbench.probe.steps.optimizers import WatchedOptimizer

UPDATES_TO_SEE_A_RECOVERY = 64
"""The updates for which a variable may stay non-finite before a detector takes it to be spoiled for good."""

RoutineStep = tuple[int, "WatchedOptimizer", float]
"""A routine update's number, the optimizer that stepped in it, and the norm of its gradients."""


class Detector:
    """Watches one thing and tells the ledger.

    A subclass overrides the events that it needs, and is listed in `catalogue.py`. The probe makes one instance
    for each process. Events arrive on whichever thread caused them, with the tracer paused. A detector must change
    nothing in the run, and should put its readings of tensors in `checks`, because fetching one waits for the GPU.
    """

    def __init__(self, ledger: Ledger, tracer: Tracer, checks: CheckQueue) -> None:
        self.ledger, self.tracer, self.checks = ledger, tracer, checks

    @property
    def is_needed(self) -> bool:
        """Whether the detector has anything to do in this run."""
        return True

    def on_numpy_warning(self, message: str, frame: FrameType) -> None:
        """Called when numpy warns of overflow, division by zero or an invalid value."""

    def on_values(self, name: str, values: Sequence[object]) -> None:
        """Called when a scenario hands over values to be checked under that name."""

    def on_hiding(self, operation: str, values: Any) -> None:
        """Called with the array or tensor that `nan_to_num` or an argmax is about to be given."""

    def on_save(self, arguments: list[object]) -> None:
        """Called with the arguments of a save by torch, numpy or pickle, before anything is written."""

    def on_hazard(self, value: torch.Tensor | float, alarm: float | None) -> None:
        """Called when a scenario logs its hazard."""

    def on_optimizer(self, watched: WatchedOptimizer) -> None:
        """Called when an optimizer has been made, or given new state or parameters."""

    def before_first_backward(self, reached: Sequence[WatchedOptimizer]) -> None:
        """Called once, with the optimizers that the first backward() may give gradients to."""

    def before_backward(self, losses: list[torch.Tensor], reached: Sequence[WatchedOptimizer]) -> None:
        """Called with what was passed to backward(), and the optimizers that it may give gradients to."""

    def on_gradients(self, watched: WatchedOptimizer, gradients: Check) -> None:
        """Called when an optimizer's raw gradients have been read."""

    def on_gradients_used(self, watched: WatchedOptimizer, gradients: Check) -> None:
        """Called when a step is taken with bad gradients, even if they have been rewritten since."""

    def on_hold(self, watched: WatchedOptimizer, hold: Hold | None) -> None:
        """Called when a guard has held back an update. A skip follows, or the run's end, or None to withdraw it."""

    def on_skip(self, watched: WatchedOptimizer) -> None:
        """Called when an optimizer's update was left out because of non-finite gradients, or by a guard."""

    def after_step(self, watched: WatchedOptimizer) -> None:
        """Called after any optimizer's step(), which may have had no gradients to use."""

    def after_update(self) -> None:
        """Called when an update has been counted and its checks have been settled."""

    def next_update_to_see(self) -> int:
        """Returns the next update that must bring it events even if it is routine. See `Routine`."""
        return sys.maxsize

    def after_routine_updates(self, updates: Sequence[RoutineStep]) -> None:
        """Called in the place of their events."""

    def catch_up(self) -> None:
        """Called for any reading that was put off: before an error is judged, a file is changed or the run ends."""

    def on_harm(self, harm: Harm) -> None:
        """Called when any detector's harm has been recorded, before a front acts on it."""

    def on_recovery(self, incident: Incident) -> None:
        """Called when the run has got over a harm, and can be harmed anew."""

    def stop(self) -> None:
        """Called when the watching ends, for a detector that follows statements itself."""

    def on_error(self, error: BaseException) -> None:
        """Called when an exception ends the run or one of its threads."""

    def on_failed_task(self, task: object, error: BaseException | None) -> None:
        """Called when a pool's task raises, and again with no error if the script fetches the task's outcome."""

    def harm_if_it_ends(self) -> Harm | None:
        """Returns the harm that `at_end` would declare, by what has been read so far, and changes nothing."""
        return None

    def at_end(self, is_early: bool | None) -> None:
        """Called when the run ends. `is_early` says whether it fell short of its plan, and is None if it had none."""


class Detectors(dict[str, list[Detector]]):
    """Lists the detectors that act on each event. Calling the others too would cost a share of every update."""

    def __init__(self) -> None:
        super().__init__(
            {event: [] for event, method in vars(Detector).items() if callable(method) and not event.startswith("_")}
        )

    def silence(self) -> None:
        for listeners in self.values():
            listeners.clear()

    def add(self, detector: Detector) -> None:
        if detector.is_needed:
            for event, listeners in self.items():
                if getattr(type(detector), event) is not getattr(Detector, event):
                    listeners.append(detector)


class StepListener:
    """A front's way to act before bad gradients are used. With one, they are judged before each step, not after it."""

    def after_backward(self, losses: list[torch.Tensor], bad: list[torch.Tensor] | None) -> None:
        """Called after each backward(). If it made non-finite gradients, `bad` has the parameters that kept one."""

    def on_bad_gradients_at_step(self, bad: list[torch.Tensor]) -> None:
        """Called when a step finds non-finite gradients that no backward() was seen to make."""

    def before_step(self, watched: WatchedOptimizer) -> None:
        """Called when a step has been assessed, and is about to change the weights."""

    def after_step(self) -> None:
        """Called when that step has been judged."""

    def on_guarded_value(self, frame: FrameType, error: BaseException | None) -> None:
        """Called when a guard has met a non-finite value, by the check that this frame is running or by an error."""

    def on_skip(self) -> None:
        """Called when non-finite gradients have been dropped without a step, or a guard's hold has become a skip."""

    def on_error(self, error: BaseException) -> None:
        """Called with an exception that ends the run or a thread, before it is judged."""
