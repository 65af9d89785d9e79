"""The detector that samples a run's values, for its early warnings and for the root cause of any later harm."""

from __future__ import annotations

import math
import sys
import time
from types import FrameType

from nanbench.analysis.causes import early_warnings
from nanbench.evidence.causes import EarlyWarning
from nanbench.evidence.observation import Incident
from nanbench.probe.detectors.forecasts import Forecast, Trends
from nanbench.probe.follow.meter import Depth
from nanbench.probe.follow.schedule import Schedule
from nanbench.probe.introspect.parameters import parameters_of
from nanbench.probe.steps.checks import Check, CheckQueue
from nanbench.probe.steps.detector import Detector
from nanbench.probe.steps.ledger import Ledger
from nanbench.probe.steps.optimizers import HUGE, WatchedOptimizer
from nanbench.probe.trace.tracer import Tracer

_LONGEST_SAMPLE = 4
"""In updates. It is over sooner if an optimizer steps twice."""
_EVENTS_BEFORE_TRAINING, _EVENTS_IN_A_SAMPLE = 6_000, 300_000
_AGE_BETWEEN_LISTENINGS = 1.15
_NOTABLE_GROWTH, _ORDINARY_NORM, _JUMP = 100.0, 100.0, 1e6
_WARNINGS_FOLLOWED = 3
_ANOTHER_TRACER = (
    "A debugger or a coverage tool is tracing the training, so its values cannot be sampled. "
    "Harm is still detected, but there is no early warning, and there may be no root cause."
)


class HeadroomDetector(Detector):
    """Has the meter take samples, and warns once of a drifting value and once of a NaN in a comparison.

    The first sample runs from the making of an optimizer into the first updates, and the `Schedule` sets the rest.
    A numpy warning, a gradient norm of 0, or one that has grown a hundredfold brings one forward.
    """

    def __init__(self, ledger: Ledger, tracer: Tracer, checks: CheckQueue) -> None:
        super().__init__(ledger, tracer, checks)
        self._meter, self._trends, self._schedule = tracer.meter, Trends(), Schedule(not ledger.is_trial)
        self._reviewed = self._numpy_warnings = self._with_nan = self._listened_at = 0
        self._is_urgent = self._was_zero = False
        self._warned: set[str] = set()
        """The kinds of warning that have been given since the run last recovered."""
        self._env_steps = 0
        """Their count when the latest sample or listening began."""
        self._last_stepped: WatchedOptimizer | None = None
        self._stepped: list[WatchedOptimizer | None] = []
        """The one whose step began the sample, and those that have stepped since."""

    def on_optimizer(self, watched: WatchedOptimizer) -> None:
        watched.made_at = watched.made_at or self._meter.note_optimizer()
        if any(str(weight.dtype) == "torch.float16" for weight in parameters_of(watched.optimizer())):
            self._meter.note_float16_weights()
        if not self._meter.sample:
            self._begin("quick", _EVENTS_BEFORE_TRAINING)

    def on_numpy_warning(self, message: str, frame: FrameType) -> None:
        self._numpy_warnings += 1
        if self._numpy_warnings <= _WARNINGS_FOLLOWED and self._meter.sample:
            self._begin("thorough")

    def on_gradients(self, watched: WatchedOptimizer, gradients: Check) -> None:
        if gradients.finite_norm is None:
            self.checks.add(gradients, lambda check: self._on_norm(watched, check.total()))
        else:
            self._on_norm(watched, gradients.finite_norm)

    def after_step(self, watched: WatchedOptimizer) -> None:
        self._last_stepped = watched

    def after_update(self) -> None:
        meter, updates = self._meter, self.ledger.observation.own_updates
        if self.ledger.is_harmed or meter.is_elsewhere:
            return
        if meter.sample > self._reviewed:
            if meter.is_sampling and not self._is_sample_over():
                return
            self._review(updates)
        if self.tracer.is_on:
            self._begin("whole", sys.maxsize)
        elif updates >= self._schedule.due or self._is_urgent:
            self._begin("thorough" if self._schedule.is_drifting or self._is_urgent else "quick")

    def on_recovery(self, incident: Incident) -> None:
        if incident.had_spoiled_weights:
            self._meter.end()
            self._meter.forget()
            self._trends, self._with_nan, self._warned = Trends(), 0, set()
            self._is_urgent = incident.harm.is_examined

    def next_update_to_see(self) -> int:
        is_busy = self._meter.is_on or self._meter.sample > self._reviewed or self._is_urgent
        return 0 if is_busy else self._schedule.due

    def _on_norm(self, watched: WatchedOptimizer, norm: float) -> None:
        if not math.isfinite(norm) or self.ledger.is_harmed:
            return
        if self._meter.is_sampling:
            self._meter.note_gradient_norm(norm)
        if norm == 0 and not self._was_zero:
            self._is_urgent = self._was_zero = True
        known = watched.sampled_norm
        if known is None or norm >= known * _NOTABLE_GROWTH:
            if known is not None and norm >= known * _JUMP:
                self._meter.note_jump()
            if known is not None:
                self._is_urgent = True
                self._meter.put_last(watched.made_at)
            watched.sampled_norm = max(norm, _ORDINARY_NORM)
            watched.notable_norm = min(HUGE, watched.sampled_norm * _NOTABLE_GROWTH)

    def _begin(self, depth: Depth, most_events: int = _EVENTS_IN_A_SAMPLE) -> None:
        if not self.ledger.is_harmed and (depth == "whole" or not self.tracer.is_on):
            self._is_urgent, self._stepped = False, [self._last_stepped]
            self._env_steps = self.ledger.observation.env_steps
            if not self._meter.begin(depth, most_events):  # as under a debugger, which may leave
                self._schedule.put_off(self.ledger.observation.own_updates)
                if sys.gettrace() and not (self._meter.is_elsewhere or self.tracer.window or self.tracer.is_on):
                    self.ledger.note(_ANOTHER_TRACER)

    def _is_sample_over(self) -> bool:
        is_again = self._last_stepped in self._stepped
        self._stepped.append(self._last_stepped)
        return is_again or len(self._stepped) > _LONGEST_SAMPLE or self.tracer.is_on

    def _review(self, updates: int) -> None:
        meter, began, update = self._meter, time.perf_counter(), self.ledger.progress.updates
        quantities, seconds = meter.flow.quantities, meter.seconds
        measured = [quantity for quantity in quantities if quantity.sample > self._reviewed]
        is_first, self._reviewed = not self._reviewed, meter.sample
        forecasts = self._trends.review(measured, update)
        with_nan = sum("nan" in quantity.held and quantity.line.is_users for quantity in quantities)
        has_new_nan, self._with_nan = with_nan > self._with_nan, with_nan
        if not self.tracer.is_on:
            self._end_sample(updates, has_news=bool(forecasts or has_new_nan))
        left = min((forecast.update - update for forecast in forecasts), default=None)
        self._schedule.after_a_sample(updates, seconds + time.perf_counter() - began, left)
        self._is_urgent |= is_first and not any("loss" in each.uses for each in measured)  # it ended before training
        self._warn(next((forecast for forecast in forecasts if forecast.is_alarming), None), has_new_nan, update)

    def _end_sample(self, updates: int, has_news: bool) -> None:
        """End the sample, and after a drift or a new NaN, listen for the code that it did not see.

        Listening slows all Python code. A scenario counts its environment's steps, so there it stops at the rollout.
        """
        meter, env_steps = self._meter, self.ledger.observation.env_steps
        has_seen_a_rollout, self._env_steps = meter.is_sampling and env_steps > self._env_steps, env_steps
        if has_seen_a_rollout:
            meter.cancel_listening()
        wants_more = has_news and not has_seen_a_rollout and updates >= _AGE_BETWEEN_LISTENINGS * self._listened_at
        if meter.end_sample(_EVENTS_IN_A_SAMPLE if wants_more else 0):
            self._listened_at = updates

    def _warn(self, alarming: Forecast | None, has_new_nan: bool, update: int) -> None:
        flow = self._meter.flow
        if alarming and "headroom" not in self._warned:
            warning = early_warnings.of_drift(flow, alarming.quantity, alarming.limit, update, alarming.update)
            if "headroom" not in self.ledger.left_to_the_scenario:
                self.ledger.fire("headroom", warning.message)
                self.ledger.stamp(update)
            self._give(warning)
        if (
            has_new_nan
            and "comparison" not in self._warned
            and (compared := early_warnings.of_comparison(flow, update))
        ):
            self._give(compared)

    def _give(self, warning: EarlyWarning) -> None:
        self._warned.add(warning.kind)
        if warning.key not in (each.key for each in self.ledger.observation.warnings):
            self.ledger.warn(warning)
