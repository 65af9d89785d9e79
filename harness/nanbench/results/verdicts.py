"""What one scenario's trials on one device add up to."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from nanbench.evidence.causes import RootCause
from nanbench.evidence.origin import Origin
from nanbench.plugin.terms import BASELINE, FEWEST_TRIALS
from nanbench.results import rules, stats
from nanbench.results.forecast import Forecast
from nanbench.results.records import (
    Device,
    Results,
    ScenarioRecord,
    ScoreRecord,
    TrialRecord,
    VariantRecord,
    Verdict,
    VerdictRecord,
)


@dataclass(eq=False)
class Arm:
    """One variant's trials."""

    variant: VariantRecord
    all_trials: list[TrialRecord]
    study: Study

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
        budget = self.study.scenario.budget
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
        return stats.p_greater(self.times, self.study.baseline.times)

    @cached_property
    def p_fewer_failures(self) -> float:
        """The p-value of the test that this variant fails less often than the baseline, whenever that is."""
        baseline = self.study.baseline
        return stats.p_higher_rate(len(baseline.failed), len(baseline.trials), len(self.failed), len(self.trials))

    @property
    def that_met_the_case(self) -> list[TrialRecord]:
        """The trials that came to the baseline's failure with the same inputs or the same random numbers."""
        return [trial for trial in self.trials if trial.followed and trial.followed.met_the_case]

    @property
    def has_met_the_case(self) -> bool:
        failing = {trial.seed for trial in self.study.baseline.failed}
        return 2 * len(self.that_met_the_case) > sum(trial.seed in failing for trial in self.trials)

    @cached_property
    def forecasts(self) -> list[tuple[TrialRecord, Forecast]]:
        """The trials in which a followed value is heading for its limit."""
        return [(trial, found) for trial in self.trials if (found := rules.forecast_of(self, trial))]

    @cached_property
    def judgement(self) -> rules.Judgement:
        """What today's rules make of this variant, whatever its role."""
        return rules.judge(self)

    @property
    def outcome(self) -> Verdict:
        return self.judgement.verdict

    @property
    def holds(self) -> bool:
        return self.verdict in ("cures", "prevents")

    @property
    def ends_too_soon(self) -> bool:
        """Whether a command's runs typically end before the baseline's fail, in updates and in environment steps."""
        failures = [(trial, trial.time_to_nan) for trial in self.study.baseline.failed if trial.time_to_nan]
        if not (self.study.scenario.command and self.trials and failures) or self.failed:
            return False
        # A failure after the last update, as in a final evaluation, takes no more updates to reach.
        updates = statistics.median(min(trial.updates, time.updates) for trial, time in failures)
        steps = statistics.median(time.env_steps for _, time in failures)
        own_updates = statistics.median(trial.updates for trial in self.trials)
        return own_updates < updates and statistics.median(trial.env_steps for trial in self.trials) <= steps

    @property
    def verdict(self) -> Verdict | None:
        """The verdict that a fix or workaround was stored with, or else its outcome. Others are not judged."""
        is_judged = self.variant.role in ("fix", "workaround")
        return (self.study.given.get(self.variant.name) or self.outcome) if is_judged else None

    def describe(self) -> str:
        """Returns a phrase such as "5 of 5 failed, median update 410"."""
        text = f"{len(self.failed)} of {len(self.trials)} failed"
        if self.median_time is not None:
            text += f", median update {self.median_time:g}"
        if self.contained:
            text += f", {len(self.contained)} contained"
        return text


class Study:
    def __init__(
        self, scenario: ScenarioRecord, device: Device, trials: Iterable[TrialRecord], given: Mapping[str, Verdict] = {}
    ) -> None:
        """`given` has the verdicts that were stored with these trials, by variant."""
        self.scenario, self.device, self.given = scenario, device, given
        by_variant = defaultdict(list)
        for trial in sorted(trials, key=lambda trial: trial.seed):
            by_variant[trial.variant].append(trial)
        self.arms = {
            variant.name: Arm(variant, by_variant[variant.name], self)
            for variant in scenario.variants
            if variant.name in by_variant or variant.name == BASELINE
        }

    @property
    def baseline(self) -> Arm:
        return self.arms[BASELINE]

    @property
    def is_reproduced(self) -> bool:
        """Whether the baseline failed on most seeds, or on enough of them to try a fix on."""
        return self.baseline.mostly_fails or len(self.baseline.failed) >= FEWEST_TRIALS

    @property
    def can_judge(self) -> bool:
        return self.is_reproduced and len(self.baseline.trials) >= FEWEST_TRIALS

    @property
    def typical_failure(self) -> float:
        """The median update at which the baseline fails, when it does."""
        return statistics.median([trial.failed_at or 0 for trial in self.baseline.failed] or [0])

    def remade_at(self, trial: TrialRecord) -> int | None:
        """Returns the update at which a variant's trial made the baseline's bad value again, if it did."""
        if trial.followed and trial.followed.remade_at:
            return trial.followed.remade_at
        # An environment may have a process of its own, in which only what it gives is seen.
        origin = self.commonest_origin
        return trial.detections.get("env_io") if origin and origin.phase == "env" else None

    @property
    def scores_before_failing(self) -> list[ScoreRecord]:
        return [trial.scores for trial in self.baseline.failed if trial.scores]

    @property
    def learned_score(self) -> float | None:
        """The median score that a cure must reach: the scenario's, or else the baseline's best, if it had learned."""
        has_learned = rules.in_most([t.scores for t in self.baseline.failed], lambda s: s.best - s.first)
        if self.scenario.learned_score is not None or not has_learned:
            return self.scenario.learned_score
        return statistics.median(scores.best - scores.margin for scores in self.scores_before_failing)

    @property
    def usable_trials(self) -> int:
        return sum(len(arm.trials) for arm in self.arms.values())

    @property
    def root_causes(self) -> list[list[TrialRecord]]:
        """The baseline's failures that have a root cause, grouped by the line to change. The commonest is first."""
        groups = defaultdict(list)
        for trial in self.baseline.failed:
            if trial.root_cause:
                groups[trial.root_cause.file, trial.root_cause.line].append(trial)
        return sorted(groups.values(), key=len, reverse=True)

    @property
    def origins(self) -> list[list[TrialRecord]]:
        """The baseline's traced failures, grouped by the line that they were born on. The commonest is first."""
        groups = defaultdict(list)
        for trial in self.baseline.failed:
            if trial.origin:
                groups[trial.origin.op, trial.origin.file, trial.origin.line, trial.origin.phase].append(trial)
        return sorted(groups.values(), key=len, reverse=True)

    def example_of(self, trials: list[TrialRecord]) -> TrialRecord:
        """Returns the failure to show for a group: the first of those most like the commonest root cause and origin.

        That way the root cause and the origin are shown for the same seed, if any seed has both.
        """
        commonest = [{trial.seed for trial in group} for group in (*self.root_causes[:1], *self.origins[:1])]
        return max(trials, key=lambda trial: sum(trial.seed in seeds for seeds in commonest))

    @property
    def commonest_root_cause(self) -> RootCause | None:
        return next((self.example_of(trials).root_cause for trials in self.root_causes), None)

    @property
    def commonest_origin(self) -> Origin | None:
        return next((self.example_of(trials).origin for trials in self.origins), None)

    @property
    def cures(self) -> list[Arm]:
        """The variants that cure the failure, or that prevent it where there is no score to say more."""
        return [arm for arm in self.arms.values() if arm.holds]

    @property
    def recommended(self) -> Arm | None:
        """The scenario's own fix if it cures, or else the best-scoring fix that does."""
        fixes = [arm for arm in self.cures if arm.variant.role == "fix"]

        def merit(arm: Arm) -> tuple[bool, bool, float]:
            is_only_a_remedy = self.scenario.is_verification and arm.variant.remedy is not None
            return arm.verdict == "cures", not is_only_a_remedy, arm.median_score or 0.0

        best = max(fixes, key=merit, default=None)
        return next((arm for arm in fixes if arm.variant is self.scenario.own_fix), best)

    @property
    def other_cures(self) -> list[Arm]:
        return [arm for arm in self.cures if arm is not self.recommended]


def studies(results: Results) -> Iterator[Study]:
    grouped: dict[tuple[str, Device], list[TrialRecord]] = defaultdict(list)
    for trial in results.trials:
        grouped[trial.scenario, trial.device].append(trial)
    devices: tuple[Device, ...] = ("cpu", "cuda")
    for scenario in results.scenarios:
        for device in devices:
            if (scenario.name, device) in grouped:
                stored = (each for each in results.verdicts if (each.scenario, each.device) == (scenario.name, device))
                yield Study(scenario, device, grouped[scenario.name, device], {v.variant: v.verdict for v in stored})


def with_verdicts(results: Results) -> Results:
    verdicts = [
        VerdictRecord(scenario=study.scenario.name, variant=name, device=study.device, verdict=arm.verdict)
        for study in studies(results)
        for name, arm in study.arms.items()
        if arm.verdict
    ]
    return results.model_copy(update={"verdicts": verdicts})
