"""The rules that give a variant its verdict. docs/method.md lists them in the same order."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable
from typing import Literal, NamedTuple

from nanbench.plugin.terms import FEWEST_TRIALS
from nanbench.results import forecast
from nanbench.results.forecast import Arrival
from nanbench.results.groups import TrialGroup
from nanbench.results.records import TrialRecord, Verdict
from nanbench.results.scores import is_clear_in_most

SIGNIFICANCE = 0.05 + 1e-12
LENGTHS_OF_A_DELAY, LENGTHS_OF_A_DOUBT = 10, 50
"""How many times a trial's length a value may take to reach its limit, for a delay, and for a run that is too short."""
_SAFE_MULTIPLE, _MUCH_LATER = 3, 2
_AT_ONCE = 10
"""A failure within this many updates is the work of single steps, which smaller ones do not add up to."""
_FAILURES_TO_COUNT_ON = 7
"""With this many failures expected of the baseline, a variant that has none is nearly sure to be significant."""
Rule = Literal[
    "dropped", "too_few", "fails", "contained", "hazard", "remade", "bad_score", "still", "forecast", "short",
    "unsure_forecast", "luck", "slowed", "score",
]  # fmt: skip


class Judgement(NamedTuple):
    verdict: Verdict
    rule: Rule
    trials: tuple[TrialRecord, ...] = ()
    """The trials that show it."""
    forecast: Arrival | None = None
    needs: int = 0
    """The budget that would settle it, or for `luck`, the number of seeds."""


def judge(group: TrialGroup) -> Judgement:
    """Returns the judgement of the first rule that matches."""
    if found := _dropped(group):
        return found
    if (
        len(group.trials) < FEWEST_TRIALS
        or len(group.baseline.trials) < FEWEST_TRIALS
        or not group.baseline.fails_often_enough
    ):
        return Judgement("inconclusive", "too_few")
    if group.failed:
        return Judgement("delays" if group.p_later <= SIGNIFICANCE else "no_effect", "fails")
    if found := _masking(group) or _standing_still(group) or _heading(group) or _too_short(group):
        return found
    verdict = _by_score(group)
    if verdict == "prevents" and any(now == 0 < then for now, then in _learning_rates(group)):
        return Judgement("stalls", "still", tuple(group.trials))
    doubts = () if verdict == "stalls" else (_perhaps_heading(group), _luck(group), _slowed(group))
    return next(filter(None, doubts), Judgement(verdict, "score"))


def passes_its_first_seed(trial: TrialRecord) -> bool:
    """Whether a diagnosis's candidate has done well enough on a failing seed to be tried on the others."""
    return trial.status == "survived" and not (trial.followed and trial.followed.remade_at)


def _dropped(group: TrialGroup) -> Judgement | None:
    if group.variant.candidate is None or not len(group.trials) == len(group.all_trials) == 1:
        return None
    trial = group.trials[0]
    if passes_its_first_seed(trial) or all(each.seed != trial.seed for each in group.baseline.failed):
        return None
    if trial.failed_at is None:
        return Judgement("masks", "dropped", (trial,))
    is_later = trial.failed_at > _MUCH_LATER * max(each.failed_at or 0 for each in group.baseline.failed)
    return Judgement("delays" if is_later else "no_effect", "dropped", (trial,))


def _masking(group: TrialGroup) -> Judgement | None:
    signs: dict[Rule, Callable[[TrialRecord], object]] = {
        "contained": lambda trial: trial.status == "contained",
        "hazard": lambda trial: trial.passed_hazard_limit,
        "remade": group.remade_at,
        "bad_score": lambda trial: trial.bad_score_at is not None,
    }
    found = ((rule, tuple(filter(sign, group.trials))) for rule, sign in signs.items())
    return next((Judgement("masks", rule, trials) for rule, trials in found if trials), None)


def _standing_still(group: TrialGroup) -> Judgement | None:
    still = tuple(trial for trial in group.trials if trial.has_moved is False)
    return Judgement("stalls", "still", still) if 2 * len(still) > len(group.trials) else None


def _arrivals(group: TrialGroup, is_wanted: Callable[[Arrival], bool], share: float) -> Judgement | None:
    """Returns a delay if more than this share of the trials have such a forecast.

    Each trial has up to two: of the value that ran away in the baseline, and of a declared hazard.
    """
    hazard, soonest = group.scenario.hazard, []
    for trial in () if group.variant.hazard_is_harmless else group.trials:
        both = (
            forecast.of_the_runaway(trial, trial.followed) if trial.followed else None,
            forecast.of_the_hazard(trial, hazard) if hazard else None,
        )
        if wanted := [each for each in both if each and is_wanted(each)]:
            soonest.append((min(wanted, key=lambda each: each.update), trial))
    if len(soonest) <= share * len(group.trials):
        return None
    typical = sorted((each for each, _ in soonest), key=lambda each: each.update)[len(soonest) // 2]
    return Judgement("delays", "forecast", tuple(trial for _, trial in soonest), typical)


def _heading(group: TrialGroup) -> Judgement | None:
    return _arrivals(group, lambda each: each.is_steady and each.lengths <= LENGTHS_OF_A_DELAY, 1 / 2)


def _perhaps_heading(group: TrialGroup) -> Judgement | None:
    """Doubts a variant whose values head for a limit unsteadily or in only some trials, or for one that is far off."""
    some = _arrivals(group, lambda each: each.lengths <= LENGTHS_OF_A_DELAY, 1 / 4)
    far = _arrivals(group, lambda each: each.is_steady and each.lengths <= LENGTHS_OF_A_DOUBT, 1 / 2)
    if not ((found := some or far) and found.forecast):
        return None
    needs = rounded_up(found.forecast.update * (2 if some else 2 / LENGTHS_OF_A_DELAY))
    return found._replace(verdict="inconclusive", rule="unsure_forecast", needs=needs)


def _too_short(group: TrialGroup) -> Judgement | None:
    needs = rounded_up(_SAFE_MULTIPLE * group.baseline.typical_failure / (slowdown(group) or 1))
    return Judgement("inconclusive", "short", needs=needs) if group.ends_too_soon else None


def _luck(group: TrialGroup) -> Judgement | None:
    """A change of the random numbers passes a seed as often as the baseline does, so counts alone may show nothing."""
    if group.p_fewer_failures <= SIGNIFICANCE or group.has_met_the_case:
        return None
    baseline = group.baseline
    needs = math.ceil(_FAILURES_TO_COUNT_ON * len(baseline.trials) / len(baseline.failed))
    return Judgement("inconclusive", "luck", needs=needs)


def _learning_rates(group: TrialGroup) -> list[tuple[float, float]]:
    """Returns each of the variant's learning rates, with the baseline's."""
    return list(zip(group.trials[0].learning_rates, group.baseline.trials[0].learning_rates, strict=False))


def slowdown(group: TrialGroup) -> float:
    """Returns the smallest ratio of one of the variant's learning rates to the baseline's, or 1 if none is lower."""
    ratios = [now / then for now, then in _learning_rates(group) if now > 0 and then > 0]
    is_a_command = group.scenario.command is not None
    return min([1.0, *ratios]) * min(1.0, float(group.variant.changes.get("lr_factor", 1)) if is_a_command else 1.0)


def _slowed(group: TrialGroup) -> Judgement | None:
    """A lower learning rate may only be the baseline in slow motion, which has not yet come to its failure."""
    ratio, failure = slowdown(group), group.baseline.typical_failure
    reached = ratio * group.typical_length
    if not 0 < ratio < 1 or reached >= failure or failure <= _AT_ONCE or _outdoes_the_baseline(group):
        return None
    # A drift that was under way early in the baseline would have shown by now.
    onsets = [each.runaway.onset for trial in group.trials if (each := trial.followed) and each.runaway and each.values]
    is_early = 2 * len(onsets) > len(group.trials) and statistics.median(onsets) <= max(reached, failure / 4)
    if is_early and not _arrivals(group, lambda each: each.is_steady, 1 / 2):
        return None
    return Judgement("inconclusive", "slowed", needs=rounded_up(2 * failure / ratio))


def _outdoes_the_baseline(group: TrialGroup) -> bool:
    failed, score = group.baseline.failed, group.median_score
    if score is None:
        return False
    if group.scenario.learned_score is None:
        bests = [scores.best + scores.margin for scores in group.baseline.scores_before_failing]
    else:
        bests = [max(value for _, value in curve) for trial in failed if (curve := trial.curves.get("score"))]
    return score > statistics.median(bests) if bests else _learns(group)


def _by_score(group: TrialGroup) -> Verdict:
    score, needed = group.median_score, group.needed_score
    if needed is not None and (score is not None or group.scenario.learned_score is not None):
        return "cures" if score is not None and score >= needed else "stalls"
    return "cures" if _learns(group) else "stalls" if _is_worse_than_untrained(group) else "prevents"


def _is_worse_than_untrained(group: TrialGroup) -> bool:
    """Whether the score ends clearly below its own start, or below anything that the baseline began with."""
    own = [trial.scores for trial in group.trials]
    starts = [scores.first - scores.margin for scores in group.baseline.scores_before_failing]
    floor = min(starts) - 2 * statistics.pstdev(starts) if starts else -math.inf
    return is_clear_in_most(own, lambda scores: max(scores.first, floor) - scores.last)


def _learns(group: TrialGroup) -> bool:
    return is_clear_in_most([trial.scores for trial in group.trials], lambda scores: scores.last - scores.first)


def rounded_up(updates: float) -> int:
    """Returns a budget with two significant digits."""
    unit = 10 ** max(0, len(str(round(updates))) - 2)
    return int(math.ceil(round(updates) / unit) * unit)
