"""Summing up what a variant's trial saw of the way in which the baseline failed."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from itertools import pairwise

from nanbench.analysis.replays import Observations
from nanbench.evidence.precedent import Followed, Precedent
from nanbench.results.records import FollowedRecord

_FEWEST_IN_A_COURSE = 4
_SHARE_OF_THE_NOISE = 0.1
"""By how much two runs may differ and still be on one course."""
_LEAST_NOISE = 1e-3
"""The share of the gradient norm below which its jitter may be only rounding, and no random numbers."""


def followed_record(precedent: Precedent, observations: Observations) -> FollowedRecord:
    processes = [each.followed for each in observations if each.followed] or [Followed()]
    fullest = max(processes, key=lambda each: len(each.values))
    same_inputs = {name for each in processes for name in each.same_inputs}
    course = dict(point for each in processes for point in each.course)
    remade = [each.remade_at for each in processes if each.remade_at]
    return FollowedRecord(
        runaway=precedent.runaway,
        values=[(update, float(f"{value:.5e}")) for update, value in fullest.values if abs(value) < 1e308],
        dtype=fullest.dtype,
        is_an_exponential=fullest.is_an_exponential,
        headroom=next(filter(None, (each.headroom for each in processes)), None),
        remade_at=min(remade, default=None),
        met_the_case=bool(precedent.inputs and same_inputs >= precedent.inputs.keys())
        or _is_on_the_course(precedent.course, course),
    )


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
