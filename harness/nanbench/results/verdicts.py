"""What one scenario's trials on one device add up to."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property

from nanbench.evidence.causes import RootCause
from nanbench.evidence.origin import Origin
from nanbench.plugin.terms import BASELINE
from nanbench.results import rules, stats
from nanbench.results.groups import TrialGroup
from nanbench.results.records import (
    Device,
    Results,
    ScenarioRecord,
    TrialRecord,
    VariantRecord,
    Verdict,
    VerdictRecord,
)


class Arm(TrialGroup):
    """One variant's trials in a study, with their verdict."""

    def __init__(self, study: Study, variant: VariantRecord, trials: list[TrialRecord], baseline: Arm | None) -> None:
        super().__init__(study.scenario, variant, trials, baseline)
        self.study = study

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
    def verdict(self) -> Verdict | None:
        """The verdict that a fix or workaround was stored with, or else its outcome. Others are not judged."""
        is_judged = self.variant.role in ("fix", "workaround")
        return (self.study.given.get(self.variant.name) or self.outcome) if is_judged else None


class Study:
    def __init__(
        self, scenario: ScenarioRecord, device: Device, trials: Iterable[TrialRecord], given: Mapping[str, Verdict] = {}
    ) -> None:
        """`given` has the verdicts that were stored with these trials, by variant."""
        self.scenario, self.device, self.given = scenario, device, given
        by_variant = defaultdict(list)
        for trial in sorted(trials, key=lambda trial: trial.seed):
            by_variant[trial.variant].append(trial)
        variants = {each.name: each for each in scenario.variants if each.name in by_variant or each.name == BASELINE}
        self.baseline = Arm(self, variants[BASELINE], by_variant[BASELINE], None)
        self.arms = {
            name: self.baseline if name == BASELINE else Arm(self, variant, by_variant[name], self.baseline)
            for name, variant in variants.items()
        }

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
    def best_first(self) -> list[Arm]:
        """The fixes that hold. A diagnosis's candidates keep its order, unless a score clearly says otherwise."""

        def merit(arm: Arm) -> tuple[bool, bool, bool, bool, int, float]:
            variant = arm.variant
            return (
                variant is self.scenario.own_fix,
                arm.verdict == "cures",
                not (self.scenario.is_verification and variant.remedy),
                not (self.scenario.has_candidates and self.is_outscored(arm)),
                -(variant.candidate or 0),
                arm.median_score or 0.0,
            )

        return sorted((arm for arm in self.cures if arm.variant.role == "fix"), key=merit, reverse=True)

    def is_outscored(self, arm: Arm) -> bool:
        """Whether another fix that has learned, and is no mere remedy, scores higher than seeds explain."""
        learned = (each for each in self.cures if each.verdict == "cures" and not each.variant.remedy)
        rivals = (each.scores for each in learned if each is not arm and each.scores)
        return bool(arm.scores) and any(
            stats.p_greater_by_rank(each, arm.scores) <= rules.SIGNIFICANCE for each in rivals
        )

    @property
    def recommended(self) -> Arm | None:
        """The scenario's own fix if it cures, or else the best fix that does."""
        return next(iter(self.best_first), None)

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
