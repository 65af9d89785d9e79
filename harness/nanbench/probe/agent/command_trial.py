"""What a script's process does in a trial of a command, beyond being watched."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING

from nanbench.evidence.observation import SAMPLED, Harm
from nanbench.evidence.outcome import POISON_DETECTORS
from nanbench.evidence.plans import TracePlan, TrialPlan
from nanbench.probe.agent import episodes
from nanbench.probe.agent.imports import ImportWatch
from nanbench.probe.agent.shared_folder import HAS_TRAINED, ON_CUDA, WITH_OPTIMIZER, SharedFolder
from nanbench.probe.steps.ledger import Ledger
from nanbench.probe.steps.progress import Progress

if TYPE_CHECKING:
    from nanbench.probe.core import Probe


class CommandTrial:
    """Applies the variant's remedies, reports episodes, and calls `stop` when the trial is over.

    It is over when its processes together have spent the budget, or at the end of an update that leaves one
    poisoned, and any aftermath. Unlike in a diagnosis, bad gradients are let into their step, since a fix that keeps
    them from the weights has to be told from one that does not.
    """

    def __init__(self, plan: TrialPlan, shared: SharedFolder, stop: Callable[[], None]) -> None:
        self._plan, self._shared, self._stop = plan, shared, stop
        self._probe: Probe | None = None
        self.is_running = True

    def begin(self, process: str, trace_plan: TracePlan | None) -> Ledger:
        """Returns the process's ledger: when it starts, and again in a forked child."""
        self._progress = Progress.join(self._shared.progress)
        self._ledger = Ledger(process, trace_plan, progress=self._progress, is_trial=True)
        self._ledger.precedent = self._plan.precedent
        self._ledger.on_harm.append(self._on_harm)
        self._ledger.on_news.append(self._date_events)
        self._ledger.on_rank = self._count_alone_if_a_later_rank
        episodes.listen(self)
        return self._ledger

    def install(self, imports: ImportWatch) -> None:
        for library in ("gymnasium", "gym"):
            imports.when_imported(f"{library}.core", episodes.watch_classes)

    def watch_torch(self, undo: ExitStack) -> None:
        from nanbench.probe.remedies import apply_remedies

        apply_remedies(undo, self._plan.grad_clip, self._plan.skip_bad_updates, self._plan.lr_factor)

    def follow(self, probe: Probe) -> None:
        """Begin with a probe that is watching torch."""
        self._probe = probe

    def on_update(self) -> None:
        observation, steps = self._ledger.observation, self._probe.steps if self._probe else None
        if observation.own_updates == 1 and steps:
            if steps.optimizers:
                self._shared.raise_flag(WITH_OPTIMIZER)
            if any(parameter.is_cuda for watched in steps.reached for parameter in watched.parameters()):
                self._shared.raise_flag(ON_CUDA)
            self._shared.raise_flag(HAS_TRAINED)
        if any(name in observation.detections for name in POISON_DETECTORS):
            self._stop_after_the_aftermath()
        self._stop_if_over()

    def on_env_values(self, *values: object, steps: int = 0) -> None:
        if steps and self.is_running:
            self._progress.finish_update(steps, count=0)
        if self._probe and self.is_running and not self._ledger.has_fired("env_io"):
            self._probe.check_values("env_io", values)
            if self._ledger.has_fired("env_io"):
                self._ledger.tell_news()

    def on_episode(self, total_reward: float) -> None:
        if self.is_running:
            self._shared.record_episode(self._progress.updates, total_reward)

    def _count_alone_if_a_later_rank(self, rank: int) -> None:
        """The ranks of a process group take each step together, so only the first adds to the trial's count."""
        if rank and self._progress.is_shared:
            self._progress.stop_sharing()
            self._progress.set_updates(0)

    def _on_harm(self, harm: Harm) -> None:
        is_lasting = harm.kind in (*POISON_DETECTORS, "refused", *SAMPLED)
        if harm.is_confirmed and (is_lasting or self._plan.is_baseline):
            self._stop_after_the_aftermath()

    def _stop_after_the_aftermath(self) -> None:
        self._progress.stop_by(self._progress.updates + self._plan.aftermath if self._plan.aftermath else 0)

    def _date_events(self) -> None:
        """Give events their update at once in an environment's process, which has no update's end to wait for."""
        if not (self._ledger.observation.own_updates or self._ledger.is_harmed):
            self._ledger.stamp()

    def _stop_if_over(self) -> None:
        if self.is_running and self._progress.updates >= self._progress.stop_at:
            self.is_running = False
            self._stop()
