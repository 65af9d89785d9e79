"""Deciding what an array's values mean, given what the array is for."""

import re
from dataclasses import dataclass
from enum import StrEnum

from nanbench.checkpoints.judge.purposes import Purpose, purpose_of
from nanbench.checkpoints.judge.scan import MASK_FILL, Summary
from nanbench.checkpoints.read.contents import Entry, spell, words

LARGE_WEIGHT = 1e4
LARGE_LOG_STD = 20.0
LARGE_VALUE = 1e6
LARGE_SQUARE = LARGE_VALUE**2
# Adam then scales a gradient of 1 to under 1e-10 of the learning rate, for tens of thousands of steps.
FROZEN_SECOND_MOMENT = 1e20

_LOG_STD = re.compile(r"(.*_)?log_?(std|sigma)")
_MASKS = frozenset({"mask", "masks", "masked", "causal", "alibi"})
_LEARNED = frozenset({"token", "tokens", "emb", "embed", "embedding"})
_BOUNDS = frozenset({"low", "high", "min", "max", "bound", "bounds", "limit", "limits", "clip", "best", "inf"})
_COUNTERS = frozenset({"step", "steps", "count", "counter", "num", "n", "timestep", "timesteps", "seed"})
_SQUARES = frozenset({"var", "variance", "sq"})
_WHAT = {
    Purpose.WEIGHT: "weight",
    Purpose.OPTIMIZER: "optimizer state",
    Purpose.SECOND_MOMENT: "optimizer state",
    Purpose.NORMALISER: "normaliser statistics",
    Purpose.TENSOR: "tensor",
}


class Kind(StrEnum):
    """The kinds of finding, in order of severity."""

    POISONED = "poisoned"
    FROZEN = "frozen"
    LARGE = "large"
    UNREAD = "unread"
    NOTE = "note"


@dataclass(frozen=True)
class CheckpointFinding:
    kind: Kind
    name: str
    detail: str
    parameter: str | None = None
    """For optimizer state, the weight that it belongs to, where that can be established."""
    nan: int = 0
    posinf: int = 0
    neginf: int = 0
    largest: float | None = None
    """The largest finite magnitude."""

    @property
    def poisons(self) -> bool:
        return self.kind is Kind.POISONED or (self.kind is Kind.FROZEN and self.posinf > 0)


def judge(entry: Entry, summary: Summary) -> CheckpointFinding | None:
    if not summary.non_finite and (summary.largest or 0) < LARGE_LOG_STD:
        return None
    verdict = _verdict(entry, summary)
    if verdict is None:
        return None
    kind, detail = verdict
    parameter = entry.slot.parameter if entry.slot else None
    counts = (summary.nan, summary.posinf, summary.neginf)
    return CheckpointFinding(kind, spell(entry.path), detail, parameter, *counts, summary.largest)


def _verdict(entry: Entry, summary: Summary) -> tuple[Kind, str] | None:
    purpose, leaf_words = purpose_of(entry), set(words((entry.leaf,)))
    counts, largest = _describe(summary), summary.largest or 0
    if purpose is Purpose.IGNORED:
        return None
    if purpose is Purpose.SETTING:  # unbounded spaces and disabled clipping
        return (Kind.NOTE, f"{counts}; a setting, not a weight") if summary.nan else None
    if purpose is Purpose.DATA:
        return (Kind.NOTE, f"{counts}; data or a metric, not a weight") if summary.non_finite else None
    if purpose is Purpose.TENSOR and not summary.nan:
        if _is_mask(entry, summary, leaf_words):
            return Kind.NOTE, f"{counts or f'filled with {summary.lowest:.3g}'}; taken to be a mask"
        if leaf_words & _BOUNDS and (summary.non_finite or largest >= LARGE_VALUE):
            return Kind.NOTE, f"{counts or f'reaches {largest:.3g}'}; taken to be a bound"
    if purpose is Purpose.SECOND_MOMENT and not summary.nan and not summary.neginf:
        if summary.posinf:
            return Kind.FROZEN, f"{counts}; those weights can never move again"
        if largest >= FROZEN_SECOND_MOMENT:
            return Kind.FROZEN, f"reaches {largest:.3g}; ordinary gradients no longer move those weights"
    if summary.non_finite:
        return Kind.POISONED, f"{counts} ({_WHAT[purpose]})"
    if largest >= _large(entry, purpose, leaf_words) and (purpose is Purpose.WEIGHT or not leaf_words & _COUNTERS):
        return Kind.LARGE, f"magnitude reaches {largest:.3g} ({_WHAT[purpose]})"
    return None


def _is_mask(entry: Entry, summary: Summary, leaf_words: set[str]) -> bool:
    if summary.posinf or not (summary.neginf or summary.lowest <= MASK_FILL):
        return False
    # Without -inf, a tensor of nothing but hugely negative numbers may just have diverged.
    has_pattern = summary.only_mask_values and (summary.neginf > 0 or summary.highest >= 0)
    has_name = bool(leaf_words & _MASKS or {"attn", "bias"} <= leaf_words) and not leaf_words & _LEARNED
    return has_pattern or has_name or (entry.declared == "buffer" and summary.neginf > 0)


def _large(entry: Entry, purpose: Purpose, leaf_words: set[str]) -> float:
    if purpose is Purpose.WEIGHT:
        return LARGE_LOG_STD if _LOG_STD.fullmatch(entry.leaf) else LARGE_WEIGHT
    return LARGE_SQUARE if purpose is Purpose.SECOND_MOMENT or leaf_words & _SQUARES else LARGE_VALUE


def _describe(summary: Summary) -> str:
    counts = {"NaN": summary.nan, "+inf": summary.posinf, "-inf": summary.neginf}
    present = {name: count for name, count in counts.items() if count}
    if not present or summary.count == 1:
        return "".join(present)
    return ", ".join(f"{count:,} {name}" for name, count in present.items()) + f" of {summary.count:,}"
