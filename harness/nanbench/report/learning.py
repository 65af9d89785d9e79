"""What counted as having learned, and how that was judged."""

import statistics

from nanbench.report.wording import number
from nanbench.results.scores import SHARE_OF_THE_RISE, STANDARD_ERRORS
from nanbench.results.verdicts import Study


def how_it_was_judged(study: Study) -> str:
    scenario, needed = study.scenario, study.learned_score
    name = scenario.score_name
    if scenario.learned_score is not None:
        random = (
            "" if scenario.random_score is None else f", and a random policy scores {number(scenario.random_score)}"
        )
        return f"A final {name} of {number(needed)} counts as learned{random}."
    if needed is None:
        return f"{_why_no_score(study)}, so a cure cannot be told from a fix that stops the agent learning."
    before = study.scores_before_failing
    first, best = statistics.median(each.first for each in before), statistics.median(each.best for each in before)
    sentences = [
        f"A cure must score no worse than the baseline did before it failed. The baseline's median {name} began at "
        f"{number(first)} and was {number(best)} in the best tenth of its readings. So a variant's last tenth must "
        f"reach a median of {number(needed)}, which allows {STANDARD_ERRORS} standard errors or "
        f"{SHARE_OF_THE_RISE:.0%} of that rise, whichever is more."
    ]
    if needed <= first:
        sentences.append("The baseline failed before it had clearly learned, so that is easy to reach.")
    return " ".join(sentences)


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
    if _has_scores(study):
        return "The baseline gave no score before it failed"
    if command is None:
        return "The scenario gave no score"
    if command.score_pattern:
        return f"The pattern `{command.score_pattern}` matched no number"
    return "No Gymnasium episode ended and no score pattern was given"


def _has_scores(study: Study) -> bool:
    return any(trial.score is not None for arm in study.arms.values() for trial in arm.trials)
