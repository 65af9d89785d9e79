"""What changed between two runs, beyond what other seeds would change. docs/nightly.md gives the rules."""

from __future__ import annotations

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from nanbench.evidence.origin import Origin
from nanbench.evidence.text import listing
from nanbench.plugin.terms import BASELINE, FEWEST_TRIALS
from nanbench.results import stats
from nanbench.results.records import Results, TrialRecord, changed_values
from nanbench.results.setups import Difference, StudySetup
from nanbench.results.verdicts import Arm, Study, studies

RATE_ALPHA = 0.025
ALPHA = 0.002
"""The significance level for scores, origins and baselines' times."""
OTHER_TIMES_ALPHA = 0.01
"""The significance level that is shared among the times of all other variants."""
TIME_RATIO = 2.0
FEWEST_FOR_TIMES = 5
_RATIO_OF_A_NOTE = 1.25


class Regression(NamedTuple):
    scenario: str
    variant: str
    device: str
    message: str
    differences: tuple[str, ...]
    """How the two runs were set up differently, which may be the cause."""
    is_certain: bool = False
    """Whether it is an error or a skip, which other seeds could not take back."""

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
        self.old_studies, self.new_studies = _by_scenario_and_device(old), _by_scenario_and_device(new)
        self.pairs = [
            (before.arms[name], arm)
            for key, study in self.new_studies.items()
            if (before := self.old_studies.get(key))
            for name, arm in study.arms.items()
            if arm.trials and name in before.arms and before.arms[name].trials
        ]

    @cached_property
    def regressions(self) -> list[Regression]:
        found = list(self._newly_unusable())
        for before, after in self.pairs:
            found += [self.regression(after, message) for message in self._changes(before, after)]
        return found

    @property
    def exit_code(self) -> int:
        if self.regressions:
            return 1
        decidable = any(min(len(old.trials), len(new.trials)) >= FEWEST_TRIALS for old, new in self.pairs)
        return 0 if decidable else 3

    def notes(self) -> Iterator[str]:
        """Yields what differs between the runs and is no finding."""
        old, new = self.old_studies.keys(), self.new_studies.keys()
        for keys, run in ((old - new, "old"), (new - old, "new")):
            if names := [f"{name} on {device.upper()}" for name, device in sorted(keys)]:
                yield f"Only the {run} run has {listing(names)}."
        yield from self._notes_on_setups()
        flagged = {(found.scenario, found.variant, found.device) for found in self.regressions}
        for before, after in self.pairs:
            key = after.study.scenario.name, after.variant.name, after.study.device
            if key not in flagged and (how := _slight_change(before, after)):
                yield f"{key[0]} {key[1]} on {key[2].upper()} {how}."

    def regression(self, arm: Arm, message: str, is_certain: bool = False) -> Regression:
        name = arm.variant.name
        differences = tuple(each.text for each in self._differences(arm.study) if each.variant in ("", name))
        return Regression(arm.study.scenario.name, name, arm.study.device, message, differences, is_certain)

    def _differences(self, study: Study) -> list[Difference]:
        """Returns how a study of the new run was set up differently, from one on another device if need be."""
        alike = (each for each in self.old_studies.values() if each.scenario.name == study.scenario.name)
        before = max(alike, key=lambda each: each.device == study.device, default=None)
        if before is None:
            return [Difference("source", "the scenario is new")]
        return list(StudySetup.of(study, self.new).differences_from(StudySetup.of(before, self.old)))

    def _notes_on_setups(self) -> Iterator[str]:
        """Yields each difference once, with the scenarios that have it, since an upgrade reaches them all."""
        names_by_text, texts_by_names = defaultdict(list), defaultdict(list)
        for key, study in self.new_studies.items():
            for difference in self._differences(study) if key in self.old_studies else ():
                names_by_text[difference.text].append(study.scenario.name)
        for text, names in names_by_text.items():
            texts_by_names[tuple(dict.fromkeys(names))].append(text)
        for those, texts in texts_by_names.items():
            yield f"For {listing(those)}, the runs differ in: {'; '.join(texts)}."

    def _newly_unusable(self) -> Iterator[Regression]:
        ran = {trial.scenario for trial in self.old.trials if trial.usable}
        for name, reason in self.new.unavailable.items():
            if name in ran:
                upgrades = changed_values(self.old.environment.libraries, self.new.environment.libraries)
                yield Regression(name, "", "", f"it can no longer be loaded: {reason}", tuple(upgrades), True)
        known = {(trial.scenario, trial.variant, trial.device, trial.status) for trial in self.old.trials}
        verbs = {"error": "end in an error", "timeout": "time out", "skipped": "are skipped"}
        for (name, device), study in self.new_studies.items():
            if name not in ran:
                continue
            for arm in study.arms.values():
                for status, verb in verbs.items():
                    trials = [trial for trial in arm.all_trials if trial.status == status]
                    is_as_before = status == "skipped" and (name, BASELINE, device, status) in known
                    if trials and not (is_as_before or (name, arm.variant.name, device, status) in known):
                        message = f"{len(trials)} of {len(arm.all_trials)} trials now {verb}: {trials[0].reason}"
                        yield self.regression(arm, message, is_certain=status != "timeout")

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


def _by_scenario_and_device(results: Results) -> dict[tuple[str, str], Study]:
    return {(study.scenario.name, study.device): study for study in studies(results)}


def _slight_change(before: Arm, after: Arm) -> str:
    """Returns the end of a sentence on another verdict or on a baseline's median that has moved, or else nothing."""
    counts, old, new = f"{before.describe()}; now {after.describe()}", before.median_time, after.median_time
    if _summary(before) != _summary(after):
        return f"went from {_summary(before)} to {_summary(after)} ({counts}), which is no finding"
    if after.variant.name == BASELINE and old and new and max(old / new, new / old) >= _RATIO_OF_A_NOTE:
        return f"fails {'later' if new > old else 'sooner'} ({counts}), though not by enough for a finding"
    return ""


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
    troubled = sum(trial.status != "survived" or after.hides_the_fault(trial) for trial in after.trials)
    if troubled and (2 * troubled > total or stats.p_higher_rate(troubled, total, 0, len(before.trials)) <= RATE_ALPHA):
        return f"{troubled} of {total} trials now fail or only hide the fault"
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
