"""Facts about a variant that its verdict does not show. None of them takes a verdict back."""

import math
from collections.abc import Iterator

from nanbench.report.wording import between, listing, number, plural, share
from nanbench.results.detections import first_non_finite
from nanbench.results.records import TrialRecord
from nanbench.results.verdicts import Arm


def cautions(arm: Arm) -> list[str]:
    is_a_command = arm.study.scenario.command is not None
    found: list[str] = []
    if arm is arm.study.baseline:
        if is_a_command:
            found += _of_a_commands_baseline(arm)
    elif arm.verdict:
        found += _cautions(arm)
        if is_a_command:
            found += _of_a_command(arm)
    return found


def baseline_clipping(arm: Arm) -> str:
    """For a variant that clips gradients, returns the baseline's own settings if those clip too."""
    settings = {key: arm.study.scenario.config.get(key, "") for key in sorted(arm.variant.changes)}
    if arm.variant.remedy != "clip" or not all(map(_is_a_limit, settings.values())):
        return ""
    return ", ".join(f"{key}={value}" for key, value in settings.items())


def lost_updates(arm: Arm) -> str:
    """Counts the updates that had non-finite gradients or were held back, in the trials that went on without them."""
    counts = {
        "had non-finite gradients": sum(trial.bad_gradient_updates for trial in arm.contained),
        "were held back by a guard": sum(trial.held_back_updates for trial in arm.contained),
    }
    if not (parts := [f"{count:,} {what}" for what, count in counts.items() if count]):
        return ""
    total = plural(sum(trial.updates for trial in arm.contained), "update")
    return f"Of the {total} in {plural(len(arm.contained), 'run')} that went on, {listing(parts)}."


def harmless_excess(arm: Arm) -> str:
    """Explains why a variant that passes the hazard's limit is not said to mask the fault."""
    hazard = arm.study.scenario.hazard
    if hazard is None or not arm.variant.hazard_is_harmless:
        return ""
    count = sum(trial.hazard_peak is not None and trial.hazard_peak > hazard.limit for trial in arm.trials)
    if not count:
        return ""
    return (
        f"The {hazard.name} passes {number(hazard.limit)} in {share(count, len(arm.trials), 'seed')}. That is not "
        "masking: the limit belongs to the code that this variant replaces."
    )


def _cautions(arm: Arm) -> Iterator[str]:
    scenario, score = arm.study.scenario, arm.median_score
    if score is not None and scenario.random_score is not None and score < scenario.random_score:
        yield (
            f"The runs that survive do worse than a random policy: a median {scenario.score_name} of {number(score)}, "
            f"against {number(scenario.random_score)}."
        )
    if arm.holds and (firsts := list(filter(None, map(first_non_finite, arm.trials)))):
        checks = listing([f"`{name}`" for name in sorted({first.detector for first in firsts})])
        yield (
            f"In {share(len(firsts), len(arm.trials), 'seed')}, {checks} still met a non-finite value, first "
            f"{between([first.update for first in firsts])}. It did not reach the weights."
        )
    if settings := baseline_clipping(arm):
        yield f"The baseline already clips, with {settings}. This only changes the limit."


def _of_a_command(arm: Arm) -> Iterator[str]:
    baseline = {trial.seed: _course(trial) for trial in arm.study.baseline.trials}
    if arm.holds and (skips := sum(trial.bad_gradient_updates for trial in arm.trials)):
        steps = share(skips, sum(trial.updates for trial in arm.trials), "step")
        yield f"GradScaler skipped {steps}. A few are how it finds its scale, and many would hide a fault."
    is_alike = all(_course(each)[1] and _course(each) == baseline.get(each.seed) for each in arm.trials)
    if arm.failed and not arm.variant.remedy and is_alike:
        yield "Every seed ran exactly as the baseline's did. Check that the change reaches the code that runs."


def _of_a_commands_baseline(baseline: Arm) -> Iterator[str]:
    courses = [course for trial in baseline.trials if (course := _course(trial))[1]]
    if len(courses) > 1 and all(course == courses[0] for course in courses):
        yield "Every seed ran exactly alike, so they count as one run. Check that the seed reaches the training."


def _course(trial: TrialRecord) -> tuple[int | None, list[tuple[int, float]]]:
    return trial.failed_at, trial.curves.get("gradient_norm", [])


def _is_a_limit(setting: str) -> bool:
    try:
        return 0 < float(setting) < math.inf
    except ValueError:
        return False
