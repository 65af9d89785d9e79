"""The statistics of one variant's trials, by themselves and beside the baseline's."""

from __future__ import annotations

import statistics
from functools import cached_property

from nanbench.plugin.terms import FEWEST_TRIALS
from nanbench.results import stats
from nanbench.results.records import ScenarioRecord, ScoreRecord, TrialRecord, VariantRecord
from nanbench.results.scores import is_clear_in_most


class TrialGroup:
    """One variant's trials on one device. The baseline's group is its own `baseline`."""

    def __init__(
        self, scenario: ScenarioRecord, variant: VariantRecord, trials: list[TrialRecord], baseline: TrialGroup | None
    ) -> None:
        self.scenario, self.variant, self.all_trials, self.baseline = scenario, variant, trials, baseline or self

    @cached_property
    def trials(self) -> list[TrialRecord]:
        """The usable trials."""
        return [trial for trial in self.all_trials if trial.usable]

    @cached_property
    def failed(self) -> list[TrialRecord]:
        return [trial for trial in self.trials if trial.status == "failed"]

    @property
    def contained(self) -> list[TrialRecord]:
        return [trial for trial in self.trials if trial.status == "contained"]

    @property
    def fails_by_refusal(self) -> bool:
        """Whether the variant has failures, and each was on a refused value, with nothing non-finite."""
        return bool(self.failed) and all(trial.refused for trial in self.failed)

    @property
    def mostly_fails(self) -> bool:
        return 2 * len(self.failed) > len(self.trials)

    @property
    def interval(self) -> tuple[float, float] | None:
        return stats.failure_interval(len(self.failed), len(self.trials)) if self.trials else None

    @property
    def times(self) -> list[int]:
        """min(time-to-NaN, budget) for each trial."""
        budget = self.scenario.budget
        return [budget if trial.failed_at is None else min(trial.failed_at, budget) for trial in self.trials]

    @property
    def median_time(self) -> float | None:
        return stats.censored_median([trial.failed_at for trial in self.trials])

    @property
    def scores(self) -> list[float]:
        """The scores of the trials that reached the budget."""
        return [t.score for t in self.trials if t.status != "failed" and t.score is not None]

    @property
    def median_score(self) -> float | None:
        return statistics.median(self.scores) if self.scores else None

    @cached_property
    def p_later(self) -> float:
        """The p-value of the test that this variant fails later or less often than the baseline."""
        return stats.p_greater(self.times, self.baseline.times)

    @cached_property
    def p_fewer_failures(self) -> float:
        """The p-value of the test that this variant fails less often than the baseline, whenever that is."""
        baseline = self.baseline
        return stats.p_higher_rate(len(baseline.failed), len(baseline.trials), len(self.failed), len(self.trials))

    @property
    def that_met_the_case(self) -> list[TrialRecord]:
        """The trials that came to the baseline's failure with the same inputs or the same random numbers."""
        return [trial for trial in self.trials if trial.followed and trial.followed.met_the_case]

    @property
    def has_met_the_case(self) -> bool:
        failing = {trial.seed for trial in self.baseline.failed}
        return 2 * len(self.that_met_the_case) > sum(trial.seed in failing for trial in self.trials)

    @property
    def ends_too_soon(self) -> bool:
        """Whether a command's runs typically end before the baseline's fail, in updates and in environment steps."""
        failures = [(trial, trial.time_to_nan) for trial in self.baseline.failed if trial.time_to_nan]
        if not (self.scenario.command and self.trials and failures) or self.failed:
            return False
        # A failure after the last update, as in a final evaluation, takes no more updates to reach.
        updates = statistics.median(min(trial.updates, time.updates) for trial, time in failures)
        steps = statistics.median(time.env_steps for _, time in failures)
        own_updates = statistics.median(trial.updates for trial in self.trials)
        return own_updates < updates and statistics.median(trial.env_steps for trial in self.trials) <= steps

    def describe(self) -> str:
        """Returns a phrase such as "5 of 5 failed, median update 410"."""
        text = f"{len(self.failed)} of {len(self.trials)} failed"
        if self.median_time is not None:
            text += f", median update {self.median_time:g}"
        if self.contained:
            text += f", {len(self.contained)} contained"
        return text

    @property
    def typical_length(self) -> float:
        return statistics.median([trial.updates for trial in self.trials] or [0])

    @property
    def typical_failure(self) -> float:
        """The median update of the failures."""
        return statistics.median([trial.failed_at or 0 for trial in self.failed] or [0])

    @property
    def fails_often_enough(self) -> bool:
        """Whether most trials failed, or enough of them to try a fix on their seeds."""
        return self.mostly_fails or len(self.failed) >= FEWEST_TRIALS

    @property
    def scores_before_failing(self) -> list[ScoreRecord]:
        return [trial.scores for trial in self.failed if trial.scores]

    @property
    def needed_score(self) -> float | None:
        """The median score that a cure must reach: the scenario's, or else the baseline's best, if it had learned."""
        before = [trial.scores for trial in self.baseline.failed]
        if self.scenario.learned_score is not None or not is_clear_in_most(before, lambda each: each.best - each.first):
            return self.scenario.learned_score
        return statistics.median(scores.best - scores.margin for scores in self.baseline.scores_before_failing)

    def hides_the_fault(self, trial: TrialRecord) -> bool:
        """Whether the trial passed the hazard's limit, made the bad value again or lost its score to it."""
        return bool(trial.passed_hazard_limit or self.remade_at(trial) or trial.bad_score_at is not None)

    def remade_at(self, trial: TrialRecord) -> int | None:
        """Returns the update at which this trial made the baseline's bad value again, if it did."""
        if trial.followed and trial.followed.remade_at:
            return trial.followed.remade_at
        # An environment may have a process of its own, in which only what it gives is seen.
        is_the_environments = any(each.origin and each.origin.phase == "env" for each in self.baseline.failed)
        return trial.detections.get("env_io") if is_the_environments else None
