"""One study in a few sentences and a table, for the terminal and the job summary. The report shares the sentences."""

from __future__ import annotations

import shlex
import statistics
from collections import Counter
from collections.abc import Sequence

from nanbench.evidence.origin import NO_ORIGIN_OF_A_REFUSAL
from nanbench.evidence.text import plural
from nanbench.plugin.terms import FEWEST_TRIALS
from nanbench.redaction.redactor import what_to_fill_in
from nanbench.report import wording
from nanbench.report.cautions import cautions
from nanbench.report.reasons import certainty, preference, reason
from nanbench.report.wording import number, share
from nanbench.results.detections import first_non_finite, first_to_fire
from nanbench.results.records import ClaimRecord, Verdict
from nanbench.results.scores import SHARE_OF_THE_RISE, STANDARD_ERRORS
from nanbench.results.verdicts import Arm, Study

_FAILINGS: dict[Verdict, str] = {
    "no_effect": "No effect",
    "delays": "Only delays it",
    "masks": "Only masks it",
    "stalls": "Does not learn within the budget",
    "inconclusive": "Cannot be told",
}
_DEEDS: dict[Verdict, str] = {
    "cures": "cured it",
    "prevents": "prevented it",
    "delays": "delayed it",
    "masks": "masked it",
    "stalls": "stayed finite without learning",
    "no_effect": "had no effect",
    "inconclusive": "could not be judged",
}


def verdict_table(study: Study) -> tuple[list[str], list[list[str]]]:
    columns = ["Variant", "Verdict", "Failed", "95% interval", "Median update", f"Median {study.scenario.score_name}"]
    rows = [
        [
            name,
            arm.verdict or f"({arm.variant.role})",
            f"{len(arm.failed)}/{len(arm.trials)}" + (f" (+{wording.unusable(arm)})" if wording.unusable(arm) else ""),
            wording.interval(arm),
            wording.median_time(arm),
            number(arm.median_score),
        ]
        for name, arm in study.arms.items()
    ]
    return columns, rows


def answers(study: Study) -> list[tuple[str, str]]:
    """Returns what broke, where, what would have caught it and what to do, each only if the trials say."""
    found = [("What broke", what_broke(study))]
    if not study.scenario.has_candidates:  # or the diagnosis has said all that
        found += _about_the_failure(study)
    found += _about_the_fixes(study)
    found += [("Note", caution) for caution in cautions(study.baseline)]
    return [(label, sentence) for label, sentence in found if sentence]


def _about_the_failure(study: Study) -> list[tuple[str, str]]:
    found = []
    if cause := study.commonest_root_cause:
        how_often = f" ({share(len(study.root_causes[0]), len(study.baseline.failed), 'failure')})"
        # The advice has not been tried, so a fix that has takes its place.
        lines = wording.root_cause(cause, how_often)
        found += [(label, text) for label, text in lines if label != wording.ADVICE or not study.recommended]
    if study.baseline.failed:
        line = origin.code if (origin := study.commonest_origin) else ""
        line = "" if (wording.LINE_TO_CHANGE, line) in found else line
        found += [("Where", where(study)), ("The line", line), ("First warning", first_warning(study))]
    return found


def _about_the_fixes(study: Study) -> list[tuple[str, str]]:
    best, is_judged, found = study.recommended, study.baseline.fails_often_enough, []
    is_listed_later = study.scenario.has_candidates
    if is_judged and not is_listed_later:
        advice = f"{wording.variant(best.variant)}. {evidence_for(best)}" if best else why_no_fix(study)
        found.append(("What to do", advice))
    if best:
        found.append(("How sure", f"{certainty(best)} {preference(study)}".strip()))
    if not is_listed_later:
        found.append(("Other cures", _listed(study.other_cures, "cures")))
        found.append(("Also prevents it", _listed(study.other_cures, "prevents")))
    judged = [arm for arm in study.arms.values() if arm.verdict and (arm.verdict != "inconclusive" or reason(arm))]
    judged = [arm for arm in judged if is_judged or arm.variant.candidate is not None]
    for verdict, label in _FAILINGS.items():
        explained = [arm for arm in judged if arm.verdict == verdict and reason(arm)]
        found.append((label, _listed([arm for arm in judged if arm not in explained], verdict)))
        found += [(label, _listed([arm], verdict)) for arm in explained]
    if study.scenario.learned_score is None and any(arm.holds or arm.verdict == "stalls" for arm in judged):
        found.append(("How scores were judged", how_it_was_judged(study)))
    found.append(("To judge by a score", score_suggestion(study)))
    return found + [("Note", f"{wording.variant(arm.variant)}. {each}") for arm in judged for each in cautions(arm)]


def what_held(study: Study) -> list[str]:
    """Returns the last lines of a run of a diagnosis's candidates: what held, best first, and how to apply the best."""
    if not study.scenario.has_candidates:
        return []
    if not (held := study.best_first):
        return [f"\nNothing held. {why_no_fix(study)}"]
    lines = ["\nWhat held, best first:" if len(held) > 1 else "\nWhat held:"]
    for position, arm in enumerate(held, 1):
        deed = "cures it" if arm.verdict == "cures" else "prevents it"
        lines.append(f"{position}. {arm.variant.name} {deed}. {arm.variant.summary}. {evidence_for(arm)}")
    lines.append("An edit can hold and still only hide a wrong value, so read it before you use it.")
    if best := next((arm.variant for arm in held if arm.variant.how_to_apply), None):
        lines += [f"To use {best.name}:", f"    {best.how_to_apply}", what_to_fill_in(best.how_to_apply)]
    return list(filter(None, lines))


def score_suggestion(study: Study) -> str:
    """Suggests a pattern for a reward that the command prints, if its runs have no score."""
    patterns = Counter(trial.likely_score for arm in study.arms.values() for trial in arm.trials if trial.likely_score)
    could_tell_more = any(arm.verdict and arm.trials and not arm.failed for arm in study.arms.values())
    if not (patterns and study.scenario.is_verification and could_tell_more) or _has_scores(study):
        return ""
    option = shlex.join(["--score", patterns.most_common(1)[0][0]])
    return f"The script prints what looks like a reward. If higher is better, add `{option}`."


def what_broke(study: Study) -> str:
    baseline = study.baseline
    if not baseline.all_trials:
        return "The baseline was not run."
    if not baseline.trials:
        reasons = [trial.reason for trial in baseline.all_trials if trial.reason]
        return f"No baseline trial was usable{f' ({wording.unusable(baseline)}): {reasons[0]}' if reasons else '.'}"
    count = share(len(baseline.failed), len(baseline.trials), "seed")
    if not study.baseline.fails_often_enough:
        budget = plural(study.scenario.budget, "update")
        need = (
            f" A fix needs {FEWEST_TRIALS} failing seeds, and --search tries more."
            if study.scenario.is_verification
            else ""
        )
        return f"The failure was not reproduced: the baseline failed on {count} in {budget}.{need}"
    when = wording.between([trial.failed_at or 0 for trial in baseline.failed])
    if len(baseline.failed) < len(baseline.trials):
        count += f" (a rate of {wording.interval(baseline)})"
    if baseline.fails_by_refusal:
        return f"The baseline stopped on a finite value that was refused, on {count}, {when}."
    return f"The baseline failed on {count}, {when}. {_sooner_values(baseline)}".strip()


def _sooner_values(baseline: Arm) -> str:
    """Says when the first non-finite value came, in the failures where that was before the failure's own update."""
    firsts = ((first_non_finite(trial), trial.failed_at or 0) for trial in baseline.failed)
    sooner = [(first.update, failed_at) for first, failed_at in firsts if first and first.update < failed_at]
    if not sooner:
        return ""
    lead = wording.when(statistics.median(update - failed_at for update, failed_at in sooner))
    seeds, updates = plural(len(sooner), "seed"), wording.between([update for update, _ in sooner])
    return f"In {seeds} the first non-finite value came a median of {lead}, {updates}."


def where(study: Study) -> str:
    if study.baseline.fails_by_refusal:
        return NO_ORIGIN_OF_A_REFUSAL
    untraced = [trial for trial in study.baseline.failed if not trial.origin]
    note = next((trial.replay.note for trial in untraced if trial.replay and trial.replay.note), "")
    if not study.origins:
        return f"No origin was established. {note}".strip()
    found = f"{study.commonest_origin} ({share(len(study.origins[0]), len(study.baseline.failed), 'failure')})."
    return (
        f"{found} No origin was established in {plural(len(untraced), 'failure')}. {note}".strip()
        if untraced
        else found
    )


def first_warning(study: Study) -> str:
    first = first_to_fire(study)
    if first is None:
        return ""
    when = "a median of " if first.median_offset else ""
    when += wording.when(first.median_offset or 0)
    alarms = f" It also fired in {share(first.false_alarms, first.cured_runs, 'cured run')}."
    hazard = study.scenario.hazard
    what = f" ({hazard.name} above {number(hazard.alarm)})" if hazard and first.name == "hazard" else ""
    sentence = f"Of the detectors that fire in most failures, {first.name}{what} most often fired first, {when}."
    return f"{sentence}{alarms if first.false_alarms else ''}"


def evidence_for(cure: Arm) -> str:
    scenario = cure.study.scenario
    if cure.median_score is None:
        return "With no score, check that the agent still learns."
    random = "" if scenario.random_score is None else f", against {number(scenario.random_score)} for a random policy"
    unproven = " It did not clearly rise, so check that the agent learns." if cure.verdict == "prevents" else ""
    return f"Its median final {scenario.score_name} was {number(cure.median_score)}{random}.{unproven}"


def why_no_fix(study: Study) -> str:
    """Says why no fix is recommended."""
    if study.cures:
        return "No fix in this run cures it, but a workaround avoids it."
    if not (judged := [arm for arm in study.arms.values() if arm.verdict]):
        return "No fix was run."
    if all(arm.judgement.rule == "dropped" for arm in judged):
        return "No candidate passed the seed that it was first tried on."
    if len(study.baseline.trials) < FEWEST_TRIALS:
        return f"A verdict needs at least {FEWEST_TRIALS} usable seeds of the baseline and of the fix."
    if not study.baseline.fails_often_enough:
        return "The baseline failed on too few seeds, so no fix can be judged."
    if all(arm.verdict in (None, "inconclusive") for arm in study.arms.values()):
        return "No fix in this run could be judged."
    return "No fix in this run cures it."


def tally(study: Study) -> str:
    """Says how many of the fixes and workarounds got each verdict."""
    counts = Counter(arm.verdict for arm in study.arms.values() if arm.verdict)
    if counts.keys() <= {"inconclusive"}:
        return why_no_fix(study)
    parts = [f"{counts[verdict]} {did}" for verdict, did in _DEEDS.items() if counts[verdict]]
    return f"Of {plural(counts.total(), 'change')} tried, {wording.listing(parts)}."


def claims_tally(claims: Sequence[ClaimRecord]) -> str:
    counts = Counter(claim.result for claim in claims)
    untested = f", and could not test {counts['not_testable']}" if counts["not_testable"] else ""
    confirmed = share(counts["confirmed"], len(claims), "claim")
    return f"These trials confirmed {confirmed} and refuted {counts['refuted']}{untested}."


def _listed(arms: list[Arm], verdict: Verdict) -> str:
    return " ".join(f"{wording.variant(arm.variant)}. {reason(arm)}".strip() for arm in arms if arm.verdict == verdict)


def how_it_was_judged(study: Study) -> str:
    scenario, needed = study.scenario, study.baseline.needed_score
    name = scenario.score_name
    if scenario.learned_score is not None:
        random = (
            "" if scenario.random_score is None else f", and a random policy scores {number(scenario.random_score)}"
        )
        return f"A final {name} of {number(needed)} counts as learned{random}."
    if needed is None and _has_scores(study):
        return (
            f"The baseline failed before it had clearly learned, so its {name} is no bar. "
            "A cure's own must rise from its first tenth to its last, by more than its noise."
        )
    if needed is None:
        return f"{_why_no_score(study)}, so a cure cannot be told from a fix that stops the agent learning."
    before = study.baseline.scores_before_failing
    first, best = statistics.median(each.first for each in before), statistics.median(each.best for each in before)
    return (
        f"A cure must score no worse than the baseline did before it failed. The baseline's median {name} began at "
        f"{number(first)} and was {number(best)} in the best tenth of its readings. So a variant's last tenth must "
        f"reach a median of {number(needed)}, which allows {STANDARD_ERRORS} standard errors or "
        f"{SHARE_OF_THE_RISE:.0%} of that rise, whichever is more."
    )


def source_of_scores(study: Study) -> str:
    """Says where a command's scores came from, or returns "" if it has none."""
    command = study.scenario.command
    if not (command and _has_scores(study)):
        return ""
    if command.score_pattern:
        return f"A reading is each number that the pattern `{command.score_pattern}` found in the output."
    return "A reading is the return of one Gymnasium episode, before any wrapper changes its rewards."


def _why_no_score(study: Study) -> str:
    command = study.scenario.command
    if command is None:
        return "The scenario gave no score"
    if command.score_pattern:
        return f"The pattern `{command.score_pattern}` matched no number"
    return "No Gymnasium episode ended and no score pattern was given"


def _has_scores(study: Study) -> bool:
    return any(trial.score is not None for arm in study.arms.values() for trial in arm.trials)
