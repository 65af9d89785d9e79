"""Summing up what a variant's trial saw of the way in which the baseline failed."""

from __future__ import annotations

import statistics
from collections.abc import Iterator, Sequence
from itertools import pairwise

from nanbench.analysis.replays import Observations
from nanbench.evidence.precedent import Precedent
from nanbench.results.records import FollowedRecord

_FEWEST_IN_A_COURSE = 4
_SHARE_OF_THE_NOISE = 0.1
"""By how much two runs may differ and still be on one course."""
_LEAST_NOISE = 1e-3
"""The share of the gradient norm below which its jitter may be only rounding, and no random numbers."""


def followed_record(precedent: Precedent, observations: Observations) -> FollowedRecord | None:
    if not (processes := [each.followed for each in observations if each.followed]):
        return None
    fullest = max(processes, key=lambda each: len(each.values))
    same_inputs = {name for each in processes for name in each.same_inputs}
    course = dict(point for each in processes for point in each.course)
    remade = [each.remade_at for each in processes if each.remade_at]
    lines = next(filter(None, (each.operation_lines for each in processes)), None)
    remade += _warnings_of_the_operation(precedent, observations, lines)
    return FollowedRecord(
        runaway=precedent.runaway,
        values=[(update, float(f"{value:.5e}")) for update, value in fullest.values if abs(value) < 1e308],
        dtype=fullest.dtype,
        is_an_exponential=fullest.is_an_exponential,
        warned_of=min((alarm.forecast for each in observations for alarm in each.alarms), default=None),
        remade_at=min(remade, default=None),
        met_the_case=bool(precedent.inputs and same_inputs >= precedent.inputs.keys())
        or _is_on_the_course(precedent.course, course),
    )


def _warnings_of_the_operation(
    precedent: Precedent, observations: Observations, lines: tuple[int, int] | None
) -> Iterator[int]:
    """Yield the updates at which the operation's value was hidden by `nan_to_num`, or numpy warned of it.

    If no statement was like its own, the operation is taken to be anywhere in the same function.
    """
    if (operation := precedent.operation) is None:
        return
    for each in observations:
        hidden = [(warning.update, warning.excerpt) for warning in each.warnings if warning.kind == "hidden"]
        warned = [(origin.update, origin.user or origin.library) for origin in each.warned if origin.op == precedent.op]
        for update, excerpt in (*hidden, *warned):
            is_in_the_function = excerpt and (excerpt.file, excerpt.function) == (operation.file, operation.function)
            if excerpt and is_in_the_function and (lines is None or lines[0] <= excerpt.line <= lines[1]):
                yield max(update, 1)


def _is_on_the_course(baseline: Sequence[tuple[int, float]], variant: dict[int, float]) -> bool:
    """Whether the variant's gradients had the baseline's random jitter, up to the update at which that failed."""
    if len(baseline) < _FEWEST_IN_A_COURSE or any(update not in variant for update, _ in baseline):
        return False
    norms = [norm for _, norm in baseline]
    # Two optimizers may take turns, so each norm is compared with the one before last.
    changes = [after - before for before, after in zip(norms, norms[2:], strict=False)]
    noise = statistics.mean(abs(after - before) for before, after in pairwise(changes))
    is_alike = all(abs(variant[update] - norm) <= _SHARE_OF_THE_NOISE * noise for update, norm in baseline)
    return is_alike and noise > _LEAST_NOISE * statistics.mean(norms)
