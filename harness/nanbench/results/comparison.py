"""What changed between two runs, beyond what other seeds would change. docs/nightly.md gives the rules."""

from __future__ import annotations

import math
import statistics
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from nanbench.evidence.origin import Origin
from nanbench.plugin.terms import BASELINE, FEWEST_TRIALS
from nanbench.results import stats
from nanbench.results.records import Results, TrialRecord, changed_values
from nanbench.results.verdicts import Arm, Study, studies

RATE_ALPHA = 0.025
ALPHA = 0.002
"""The significance level for scores, origins and baselines' times."""
OTHER_TIMES_ALPHA = 0.01
"""The significance level that is shared among the times of all other variants."""
TIME_RATIO = 2.0
FEWEST_FOR_TIMES = 5


@dataclass(frozen=True)
class Regression:
    scenario: str
    variant: str
    device: str
    message: str
    differences: tuple[str, ...]
    """How the two runs were set up differently, which may be the cause."""

    @property
    def context(self) -> str:
        if not self.differences:
            return "The runs have the same source, config, libraries and hardware."
        return f"The runs differ in: {'; '.join(self.differences)}."

    def __str__(self) -> str:
        return f"{self.subject}: {self.message}. {self.context}"

    @property
    def subject(self) -> str:
        return " ".join(filter(None, (self.scenario, self.variant, self.device and f"on {self.device.upper()}")))


class Comparison:
    def __init__(self, old: Results, new: Results) -> None:
        self.old, self.new = old, new
        self._before = {(study.scenario.name, study.device): study for study in studies(old)}
        self._after = {(study.scenario.name, study.device): study for study in studies(new)}
        self.pairs = [
            (before.arms[name], arm)
            for key, study in self._after.items()
            if (before := self._before.get(key))
            for name, arm in study.arms.items()
            if arm.trials and name in before.arms and before.arms[name].trials
        ]

    @cached_property
    def regressions(self) -> list[Regression]:
        found = list(self._newly_unusable())
        for before, after in self.pairs:
            found += [self._regression(after, message) for message in self._changes(before, after)]
        return found

    @property
    def exit_code(self) -> int:
        if self.regressions:
            return 1
        decidable = any(min(len(old.trials), len(new.trials)) >= FEWEST_TRIALS for old, new in self.pairs)
        return 0 if decidable else 3

    def notes(self) -> Iterator[str]:
        for these, those, run in ((self._before, self._after, "old"), (self._after, self._before, "new")):
            for name, device in sorted(these.keys() - those.keys()):
                yield f"{name} on {device.upper()} is only in the {run} run."
        flagged = {(found.scenario, found.variant, found.device) for found in self.regressions}
        for before, after in self.pairs:
            key = after.study.scenario.name, after.variant.name, after.study.device
            if key not in flagged and _summary(before) != _summary(after):
                yield (
                    f"{key[0]} {key[1]} on {key[2].upper()} went from {_summary(before)} to {_summary(after)} "
                    f"({before.describe()}; now {after.describe()}), which seeds can explain."
                )

    def differences(self, scenario: str, variant: str = BASELINE) -> tuple[str, ...]:
        records = [next((s for s in run.scenarios if s.name == scenario), None) for run in (self.old, self.new)]
        before, after = records
        if before is None or after is None:
            found = changed_values(self.old.environment.libraries, self.new.environment.libraries)
        else:
            found = before.differences_from(after)
            changes = [next((v.changes for v in s.variants if v.name == variant), {}) for s in (before, after)]
            found += [f"{variant}'s {change}" for change in changed_values(*changes)]
            if len({v.patch for s in (before, after) for v in s.variants if v.name == variant}) > 1:
                found.append(f"{variant}'s patch changed")
            if after.command:
                found += changed_values(*(_libraries_of_a_command(run, scenario) for run in (self.old, self.new)))
        for part in ("cpu", "gpu"):
            was, now = (getattr(run.environment, part) for run in (self.old, self.new))
            if was != now:
                found.append(f"{part} {was or 'none'} -> {now or 'none'}")
        return tuple(found)

    def _regression(self, arm: Arm, message: str) -> Regression:
        scenario, variant = arm.study.scenario.name, arm.variant.name
        return Regression(scenario, variant, arm.study.device, message, self.differences(scenario, variant))

    def _newly_unusable(self) -> Iterator[Regression]:
        ran = {trial.scenario for trial in self.old.trials if trial.usable}
        for name, reason in self.new.unavailable.items():
            if name in ran:
                yield Regression(name, "", "", f"it can no longer be loaded: {reason}", self.differences(name))
        known = {(trial.scenario, trial.variant, trial.device, trial.status) for trial in self.old.trials}
        verbs = {"error": "end in an error", "timeout": "time out", "skipped": "are skipped"}
        for (name, device), study in self._after.items():
            if name not in ran:
                continue
            for arm in study.arms.values():
                for status, verb in verbs.items():
                    trials = [trial for trial in arm.all_trials if trial.status == status]
                    is_as_before = status == "skipped" and (name, BASELINE, device, status) in known
                    if trials and not (is_as_before or (name, arm.variant.name, device, status) in known):
                        message = f"{len(trials)} of {len(arm.all_trials)} trials now {verb}: {trials[0].reason}"
                        yield self._regression(arm, message)

    def _changes(self, before: Arm, after: Arm) -> Iterator[str]:
        if min(len(before.trials), len(after.trials)) < FEWEST_TRIALS:
            return
        is_baseline = after.variant.name == BASELINE
        if is_baseline and _stopped_failing(before, after):
            yield f"the baseline stopped failing: {before.describe()}; now {after.describe()}"
        elif not before.failed and before.holds and (how := _stopped_curing(before, after)):
            yield f"it no longer {'cures' if before.verdict == 'cures' else 'prevents the failure'}: {how}"
        else:
            fewest = min(len(before.trials), len(after.trials))
            alpha = OTHER_TIMES_ALPHA / len(self.pairs)
            if is_baseline and fewest >= FEWEST_FOR_TIMES:
                alpha = _reachable(ALPHA, before.trials, after.trials, sides=2)
            if how := _time_changed(before, after, alpha):
                yield how
            if is_baseline and (how := _origin_changed(before.study, after.study)):
                yield how


def _libraries_of_a_command(run: Results, scenario: str) -> dict[str, str]:
    """Returns the library versions in a command's own environment, which only its trials saw."""
    used = (run.machines.get(trial.machine) for trial in run.trials if trial.scenario == scenario and trial.usable)
    machine = next(filter(None, used), None)
    return machine.versions if machine else {}


def _summary(arm: Arm) -> str:
    if arm.variant.name == BASELINE:
        return "failing" if arm.mostly_fails else "not failing"
    return arm.verdict or "control"


def _reachable(alpha: float, old: list[TrialRecord], new: list[TrialRecord], sides: int = 1) -> float:
    """Returns `alpha`, or the smallest p that so few seeds can give, so that runs with no overlap always differ."""
    return max(alpha, sides / math.comb(len(old) + len(new), len(old))) + 1e-12


def _stopped_failing(before: Arm, after: Arm) -> bool:
    if not before.mostly_fails or after.mostly_fails:
        return False
    p = stats.p_higher_rate(len(before.failed), len(before.trials), len(after.failed), len(after.trials))
    return p <= _reachable(RATE_ALPHA, before.trials, after.trials)


def _stopped_curing(before: Arm, after: Arm) -> str | None:
    total = len(after.trials)
    troubled = sum(trial.status != "survived" or trial.passed_hazard_limit for trial in after.trials)
    if troubled and (2 * troubled > total or stats.p_higher_rate(troubled, total, 0, len(before.trials)) <= RATE_ALPHA):
        return f"{troubled} of {total} trials now fail, have bad gradients or pass the hazard's limit"
    if before.median_score is None:
        return None
    if after.median_score is None:
        return None if troubled else "its trials no longer have a score"
    stalled = (needed := after.needed_score) is not None and after.median_score < needed
    if stalled and stats.p_greater_by_rank(before.scores, after.scores) <= _reachable(
        ALPHA, before.trials, after.trials
    ):
        return f"its median score fell from {before.median_score:.4g} to {after.median_score:.4g}"
    return None


def _time_changed(before: Arm, after: Arm, alpha: float) -> str | None:
    budget = min(before.study.scenario.budget, after.study.scenario.budget)
    old, new = ([max(1, min(time, budget)) for time in arm.times] for arm in (before, after))
    sooner, later = sorted((old, new), key=statistics.median)
    if statistics.median(later) < TIME_RATIO * statistics.median(sooner):
        return None
    p = 2 * stats.p_greater_by_rank(later, sooner)
    if p > alpha:
        return None
    return f"time-to-NaN changed: {before.describe()}; now {after.describe()} (p = {p:.1g})"


def _origin_changed(before: Study, after: Study) -> str | None:
    old, new = before.baseline.failed, after.baseline.failed
    if min(len(old), len(new)) < FEWEST_TRIALS:
        return None
    was, now = (Counter(_identity(trial.origin) for trial in trials) for trials in (old, new))
    (usual, count), (latest, _) = was.most_common(1)[0], now.most_common(1)[0]
    if usual == _identity(None) or usual == latest:
        return None
    if stats.p_higher_rate(count, len(old), now[usual], len(new)) > _reachable(ALPHA, old, new):
        return None
    return f"the origin changed from {usual} ({count} of {len(old)}) to {latest} ({now[latest]} of {len(new)})"


def _identity(origin: Origin | None) -> str:
    """Name an origin by its line's text, because an upgrade or an edit moves lines without changing them."""
    if origin is None:
        return "not established"
    line = f"`{origin.code}`" if origin.code else f"line {origin.line}"
    return f"{origin.op} in {origin.phase} at {origin.file}, {line}"
