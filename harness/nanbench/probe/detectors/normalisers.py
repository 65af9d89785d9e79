"""Harm that leaves the weights finite: a running variance that overflows divides every later input down to 0, for good.

The state that the training loop can reach is sampled now and then. A number that turns to +inf and stays there is a
suspect. It is followed through the user's statements for a while, in the same run, to see whether anything is
divided by it. So is one that turns to NaN, but scripts also pad with that, so it counts only if the quotient
is then cleaned away.
"""

from __future__ import annotations

import math
import re
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from nanbench.evidence.observation import Harm, Incident, Moment
from nanbench.evidence.operations import operation_named
from nanbench.probe.follow.labels import Label
from nanbench.probe.follow.python_tracer import window_of
from nanbench.probe.introspect.frames import Owner
from nanbench.probe.introspect.heap import Holders, Scan, Variable
from nanbench.probe.introspect.values import is_tensor, size_of
from nanbench.probe.source.index import source_of
from nanbench.probe.steps.checks import CheckQueue
from nanbench.probe.steps.detector import UPDATES_TO_SEE_A_RECOVERY, Detector
from nanbench.probe.steps.ledger import Ledger
from nanbench.probe.trace.tracer import Tracer

_UPDATES_TO_SEE_A_DIVISION = 64
_STATEMENTS_TO_SEE_A_DIVISION = 5000
# It may be used only in a rollout, which one window can miss.
_GROWTH_BETWEEN_WINDOWS = 4
# A library's statements are not followed, so there the attributes under which libraries keep a spread have to do.
_A_LIBRARYS_SPREAD = re.compile(
    r"(?!(.*_)?(max|min|clip|limit|best|log|explained))(\w*_)?(var|variance|std|stddev|sigma|m2|sq)(_\w*)?", re.I
)
_READINGS_THAT_MAKE_IT_LASTING = 3


class NormaliserDetector(Detector):
    """Samples reachable numbers, and declares a broken normaliser once it cannot recover, or else at the end."""

    def __init__(self, ledger: Ledger, tracer: Tracer, checks: CheckQueue) -> None:
        super().__init__(ledger, tracer, checks)
        self._histories: dict[str, VariableHistory] = {}
        self._doubtful: list[VariableHistory] = []
        """The variables that have just turned bad. They are read at every update, so as not to miss a recovery."""
        self._searches = ledger.schedule.variable_searches
        self._readings = ledger.schedule.variable_readings
        self._warnings_followed = 0
        self._candidates: list[VariableHistory] = []
        """The variables that may be broken normalisers."""

    def after_update(self) -> None:
        update, tracer = self.ledger.observation.own_updates, self.tracer
        has_warned = tracer.warnings_followed != self._warnings_followed
        is_due = tracer.is_on or has_warned or self._readings.is_due(update)
        if not (is_due or self._doubtful) or self.ledger.is_harmed:
            return
        self._warnings_followed = tracer.warnings_followed
        first = self.ledger.trace_plan.harm if self.ledger.trace_plan and tracer.is_on else None
        expected = set(first.tensors if first and first.kind == "normaliser" else ())
        with Scan(tracer.frames) as scan:
            if is_due and (self._searches.is_due(update) or expected - self._histories.keys()):
                with self._searches.turn(update):
                    self._search(scan)
            if is_due:
                with self._readings.turn(update):
                    self._read(list(self._histories.values()), scan)
            else:
                self._read(self._doubtful, scan)
        spoiled = [history for history in self._histories.values() if history.spoiled]
        if first and expected:  # a replay stops as soon as it has seen what the first run did
            again = [history for history in spoiled if history.variable.name in expected]
            if update > first.own_update + _UPDATES_TO_SEE_A_DIVISION or any(each.is_confirmed for each in again):
                self._declare(again)
        else:
            lasting = (each for each in spoiled if update >= each.spoiled_at + UPDATES_TO_SEE_A_RECOVERY)
            self._declare([each for each in lasting if each.is_suspect and each.is_confirmed and each.cannot_recover])

    def next_update_to_see(self) -> int:
        return 0 if self._doubtful else self._readings.next_update

    def on_harm(self, harm: Harm) -> None:
        """Record when the arrays that are bad now were last seen finite, since a replay must trace from before then."""
        histories = list(self._histories.values()) if harm.is_examined else []
        with Scan(self.tracer.frames) as scan:
            values = scan.read(history.variable for history in histories)
        times = [
            history.last_clean or 0
            for history, (value, _) in zip(histories, values, strict=True)
            if value is not None and not math.isfinite(_total(value))
            # Of what never was finite, a lone number is a placeholder such as a best loss, and -inf is a mask.
            if history.last_clean or (size_of(value) > 1 and not _largest(value) < math.inf)
        ]
        self.ledger.record_clean_until(min([harm.own_update, *times]))

    def on_recovery(self, incident: Incident) -> None:
        if incident.had_spoiled_weights:  # what they left in the script's variables is no broken normaliser
            self._histories, self._doubtful = {k: each for k, each in self._histories.items() if not each.spoiled}, []

    def harm_if_it_ends(self) -> Harm | None:
        return self._harm_of(self._last_suspects()) if self._candidates else None

    def at_end(self, is_early: bool | None) -> None:
        if not self.ledger.is_harmed:
            with Scan(self.tracer.frames) as scan:
                self._read(list(self._histories.values()), scan, is_last=True)
            self._declare(self._last_suspects())

    def _last_suspects(self) -> list[VariableHistory]:
        return [each for each in self._histories.values() if each.is_suspect and not each.is_cleared]

    def _declare(self, suspects: list[VariableHistory]) -> None:
        if harm := self._harm_of(suspects):
            self.ledger.declare(harm)

    def _harm_of(self, suspects: list[VariableHistory]) -> Harm | None:
        confirmed = [history for history in suspects if history.is_confirmed]
        history = min(
            confirmed or suspects, key=lambda history: history.spoiled.order if history.spoiled else (), default=None
        )
        if history and history.spoiled:
            is_traced = history.label and confirmed and history.label.birth.cause != "found"
            origin = self.tracer.described(history.label) if is_traced else None
            names = [each.variable.name for each in confirmed or suspects]
            start = min(each.last_finite or 0 for each in suspects)
            return Harm("normaliser", history.spoiled, history.spoiled_at, start, names, origin, bool(confirmed))
        return None

    def _read(self, histories: list[VariableHistory], scan: Scan, is_last: bool = False) -> None:
        update = self.ledger.observation.own_updates
        for history, (value, holders) in zip(histories, scan.read(h.variable for h in histories), strict=True):
            if value is None:
                continue
            if is_clean := math.isfinite(_total(value)):
                history.last_clean = self.tracer.variables.last_clean[history.variable.name] = update
            if (largest := 0.0 if is_clean else _largest(value)) < math.inf:
                history.recovers |= history.spoiled is not None
                history.spoiled, history.last_finite = None, update
                continue
            if math.isnan(largest) and history.last_finite is None and history.spoiled is None:  # a placeholder
                continue
            history.readings += 1
            history.was_infinite |= largest == math.inf
            if history.spoiled is None:
                self._note_spoiling(history, holders, scan)
            if history.may_be_a_normaliser and not is_last:
                self._follow(history, value, holders)
        recent = update - UPDATES_TO_SEE_A_RECOVERY
        self._candidates = [each for each in self._histories.values() if each.spoiled and each.may_be_a_normaliser]
        self._doubtful = [each for each in self._candidates if max(each.spoiled_at, each.followed_from or 0) >= recent]

    def _note_spoiling(self, history: VariableHistory, holders: Holders, scan: Scan) -> None:
        history.spoiled = self.ledger.moment(self.ledger.progress.updates)
        history.spoiled_at = self.ledger.observation.own_updates
        owner = self.tracer.frames.owner_of_class(type(holders[-1])) if holders else None
        history.in_library = owner in (Owner.LIBRARY, Owner.TORCH)
        if not (history.recovers or history.in_library):
            files = scan.files | {self.tracer.frames.file_of_class(type(holder)) or "" for holder in holders[-1:]}
            assignments = [each for file in files for each in source_of(file).assignments_to(history.variable.path[-1])]
            is_a_bound = history.last_finite is None and len(assignments) <= 1
            history.is_deliberate = is_a_bound or any(each.has_constant for each in assignments)

    def _follow(self, history: VariableHistory, value: object, holders: Holders) -> None:
        """Have the tracer follow the value, now and then, until something has been divided by it."""
        update, began = self.ledger.observation.own_updates, history.followed_from
        age = update - history.spoiled_at
        is_due = began is None or age > _GROWTH_BETWEEN_WINDOWS * (
            began - history.spoiled_at + _UPDATES_TO_SEE_A_DIVISION
        )
        window = window_of(_STATEMENTS_TO_SEE_A_DIVISION, _UPDATES_TO_SEE_A_DIVISION)
        if is_due and not history.is_confirmed and self.tracer.follow(window):
            history.followed_from = update
        is_followed = self.tracer.is_on or self.tracer.window or history.in_library
        if is_followed and history.traced_at != update:
            if history.is_carried_over and history.label:
                self.tracer.label_state(value, history.label)  # code that was not followed may have replaced it
            else:
                history.add_label(self.tracer.label_of_state(value, holders, sys._getframe()), update)

    def _search(self, scan: Scan) -> None:
        found = {}
        self.tracer.variables.search(scan)
        for variable in (each for each in self.tracer.variables.found if not each.is_trainable):
            history = found[variable.name] = self._histories.get(variable.name) or VariableHistory(variable)
            history.variable = variable
        self._histories = {name: history for name, history in self._histories.items() if history.spoiled} | found


def _total(value: Any) -> float:
    """Returns a number that is finite only if all of the value is. A sum would make numpy warn of overflow."""
    if isinstance(value, np.ndarray):
        return 0.0 if np.isfinite(value).all() else math.nan
    return float(value if isinstance(value, (float, np.floating)) else value.detach().sum(dtype=torch.float32))


def _largest(value: Any) -> float:
    return float(
        value if isinstance(value, (float, np.floating)) else (value.detach() if is_tensor(value) else value).max()
    )


@dataclass
class VariableHistory:
    """A variable, and what has been seen in it. Updates are counted in this process alone."""

    variable: Variable
    last_finite: int | None = None
    """The last update at which the variable held neither NaN nor +inf."""
    last_clean: int | None = None
    """The last update at which the variable held no -inf either."""
    spoiled: Moment | None = None
    spoiled_at: int = 0
    readings: int = 0
    """The number of readings since the variable was spoiled."""
    recovers: bool = False
    is_deliberate: bool = False
    """Whether the user's code sets the variable to an infinity or a NaN, or never changes the one that it began as."""
    was_infinite: bool = False
    in_library: bool = False
    label: Label | None = None
    followed_from: int | None = None
    """The update at which the tracer last began to follow it."""
    traced_at: int | None = None
    traced_readings: int = 0
    is_carried_over: bool = False
    """Whether a later traced reading found the value of the same birth."""

    def add_label(self, label: Label, update: int) -> None:
        first = self.label
        self.is_carried_over = bool(first and label.birth is first.birth)
        if first is None or (first.birth.cause == "found" and not first.birth.used_as_divisor):
            self.label = label
        self.traced_at, self.traced_readings = update, self.traced_readings + 1

    @property
    def is_a_librarys_spread(self) -> bool:
        return self.in_library and bool(_A_LIBRARYS_SPREAD.fullmatch(self.variable.path[-1]))

    @property
    def has_overflowed(self) -> bool:
        return self.was_infinite and self.last_finite is not None

    @property
    def may_be_a_normaliser(self) -> bool:
        is_lasting = self.spoiled is not None and not self.recovers and not self.is_deliberate
        return is_lasting and (self.has_overflowed or self.is_a_librarys_spread or not self.in_library)

    @property
    def is_suspect(self) -> bool:
        is_lasting = self.has_overflowed and self.readings >= _READINGS_THAT_MAKE_IT_LASTING
        return self.may_be_a_normaliser and (is_lasting or (self.is_confirmed and self.readings > 1))

    @property
    def is_confirmed(self) -> bool:
        """Whether something was seen to be divided by it, or it is a library's spread."""
        if self.label and (self.label.birth.is_mask or self._is_made_afresh(self.label)):
            return False
        birth = self.label.birth if self.label else None
        # A quotient of NaN that is not cleaned away either spoils the gradients, or is only logged.
        divides = birth is not None and birth.used_as_divisor and (self.was_infinite or birth.is_cleaned)
        return divides or self.is_a_librarys_spread

    @property
    def is_cleared(self) -> bool:
        """Whether the variable was followed from one update to the next, and nothing was divided by it."""
        return self.traced_readings > 1 and not self.is_confirmed

    @property
    def cannot_recover(self) -> bool:
        """Whether the variable is a running statistic, whose next value is always computed from this one."""
        return self.in_library or bool(self.is_carried_over and self.label and self.label.birth.is_fed_back)

    def _is_made_afresh(self, label: Label) -> bool:
        """Whether the value is computed anew at each step, as a UCB score is from counts of 0."""
        may_be_a_division = (
            label.birth.cause == "found" or operation_named(label.birth.operation.op).fault == "division"
        )
        is_transient = label.value == "nan" or may_be_a_division
        return is_transient and not self.is_carried_over and not self.in_library
