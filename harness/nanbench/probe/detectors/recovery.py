"""The detector of a run that gets over its harm, as a rollback, a learning-rate finder and a sweep do."""

from __future__ import annotations

import math
import sys
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary, ref

import torch

from nanbench.evidence.causes import EarlyWarning
from nanbench.evidence.observation import FEWEST_SKIPS, POISONING, Harm, Incident, Recovery
from nanbench.probe.introspect.parameters import names_of, state_of
from nanbench.probe.steps import norms
from nanbench.probe.steps.checks import Check, CheckQueue
from nanbench.probe.steps.detector import Detector, RoutineStep
from nanbench.probe.steps.ledger import Ledger
from nanbench.probe.steps.optimizers import HUGE, WatchedOptimizer
from nanbench.probe.trace.tracer import Tracer

# A run keeps losing its updates if this share of its last stretch is lost, in this many incidents or an endless one.
_LAST_STRETCH, _SHARE_LOST, _FEWEST_INCIDENTS = 0.25, 0.1, 3
_MOST_LOSSES = 4096


class _Weights:
    """The weights that one optimizer had at its latest bad step. They are not kept alive."""

    def __init__(self, watched: WatchedOptimizer) -> None:
        self.watched, self.clock = watched, time.time()
        self._references = list(map(ref, watched.parameters()))
        self.were_spoiled = not self.are_finite()

    def alive(self) -> list[torch.Tensor]:
        return [weight for reference in self._references if (weight := reference()) is not None]

    def read(self) -> Check:
        return Check(norms.read([weight.detach() for weight in self.alive()]))

    def are_finite(self) -> bool:
        """Whether the weights are finite, and their optimizer's state too."""
        optimizer = self.watched.optimizer()
        state = [] if optimizer is None else state_of(optimizer, whole=True)
        return not (self.read().is_bad() or Check(norms.read(state)).is_bad())


@dataclass
class _Loss:
    """The updates that one incident has cost."""

    incident: Incident
    last_update: int
    count: int
    clock: float = 0.0
    """The clock at the latest lost update, for as long as the gradients are being rewritten."""
    warning: EarlyWarning | None = None
    """The warning that the rewriting has not ended."""


class RecoveryDetector(Detector):
    """Withdraws a harm once the run trains well again, and at the end puts one back if the run kept losing updates.

    Gradients that the script makes finite before their step cost that update and no more, so their harm never stands.
    Any other harm stands until there is a good step, and each set of harmed weights is finite again or left behind.
    Weights are left behind when they have been freed, or when an optimizer that was made since their last step trains.
    """

    def __init__(self, ledger: Ledger, tracer: Tracer, checks: CheckQueue) -> None:
        super().__init__(ledger, tracer, checks)
        self._began: WeakKeyDictionary[WatchedOptimizer, float] = WeakKeyDictionary()
        """The clock at each optimizer's first step."""
        self._made: WeakKeyDictionary[WatchedOptimizer, float] = WeakKeyDictionary()
        self._stepped: WatchedOptimizer | None = None
        self._were_gradients_bad = False
        self._open: Incident | None = None
        self._harmed: dict[int, _Weights] = {}
        """The harmed weights, by the id of their first tensor, since hand-written updates have no optimizer."""
        self._left_behind: dict[int, tuple[_Weights, Incident]] = {}
        self._restored_to: float | None = None
        self._last_restoring: tuple[float | None, int] = None, 0
        """The norm that the weights were last restored to, and the update."""
        self._rewriting: WeakKeyDictionary[WatchedOptimizer, _Loss] = WeakKeyDictionary()
        self._losses: deque[_Loss] = deque(maxlen=_MOST_LOSSES)

    @property
    def is_needed(self) -> bool:
        return self.ledger.may_recover

    def on_optimizer(self, watched: WatchedOptimizer) -> None:
        self._made.setdefault(watched, time.time())

    def before_backward(self, losses: list[torch.Tensor], reached: Sequence[WatchedOptimizer]) -> None:
        if self._open and not self.ledger.is_loss_bad:
            for watched in reached:
                if (weights := self._harmed.get(_key(watched))) and weights.were_spoiled:
                    self._restored_to = None if (check := weights.read()).is_bad() else check.total()

    def on_gradients_used(self, watched: WatchedOptimizer, gradients: Check) -> None:
        self._were_gradients_bad = True
        if self.ledger.is_harmed or gradients.is_rewritten:
            return
        if in_use := self._still_in_use(watched):
            weights, incident = self._left_behind.pop(in_use)
            self._open, self._harmed = incident, {in_use: weights}
            self.ledger.relapse(incident)
        elif watched.gradient_norm() < HUGE and not watched.read_weights(self.tracer).is_bad():
            gradients.is_rewritten = True
            self._count_rewritten(watched, gradients)

    def _still_in_use(self, watched: WatchedOptimizer) -> int | None:
        """Returns the key of spoiled weights that only seemed to be left behind, now that this optimizer is harmed.

        They are its own, which were waiting their turn, or those of a network that it was already training beside.
        """
        began = self._began.get(watched, math.inf)
        for key, (weights, _) in self._left_behind.items():
            if (key == _key(watched) or began < weights.clock) and weights.alive() and not weights.are_finite():
                return key
        return None

    def on_harm(self, harm: Harm) -> None:
        if harm.kind in POISONING and harm is self.ledger.observation.harm:
            self._open = self._incident(harm, "restored")
            if harm.kind != "gradients":  # it may have been found long after their step
                every = {_key(watched): _Weights(watched) for watched in list(self._began) if watched.parameters()}
                self._harmed = {key: weights for key, weights in every.items() if weights.were_spoiled}

    def after_step(self, watched: WatchedOptimizer) -> None:
        self._stepped = watched
        if watched not in self._began:
            self._began[watched] = time.time()

    def after_update(self) -> None:
        stepped, is_bad, self._stepped, self._were_gradients_bad = self._stepped, self._were_gradients_bad, None, False
        if stepped is None:
            return
        if self._open and ((weights := _Weights(stepped)).were_spoiled or is_bad):
            self._harmed[_key(stepped)] = weights
            self._open.lost_updates += 1
        elif not is_bad:
            self.ledger.count_good_step(self._began[stepped])
            self._end_rewriting(stepped)
            if self._open:
                self._after_a_good_step(self._open, stepped)

    def after_routine_updates(self, updates: Sequence[RoutineStep]) -> None:
        if self._rewriting:
            for _, watched, _ in updates:
                self._end_rewriting(watched)

    def harm_if_it_ends(self) -> Harm | None:
        relapse = self._relapse()
        return relapse[0].harm if relapse else None

    def at_end(self, is_early: bool | None) -> None:
        if relapse := self._relapse():
            self.ledger.relapse(*relapse)

    def _relapse(self) -> tuple[Incident, str] | None:
        """Returns the incident that fails the run if it ends now, and a sentence on why."""
        if self.ledger.is_harmed or not self._losses:
            return None
        updates = self.ledger.observation.own_updates
        since = int(updates * (1 - _LAST_STRETCH))
        if len(self._losses) == _MOST_LOSSES:  # earlier ones have been forgotten
            since = max(since, self._losses[0].last_update)
        late = [loss for loss in self._losses if loss.last_update > since]
        lost = min(sum(loss.count for loss in late), updates - since)
        endless = [loss for loss in self._rewriting.values() if loss.clock > self.ledger.observation.newest_began]
        is_too_much = lost >= max(_FEWEST_INCIDENTS, _SHARE_LOST * (updates - since))
        if stuck := next((loss for loss in endless if is_too_much or loss.count >= FEWEST_SKIPS), None):
            return stuck.incident, f"The script rewrote the gradients of its last {stuck.count:,} steps."
        if is_too_much and len(late) >= _FEWEST_INCIDENTS:
            why = f"It got over that each time, but still lost {lost:,} of its last {updates - since:,} updates."
            return self._losses[0].incident, why
        return None

    def _count_rewritten(self, watched: WatchedOptimizer, gradients: Check) -> None:
        ledger = self.ledger
        if watched not in self._rewriting:
            harm = replace(ledger.harm_now("gradients", gradients.origin), is_rewritten=True)
            harm.tensors = gradients.bad_among(names_of(gradients.subjects))
            self.checks.settle()
            ledger.stamp()
            ledger.is_rewriting = True
            ledger.declare(harm)
            self._rewriting[watched] = _Loss(ledger.recover(self._incident(harm, "rewritten", 1)), 0, 0)
            self._losses.append(self._rewriting[watched])
        loss = self._rewriting[watched]
        if loss.count:  # the incident began with its first
            loss.incident.lost_updates += 1
        loss.last_update, loss.count, loss.clock = ledger.observation.own_updates + 1, loss.count + 1, time.time()
        if loss.count == FEWEST_SKIPS:
            self._warn(loss)

    def _warn(self, loss: _Loss) -> None:
        """Tell the user now, since only the end of the run can show that the rewriting was harm."""
        frames, update = self.tracer.frames, self.ledger.progress.updates + 1
        site = frames.responsible(frames.locate(sys._getframe()))
        file = frames.display(site.file)
        message = (
            f"The gradients of the last {loss.count:,} steps at {file}:{site.line} were not finite, and the script "
            "rewrote them. The run fails unless that ends."
        )
        loss.warning = EarlyWarning("skipping", update, file, site.line, "", message, excerpt=frames.excerpt(site))
        self.ledger.warn(loss.warning)

    def _end_rewriting(self, watched: WatchedOptimizer) -> None:
        if (loss := self._rewriting.pop(watched, None)) and loss.warning:
            self.ledger.withdraw(loss.warning)
        self.ledger.is_rewriting = bool(self._rewriting)

    def _after_a_good_step(self, incident: Incident, stepped: WatchedOptimizer) -> None:
        self._harmed.pop(_key(stepped), None)
        left = {key: each for key, each in self._harmed.items() if not _are_restored(each)}
        # An actor may take its first step after its critic's harm, but the two were made together.
        made = self._made.get(stepped, self._began[stepped])
        if any(each.alive() and each.clock > made for each in left.values()):
            return
        self._open, self._harmed, updates = None, {}, self.ledger.observation.own_updates
        incident.recovery = "replaced" if left else "restored"
        if left:
            still_alive = {key: pair for key, pair in self._left_behind.items() if pair[0].alive()}
            self._left_behind = still_alive | {key: (weights, incident) for key, weights in left.items()}
            self._losses.clear()
            self.ledger.recover(incident)
            return
        norm, update = self._last_restoring
        if norm is not None and norm == self._restored_to:  # it is back where it was, so all since then is lost
            incident.lost_updates = updates - update
        self._last_restoring, self._restored_to = (self._restored_to, updates), None
        self._losses.append(_Loss(self.ledger.recover(incident), updates, incident.lost_updates))

    def _incident(self, harm: Harm, recovery: Recovery, lost_updates: int = 0) -> Incident:
        frames = self.tracer.frames
        site = frames.locate(sys._getframe()).user if harm.is_examined else None
        return Incident(harm, frames.excerpt(site), recovery, lost_updates=lost_updates)


def _key(watched: WatchedOptimizer) -> int:
    return id(next(iter(watched.parameters()), None))


def _are_restored(weights: _Weights) -> bool:
    """Whether spoiled weights are finite again. Those that only got bad gradients need a good step of their own."""
    return weights.were_spoiled and bool(weights.alive()) and weights.are_finite()
