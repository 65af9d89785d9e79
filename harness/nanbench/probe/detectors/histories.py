"""What the samples of one variable have shown, and whether that makes it a broken normaliser."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from functools import cached_property

from nanbench.evidence.observation import Moment
from nanbench.evidence.origin import DIVISIONS, family_of
from nanbench.probe.follow.labels import Label
from nanbench.probe.introspect.heap import Variable

_SPREAD = re.compile(
    r"(?!.*(max|min|clip|limit|best|log|explained))(\w*_)?(var|variance|std|stddev|sigma|m2|sq)(_\w*)?", re.I
)
_READINGS_THAT_MAKE_IT_LASTING = 3


@dataclass
class VariableHistory:
    """A variable, and what has been seen in it. Updates are counted in this process alone."""

    variable: Variable
    last_finite: int | None = None
    """The last update at which it held neither NaN nor +inf."""
    last_clean: int | None = None
    """The last at which it held no -inf either."""
    spoiled: Moment | None = None
    spoiled_at: int = 0
    readings: int = 0
    """Those since it was spoiled."""
    recovers: bool = False
    is_deliberate: bool = False
    """The user's code has a line that sets it to an infinity."""
    in_library: bool = False
    label: Label | None = None
    followed_from: int | None = None
    """The update at which the tracer last began to follow it."""
    traced_at: int | None = None
    traced_readings: int = 0
    is_carried_over: bool = False
    """A later traced reading found the value of the same birth."""

    def is_bad(self, largest: float) -> bool:
        """Whether a value with this maximum holds +inf, or is a variance or the like that was finite and holds NaN.

        NaN anywhere else is not counted, because scripts also use it to pad their statistics.
        """
        if math.isnan(largest):
            return self.is_named_a_spread and self.last_finite is not None
        return largest == math.inf

    def add_label(self, label: Label, update: int) -> None:
        first = self.label
        self.is_carried_over = bool(first and label.birth is first.birth)
        if first is None or (first.birth.cause == "found" and not first.birth.used_as_divisor):
            self.label = label
        self.traced_at, self.traced_readings = update, self.traced_readings + 1

    @cached_property
    def is_named_a_spread(self) -> bool:
        return bool(_SPREAD.fullmatch(self.variable.path[-1]))

    @property
    def may_be_a_normaliser(self) -> bool:
        is_lasting = self.spoiled is not None and not self.recovers and not self.is_deliberate
        return is_lasting and (self.is_named_a_spread or self.last_finite is not None)

    @property
    def is_suspect(self) -> bool:
        fewest = 2 if self.is_named_a_spread else _READINGS_THAT_MAKE_IT_LASTING
        return self.may_be_a_normaliser and self.readings >= fewest

    @property
    def is_confirmed(self) -> bool:
        """Whether something was seen to be divided by it.

        In a library, which is not traced, a name like `var` is enough.
        """
        if self.label and (self.label.birth.is_mask or self._is_made_afresh(self.label)):
            return False
        return (self.in_library and self.is_named_a_spread) or bool(self.label and self.label.birth.used_as_divisor)

    @property
    def is_cleared(self) -> bool:
        """Whether it was followed from one update to the next, and nothing was divided by it."""
        return self.traced_readings > 1 and not self.is_confirmed

    @property
    def cannot_recover(self) -> bool:
        """Whether it is a running statistic, whose next value is always computed from this one."""
        return self.in_library or bool(self.is_carried_over and self.label and self.label.birth.is_fed_back)

    def _is_made_afresh(self, label: Label) -> bool:
        """Whether the value is computed anew at each step, as a UCB score is from counts of 0."""
        may_be_a_division = label.birth.cause == "found" or family_of(label.birth.operation.op) in DIVISIONS
        is_transient = label.value == "nan" or (may_be_a_division and not self.is_named_a_spread)
        return is_transient and not self.is_carried_over and not self.in_library
