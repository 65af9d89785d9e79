"""Why a variant got its verdict, how sure a cure is, and why one fix is preferred to the others, in sentences."""

from __future__ import annotations

from nanbench.evidence.text import plural
from nanbench.report.cautions import lost_updates
from nanbench.report.wording import interval, listing, number, place, share, trial_outcome
from nanbench.results import stats
from nanbench.results.rules import SIGNIFICANCE, slowdown
from nanbench.results.verdicts import Arm, Study


def reason(arm: Arm) -> str:
    """Returns what a variant's verdict rests on, where its count of failures and its score do not show that."""
    if arm.verdict is None:
        return ""
    if arm.verdict != arm.outcome:
        return f"An earlier release gave this verdict. By today's rules it would be {arm.outcome.replace('_', ' ')}."
    found, study = arm.judgement, arm.study
    seeds = share(len(found.trials), len(arm.trials), "seed")
    length = plural(arm.typical_length, "update")
    failure = number(arm.baseline.typical_failure)
    settled = f"Runs of {found.needs:,} updates would settle it."
    match found.rule:
        case "dropped":
            trial = found.trials[0]
            what = trial_outcome(trial) if trial.status == "failed" else "still made the bad value"
            return f"On seed {trial.seed}, which the baseline failed on, it {what}, so it was tried on no other."
        case "too_few" if arm.variant.candidate is not None and arm.trials and not arm.baseline.fails_often_enough:
            return f"It passed seed {arm.trials[0].seed}, which the baseline failed on, but too few seeds fail to tell."
        case "contained":
            return lost_updates(arm)
        case "remade":
            update = min(arm.remade_at(trial) or 0 for trial in found.trials)
            return f"The {_operation(study)} still makes its bad value, in {seeds}, from update {update:,}."
        case "bad_score":
            update = min(trial.bad_score_at or 0 for trial in found.trials)
            return f"Its {study.scenario.score_name} turns non-finite, in {seeds}, from update {update:,}."
        case "still":
            return f"Weights that the baseline trains do not move, in {seeds}."
        case "forecast" | "unsure_forecast" if found.forecast:
            name, when = found.forecast.name, number(float(f"{found.forecast.update:.2g}"))
            heading = f"In {seeds}, {name} is still heading for its limit, and should get there at about update {when}."
            return heading if found.rule == "forecast" else f"{heading} The evidence for that is thin. {settled}"
        case "short":
            return f"Its runs last {length}, and the baseline fails at about {failure}. {settled}"
        case "slowed":
            return (
                f"At {number(slowdown(arm))} times the learning rate, {length} may not be enough to reach "
                f"what the baseline reaches at about {failure}. {settled}"
            )
        case "luck":
            return (
                f"It did not meet the case on which the baseline failed, so it may only have changed the random "
                f"numbers. That passes {plural(len(arm.trials), 'seed')} {_by_luck(arm)}. "
                f"--seeds {found.needs} would settle it."
            )
    return ""


def certainty(arm: Arm) -> str:
    """Says in one sentence how sure it is that this variant holds."""
    baseline = arm.study.baseline
    seeds, before = plural(len(arm.trials), "seed"), share(len(baseline.failed), len(baseline.trials), "seed")
    length = plural(arm.typical_length, "update")
    if arm.p_fewer_failures > SIGNIFICANCE and arm.has_met_the_case:
        return (
            f"The baseline fails on {before} ({interval(baseline)}), which is too few for counts to tell, "
            f"so this rests on the trace: on {plural(len(arm.that_met_the_case), 'failing seed')} the fix met "
            f"the very case that broke the {_operation(arm.study)}, and no bad value came of it."
        )
    followed = next((each.runaway for trial in arm.trials if (each := trial.followed) and each.values), None)
    at_rest = (
        f", and `{followed.name}` is no longer heading for its limit" if followed and arm.outcome == arm.verdict else ""
    )
    return (
        f"None of {seeds} failed in {length}, where the baseline failed on {before}, "
        f"which luck would give {_by_luck(arm)}{at_rest}."
    )


def preference(study: Study) -> str:
    """Says why the recommended fix is preferred to the other variants that hold, if there are any."""
    best, others = study.recommended, study.other_cures
    if best is None or not others:
        return ""
    by_reason: dict[str, list[str]] = {}
    for other in others:
        by_reason.setdefault(_advantage(best, other), []).append(other.variant.name)
    preferred = listing([f"to {listing(names)} {why}" for why, names in by_reason.items()])
    return f"{best.variant.name} is preferred {preferred}. {_higher_scores(best, others)}".strip()


def _higher_scores(best: Arm, others: list[Arm]) -> str:
    """Says which cures score higher than the recommended fix, and whether by more than seeds explain."""
    if (score := best.median_score) is None:
        return ""
    higher = [
        each for each in others if (each.median_score or score) > score and number(each.median_score) != number(score)
    ]
    clear = [each.variant.name for each in higher if stats.p_greater_by_rank(each.scores, best.scores) <= SIGNIFICANCE]
    if clear:
        return f"The score plays no part in that, and is clearly higher with {listing(clear)}."
    return "Where their scores are higher, seeds can explain it." if higher else ""


def _advantage(best: Arm, other: Arm) -> str:
    scenario = best.study.scenario
    if other.variant.role == "workaround":
        return "because a workaround gives something up"
    if best.variant is scenario.own_fix:
        return "because the scenario gives it as the fix of its fault"
    if best.verdict != other.verdict:
        return "because it was also seen to learn"
    if scenario.is_verification and other.variant.remedy and not best.variant.remedy:
        return "because it is aimed at this fault, where a remedy changes all of training"
    if other.variant.candidate is not None and not best.study.is_outscored(other):
        why = "it is your own" if best.variant.candidate is None else "the diagnosis put it first"
        return f"because {why}, and no score clearly sets them apart"
    if number(best.median_score) == number(other.median_score):
        return "though nothing here sets them apart"
    return f"because its median {scenario.score_name} is higher"


def _operation(study: Study) -> str:
    origin = study.commonest_origin
    if origin and origin.is_birth:
        return f"{origin.op} at {place(origin.file, origin.line)}"
    return "environment" if origin and origin.phase == "env" else "traced code"


def _by_luck(arm: Arm) -> str:
    odds = 1 / max(arm.p_fewer_failures, 1e-300)  # with hundreds of seeds, p rounds to 0
    return "most of the time" if odds < 1.5 else f"about 1 time in {number(float(f'{round(odds):.2g}'))}"
