"""The rules that give a variant its verdict. docs/method.md lists them in the same order."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable
from typing import TYPE_CHECKING, Literal, NamedTuple

from nanbench.plugin.terms import FEWEST_TRIALS
from nanbench.results import forecast
from nanbench.results.forecast import Forecast
from nanbench.results.records import ScoreRecord, TrialRecord, Verdict

if TYPE_CHECKING:
    from nanbench.results.verdicts import Arm

SIGNIFICANCE = 0.05 + 1e-12
LENGTHS_OF_A_DELAY, LENGTHS_OF_A_DOUBT = 10, 50
"""How many times a trial's length a value may take to reach its limit, for a delay, and for a run that is too short."""
_SAFE_MULTIPLE = 3
_FAILURES_TO_COUNT_ON = 7
"""With this many failures expected of the baseline, a variant that has none is nearly sure to be significant."""
_FEWEST_READINGS = 4
Rule = Literal[
    "too_few", "fails", "contained", "hazard", "remade", "bad_score", "still", "forecast", "short", "far_forecast",
    "luck", "slowed", "score",
]  # fmt: skip


class Judgement(NamedTuple):
    verdict: Verdict
    rule: Rule
    trials: tuple[TrialRecord, ...] = ()
    """The trials that show it."""
    forecast: Forecast | None = None
    needs: int = 0
    """The budget that would settle it, or for `luck`, the number of seeds."""


def judge(arm: Arm) -> Judgement:
    """Returns the judgement of the first rule that matches."""
    if len(arm.trials) < FEWEST_TRIALS or not arm.study.can_judge:
        return Judgement("inconclusive", "too_few")
    if arm.failed:
        return Judgement("delays" if arm.p_later <= SIGNIFICANCE else "no_effect", "fails")
    if found := _masking(arm) or _standing_still(arm) or _heading(arm) or _too_short(arm):
        return found
    verdict = _by_score(arm)
    doubts = () if verdict == "stalls" else (_far_off(arm), _luck(arm), _slowed(arm))
    return next(filter(None, doubts), Judgement(verdict, "score"))


def _masking(arm: Arm) -> Judgement | None:
    signs: dict[Rule, Callable[[TrialRecord], object]] = {
        "contained": lambda trial: trial.status == "contained",
        "hazard": lambda trial: trial.passed_hazard_limit,
        "remade": arm.study.remade_at,
        "bad_score": lambda trial: trial.bad_score_at is not None,
    }
    found = ((rule, tuple(filter(sign, arm.trials))) for rule, sign in signs.items())
    return next((Judgement("masks", rule, trials) for rule, trials in found if trials), None)


def _standing_still(arm: Arm) -> Judgement | None:
    still = tuple(trial for trial in arm.trials if trial.has_moved is False)
    return Judgement("stalls", "still", still) if 2 * len(still) > len(arm.trials) else None


def forecast_of(arm: Arm, trial: TrialRecord) -> Forecast | None:
    """Returns the sooner forecast, of the value that ran away in the baseline and of a declared hazard."""
    hazard = None if arm.variant.hazard_is_harmless else arm.study.scenario.hazard
    both = (
        forecast.of_the_runaway(trial, trial.followed) if trial.followed else None,
        forecast.of_the_hazard(trial, hazard) if hazard else None,
    )
    return min(filter(None, both), key=lambda each: each.update, default=None)


def _within(arm: Arm, lengths: float) -> Judgement | None:
    """Returns a delay if most trials' values will reach their limit within this many lengths."""
    near = [(each, trial) for trial, each in arm.forecasts if each.lengths <= lengths]
    if 2 * len(near) <= len(arm.trials):
        return None
    typical = sorted((each for each, _ in near), key=lambda each: each.update)[len(near) // 2]
    return Judgement("delays", "forecast", tuple(trial for _, trial in near), typical)


def _heading(arm: Arm) -> Judgement | None:
    return _within(arm, LENGTHS_OF_A_DELAY)


def _far_off(arm: Arm) -> Judgement | None:
    if not (found := _within(arm, LENGTHS_OF_A_DOUBT)):
        return None
    assert found.forecast
    needs = _rounded_up(2 * found.forecast.update / LENGTHS_OF_A_DELAY)
    return found._replace(verdict="inconclusive", rule="far_forecast", needs=needs)


def _too_short(arm: Arm) -> Judgement | None:
    needs = _rounded_up(_SAFE_MULTIPLE * arm.study.typical_failure / (slowdown(arm) or 1))
    return Judgement("inconclusive", "short", needs=needs) if arm.ends_too_soon else None


def _luck(arm: Arm) -> Judgement | None:
    """A change of the random numbers passes a seed as often as the baseline does, so counts alone may show nothing."""
    if arm.p_fewer_failures <= SIGNIFICANCE or arm.has_met_the_case:
        return None
    baseline = arm.study.baseline
    needs = math.ceil(_FAILURES_TO_COUNT_ON * len(baseline.trials) / len(baseline.failed))
    return Judgement("inconclusive", "luck", needs=needs)


def slowdown(arm: Arm) -> float:
    """Returns the smallest ratio of one of the variant's learning rates to the baseline's, or 1 if none is lower."""
    own, before = arm.trials[0].learning_rates, arm.study.baseline.trials[0].learning_rates
    ratios = [now / then for now, then in zip(own, before, strict=False) if now > 0 and then > 0]
    is_a_command = arm.study.scenario.command is not None
    return min([1.0, *ratios]) * min(1.0, float(arm.variant.changes.get("lr_factor", 1)) if is_a_command else 1.0)


def _slowed(arm: Arm) -> Judgement | None:
    """A lower learning rate may only be the baseline in slow motion, which has not yet come to its failure."""
    ratio, failure = slowdown(arm), arm.study.typical_failure
    reached = ratio * statistics.median(trial.updates for trial in arm.trials)
    if not 0 < ratio < 1 or reached >= failure or _outdoes_the_baseline(arm):
        return None
    # A drift that was under way early in the baseline would have shown by now.
    onsets = [each.runaway.onset for trial in arm.trials if (each := trial.followed) and each.runaway and each.values]
    if 2 * len(onsets) > len(arm.trials) and statistics.median(onsets) <= reached:
        return None
    return Judgement("inconclusive", "slowed", needs=_rounded_up(2 * failure / ratio))


def _outdoes_the_baseline(arm: Arm) -> bool:
    failed, score = arm.study.baseline.failed, arm.median_score
    if score is None:
        return False
    if arm.study.scenario.learned_score is None:
        bests = [scores.best + scores.margin for scores in arm.study.scores_before_failing]
    else:
        bests = [max(value for _, value in curve) for trial in failed if (curve := trial.curves.get("score"))]
    return score > statistics.median(bests) if bests else _learns(arm)


def _by_score(arm: Arm) -> Verdict:
    score, needed = arm.median_score, arm.study.learned_score
    if needed is not None and (score is not None or arm.study.scenario.learned_score is not None):
        return "cures" if score is not None and score >= needed else "stalls"
    if _learns(arm):
        return "cures"
    return "stalls" if in_most([trial.scores for trial in arm.trials], lambda s: s.first - s.last) else "prevents"


def _learns(arm: Arm) -> bool:
    return in_most([trial.scores for trial in arm.trials], lambda scores: scores.last - scores.first)


def in_most(summaries: list[ScoreRecord | None], change: Callable[[ScoreRecord], float]) -> bool:
    """Whether this change of the score is more than its noise, in most of the trials."""
    clear = [each for each in summaries if each and each.readings >= _FEWEST_READINGS and change(each) > each.margin]
    return 2 * len(clear) > len(summaries)


def _rounded_up(updates: float) -> int:
    """Returns a budget with two significant digits."""
    unit = 10 ** max(0, len(str(math.ceil(updates))) - 2)
    return int(math.ceil(updates / unit) * unit)
