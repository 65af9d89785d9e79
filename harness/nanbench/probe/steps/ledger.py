"""The ledger, which keeps one process's `Observation`."""

from __future__ import annotations

import math
import time
from collections import Counter
from collections.abc import Callable

from nanbench.evidence.causes import EarlyWarning
from nanbench.evidence.flow import Flow
from nanbench.evidence.observation import (
    POISONING,
    Alarm,
    Crash,
    Curve,
    Harm,
    HarmKind,
    Incident,
    Moment,
    Observation,
    UpdateRow,
)
from nanbench.evidence.origin import HABITUAL, Origin
from nanbench.evidence.plans import TracePlan
from nanbench.evidence.precedent import Followed, Precedent
from nanbench.evidence.swallowed import SWALLOWED, note_swallowed
from nanbench.evidence.text import clipped
from nanbench.probe.follow.schedule import Schedule
from nanbench.probe.steps.progress import Progress

_RECENT_UPDATES = 40
_LANDMARK_SPACING = 1.2
# Tracing can send torch down other kernels, and a GPU may add in another order.
_TOLERANCE = 1e-3
_MOST_EXPORTS, _MOST_ALARMS, _MOST_RATES = 16, 8, 16
_ALWAYS_EXAMINED, _MOST_INCIDENTS = 8, 32


class Ledger:
    """Records what the detectors report, and is the only writer of an `Observation`.

    Events wait until their update ends and get its number then, because processes that share a count cannot know
    the number sooner. Only each detector's first event and one harm are kept, so the record stays small. A harm
    stands until the run recovers from it. A process has one ledger, which its threads share without a lock. A forked
    child is given a new one.
    """

    def __init__(
        self,
        process: str = "main",
        trace_plan: TracePlan | None = None,
        progress: Progress | None = None,
        started: float | None = None,
        is_lean: bool = False,
        is_trial: bool = False,
        may_recover: bool = False,
    ) -> None:
        self.observation = Observation(process, swallowed=SWALLOWED)
        self.trace_plan = trace_plan
        """When to trace, with what is known from the first run if this run repeats it."""
        self.progress = progress or Progress()
        self.started = started or time.time()
        self.is_lean = is_lean
        """Whether weights may go unread and routine updates be counted late. That needs a count of its own."""
        self.is_trial = is_trial
        """Whether detection points are compared between runs, so that none may depend on the clock."""
        self.may_recover = may_recover
        """Whether the run is let go on after a harm, and is judged by what it then does."""
        self.skipping_since: float | None = None
        """The clock since which an optimizer's steps have all been skipped, once that has lasted."""
        self.is_rewriting = False
        """Whether an optimizer has taken no good step since the script last rewrote its gradients."""
        self.left_to_the_scenario: frozenset[str] = frozenset()
        """The scenario's own detectors. `headroom` and `gradient_spike` give way to one that has their name."""
        self.precedent: Precedent | None = None
        """How the baseline failed, in a variant's trial."""
        self.on_warning: list[Callable[[EarlyWarning], None]] = []
        self.on_alarm: list[Callable[[Alarm], None]] = []
        self.count_routine_updates: Callable[[], None] = lambda: None
        """Brings the counts up to date, for an event that comes between routine updates and proves to matter."""
        self.catch_up: Callable[[], None] = lambda: None
        """Does that, and takes the readings that were put off, for an event that an earlier harm may explain."""
        self.updates_of_the_learner: Callable[[], int] = lambda: 0
        """Gives the count by which a process that takes no updates, such as an environment's, dates its values."""
        self.on_rank: Callable[[int], None] = lambda rank: None
        self.on_harm: list[Callable[[Harm], None]] = []
        self.on_recovery: list[Callable[[Incident], None]] = []
        self.on_news: list[Callable[[], None]] = []
        """Called for what must be reported at once, because a process with no updates may be killed at any time."""
        self._fired: dict[str, float] = {}
        self._harm: tuple[HarmKind, list[str], Origin | None] | None = None
        self._measures: dict[str, float] = {}
        self._uncounted_steps = 0
        self._next_landmark = 0
        self._examined: Counter[bool] = Counter()
        """The number of harms that have been examined, by whether their gradients were rewritten."""
        self.schedule = Schedule(is_timed=not is_trial)

    @property
    def followed(self) -> Followed:
        """The record of what this trial has seen of its precedent, which the detectors that follow it fill in."""
        self.observation.followed = self.observation.followed or Followed()
        return self.observation.followed

    def has_fired(self, detector: str) -> bool:
        return detector in self._fired or detector in self.observation.detections

    def fire(self, detector: str, message: str | None = None, clock: float | None = None) -> None:
        """Record that a detector saw a non-finite value in the update in progress."""
        if not self.has_fired(detector):
            self._fired[detector] = clock or time.time()
            if message:
                self.observation.messages[detector] = message

    @property
    def is_harmed(self) -> bool:
        return self._harm is not None or self.observation.harm is not None

    @property
    def poisoned_since(self) -> float | None:
        """The clock after which what this process saves is not to be trusted."""
        expected = self.observation.harm_if_it_ends
        harm = self.observation.harm or (expected if expected and expected.kind == "other_weights" else None)
        return harm.moment.clock if harm else self.skipping_since

    def harm(self, kind: HarmKind, tensors: list[str], origin: Origin | None) -> None:
        """Record harm that was done in the update in progress."""
        if not (self.is_harmed or self._is_let_pass(self.observation.own_updates + 1)):
            self._harm = (kind, tensors, origin)

    def declare(self, harm: Harm) -> None:
        """Record harm whose moment is known, and tell the listeners."""
        if not harm.is_rewritten:
            self.observation.harm = harm
        began, pace = time.perf_counter(), self.schedule.examinations
        has_had_many = self._examined[harm.is_rewritten] >= _ALWAYS_EXAMINED
        harm.is_examined = not (has_had_many and harm.kind in POISONING) or pace.is_due()
        for listener in self.on_harm:
            listener(harm)
        if harm.is_examined:
            self._examined[harm.is_rewritten] += 1
            pace.count_a_turn(began=began, seconds=time.perf_counter() - began)

    def recover(self, incident: Incident) -> Incident:
        """Record that the run has got over a harm, so that it can be harmed anew. Returns the record that counts it."""
        observation, incidents, record = self.observation, self.observation.incidents, incident
        if incident not in incidents:
            incident.detections = dict(observation.detections)
            incident.flow = observation.flow if len(incidents) < _ALWAYS_EXAMINED else None
            if incidents and not (incident.harm.is_examined and len(incidents) < _MOST_INCIDENTS):
                record = next((e for e in reversed(incidents) if e.recovery == incident.recovery), incidents[-1])
                record.count += 1
                record.lost_updates += incident.lost_updates
            else:
                incidents.append(incident)
        if observation.harm is incident.harm:
            observation.withdraw_harm()
        for listener in self.on_recovery:
            listener(incident)
        return record

    def relapse(self, incident: Incident, why: str = "") -> None:
        """Record that an incident was not over after all. Its harm has been dealt with, so no listener hears of it."""
        self.observation.fail_after_all(incident, why)
        self.tell_news()

    def _is_let_pass(self, own_update: int) -> bool:
        return self.trace_plan is not None and own_update < self.trace_plan.recovers_before

    def harm_late(self, update: int, tensors: list[str], origin: Origin | None) -> None:
        """Record non-finite weights that were read only after their update."""
        self.stamp()
        moment = self.observation.detections.setdefault("weights", self.moment(update))
        if not (self.is_harmed or self._is_let_pass(update)):
            self.declare(Harm("weights", moment, update, self.observation.rollout_start, tensors, origin))

    def measure_late(self, update: int, weight_norm: float) -> None:
        for row in self.observation.recent:
            if row.update == update:
                row.weight_norm = weight_norm

    def traced_update(self) -> int:
        """Returns the update in progress. All that is traced after the harm is the harmed update, done again."""
        if self.observation.harm:
            return self.observation.harm.moment.update
        return (self.progress.updates or self.updates_of_the_learner()) + 1

    def moment(self, update: int, clock: float | None = None) -> Moment:
        clock = clock or time.time()
        return Moment(update, self.progress.env_steps + self._uncounted_steps, clock - self.started, clock)

    def harm_now(self, kind: HarmKind, origin: Origin | None) -> Harm:
        """Returns harm that is dated to the update in progress, for a detector that may declare it later."""
        observation, moment = self.observation, self.moment(self.progress.updates + 1)
        return Harm(kind, moment, observation.own_updates + 1, observation.rollout_start, origin=origin)

    def measure(self, name: str, value: float) -> None:
        """Record this update's loss, or a norm. The last value is kept, unless an earlier one is not finite."""
        if math.isfinite(self._measures.get(name, 0.0)):
            self._measures[name] = value

    @property
    def is_loss_bad(self) -> bool:
        """Whether a loss of the update in progress is known not to be finite."""
        return not math.isfinite(self._measures.get("loss", 0.0))

    def finish_update(self, in_a_thread: bool) -> None:
        update = self.progress.finish_update(self._uncounted_steps)
        measures, self._measures, self._uncounted_steps = self._measures, {}, 0
        observation, gradient_norm, weight_norm = self.observation, measures.get("gradients"), measures.get("weights")
        if observation.harm is None:
            observation.recent.append(UpdateRow(update, measures.get("loss"), gradient_norm, weight_norm))
            del observation.recent[:-_RECENT_UPDATES]
            if weight_norm is not None and self._harm is None:
                self.pass_landmark(observation.own_updates + 1, weight_norm)
        if gradient_norm is not None:
            if not math.isfinite(gradient_norm):
                observation.bad_gradient_updates += 1
            self.plot("gradient_norm", gradient_norm, update)
        observation.trains_in_a_thread, observation.is_closed = in_a_thread, False
        if self._fired or self._harm:
            self.stamp(update)
        observation.own_updates += 1

    def finish_routine_updates(self, measures: list[tuple[float | None, float]]) -> None:
        """Count updates in which nothing happened, given each one's loss and gradient norm."""
        observation, first = self.observation, self.progress.updates + 1
        self.progress.finish_update(0, count=len(measures))
        observation.own_updates += len(measures)
        rows = [UpdateRow(update, loss, norm, None) for update, (loss, norm) in enumerate(measures, first)]
        observation.recent = [*observation.recent, *rows][-_RECENT_UPDATES:]
        for update, (_, norm) in enumerate(measures, first):
            self.plot("gradient_norm", norm, update)

    def stamp(self, update: int | None = None) -> None:
        """Give the waiting events an update number: by default, that of the update in progress."""
        if not self._fired and self._harm is None:
            return
        observation, update = self.observation, update or self.progress.updates + 1
        fired, self._fired = self._fired, {}
        observation.detections.update({name: self.moment(update, clock) for name, clock in fired.items()})
        if self._harm:
            (kind, tensors, origin), self._harm = self._harm, None
            moment = self.moment(update, max(fired.values(), default=None))
            if self._measures:  # the update is cut short, before its step
                observation.recent.append(UpdateRow(update, *map(self._measures.get, ("loss", "gradients", "weights"))))
            self.declare(Harm(kind, moment, observation.own_updates + 1, observation.rollout_start, tensors, origin))

    def pass_landmark(self, update: int, weight_norm: float) -> None:
        """Keep a thinning series of weight norms, and compare a replay's with the first run's.

        Update 0 stands for the weights that training began with.
        """
        if update >= self._next_landmark:
            self.observation.landmarks[update] = weight_norm
            self._next_landmark = math.ceil(update * _LANDMARK_SPACING)
        expected = self.trace_plan.landmarks.get(update) if self.trace_plan else None
        if expected is not None and self.observation.diverged_at is None:
            alike = math.isclose(weight_norm, expected, rel_tol=_TOLERANCE) or str(weight_norm) == str(expected)
            if not alike:
                self.observation.diverged_at = max(1, update)

    def count_good_step(self, began: float) -> None:
        """Record a good step of weights that took their first at this clock."""
        self.observation.newest_began = max(self.observation.newest_began, began)

    def count_env_steps(self, steps: int) -> None:
        if not self._uncounted_steps:
            self.observation.rollout_start = self.observation.own_updates
        self._uncounted_steps += steps
        self.observation.env_steps += steps

    def count_skip(self, in_a_row: int) -> None:
        self.observation.skipped_updates += 1
        self.observation.skips_in_a_row = in_a_row

    def count_held_back(self, guard: str, moment: Moment) -> None:
        self.observation.held_back[guard] = self.observation.held_back.get(guard, 0) + 1
        self.observation.first_held_back = self.observation.first_held_back or moment

    def expect(self, harm: Harm | None) -> None:
        """Record the harm that stands if the process ends now."""
        known, self.observation.harm_if_it_ends = self.observation.harm_if_it_ends, harm
        if (known and (known.kind, known.is_confirmed)) != (harm and (harm.kind, harm.is_confirmed)):
            self.tell_news()

    def count_scaler_skip(self) -> None:
        self.observation.scaler_skips += 1

    def end_skip_streak(self) -> None:
        self.observation.skips_in_a_row = 0

    def plot(self, curve: str, value: float, update: int | None = None) -> None:
        curves = self.observation.curves
        if curve not in curves:
            curves[curve] = Curve()
        curves[curve].add(self.progress.updates if update is None else update, value)

    def record_learning_rates(self, rates: list[float]) -> None:
        self.observation.learning_rates = [*self.observation.learning_rates, *map(float, rates)][:_MOST_RATES]

    def record_movement(self, has_moved: bool) -> None:
        self.observation.has_moved = has_moved

    def record_hazard(self, value: float) -> None:
        peak = self.observation.hazard_peak
        self.observation.hazard_peak = value if peak is None else max(peak, value)
        self.plot("hazard", value, self.progress.updates + 1)

    def record_warning(self, origin: Origin) -> None:
        """Record numpy's first warning from some line."""
        observation = self.observation
        observation.numpy_warning = observation.numpy_warning or origin.detail
        observation.warned = [*observation.warned[1 - _MOST_EXPORTS :], origin]
        self.tell_news()

    def record_anomaly(self, places: list[tuple[str, int]]) -> None:
        self.observation.anomaly_places = places

    def warn(self, warning: EarlyWarning) -> None:
        self.observation.warnings.append(warning)
        self.tell_news()
        for listener in self.on_warning:
            listener(warning)

    def raise_alarm(self, alarm: Alarm) -> None:
        """Record a value that is heading for its limit. A run that keeps recovering could otherwise add any number."""
        if len(self.observation.alarms) < _MOST_ALARMS:
            self.observation.alarms.append(alarm)
            self.tell_news()
            for listener in self.on_alarm:
                listener(alarm)

    def withdraw(self, warning: EarlyWarning) -> None:
        """Remove a warning of something that has ended."""
        self.observation.warnings.remove(warning)
        self.tell_news()

    def record_flow(self, flow: Flow) -> None:
        if self.observation.flow is None:
            self.observation.flow = flow
            self.tell_news()

    def record_clean_until(self, update: int) -> None:
        self.observation.clean_until = update

    def record_gradient_pattern(self, norms: dict[str, float]) -> None:
        self.observation.gradient_pattern = norms

    def record_crash(self, crash: Crash) -> None:
        """Keep the first exception, unless a later one is the first that a value caused."""
        known = self.observation.crash
        if known is None or (crash.is_harm and not known.is_harm):
            self.observation.crash = crash
            self.tell_news()

    def record_export(self, origin: Origin) -> None:
        """Record a traced value that may have left this process, unless enough of its kind are on record."""
        exported = self.observation.exported
        alike = [e.clock for e in exported if (e.file, e.line, e.value) == (origin.file, origin.line, origin.value)]
        if origin.clock not in alike and len(alike) < HABITUAL:
            self.observation.exported = [*exported[1 - _MOST_EXPORTS :], origin]
            self.tell_news()

    def tell_news(self) -> None:
        for listener in self.on_news:
            listener()

    def note(self, sentence: str) -> None:
        if sentence not in self.observation.notes:
            self.observation.notes.append(sentence)
            self.tell_news()

    def record_rank(self, rank: int) -> None:
        self.observation.rank = rank
        self.on_rank(rank)

    def close(self, running_threads: list[str]) -> None:
        self.observation.is_closed, self.observation.running_threads = True, running_threads

    def reopen(self) -> None:
        self.observation.is_closed = False

    def stand_aside(self, reason: str) -> None:
        """Record why some or all of the training cannot be watched. Only the first reason is kept."""
        if not self.observation.unwatched:
            self.observation.unwatched = reason
            self.tell_news()

    def go_blind(self, fault: Exception) -> None:
        """Record that a fault of nanbench's own ended the watching."""
        note_swallowed()
        if not self.observation.is_blind:
            self.observation.is_blind = True
            why = f"{type(fault).__name__}: {fault}"
            self.note(clipped(f"Watching stopped after {self.observation.own_updates} updates ({why})", 300))
