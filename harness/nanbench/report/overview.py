"""What the scenarios of a report add up to."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from nanbench.evidence.text import plural
from nanbench.plugin.terms import Remedy
from nanbench.report import checks, devices, fix
from nanbench.report.cautions import baseline_clipping
from nanbench.report.sections import Section
from nanbench.report.wording import listing, share
from nanbench.results.detections import baseline_failures
from nanbench.results.verdicts import Study

REMEDIES: dict[Remedy, str] = {
    "clip": "Clipping gradients",
    "lower_lr": "Lowering the learning rate",
    "skip": "Skipping bad updates",
}


class Conclusion(NamedTuple):
    claim: str
    detail: str
    anchor: str
    """The id of the part of the report that holds the evidence."""


def conclusions(sections: Sequence[Section]) -> list[Conclusion]:
    every = [study for section in sections for study in section.studies]
    failing = [section.main for section in sections if section.main and section.main.baseline.fails_often_enough]
    found = [
        _failures(sections, every, failing),
        _root_causes(failing),
        _remedies(failing),
        _checks(every),
        _devices(sections),
    ]
    return [each for each in found if each]


def _failures(sections: Sequence[Section], every: list[Study], failing: list[Study]) -> Conclusion:
    cured = [(study, study.recommended) for study in failing if study.recommended]
    claim = f"The failure was reproduced in {share(len(failing), len(sections), 'scenario')}"
    claim += f", and a fix cured {len(cured)}." if cured else "."
    trials = sum(len(study.baseline.trials) for study in every)
    detail = f"Without a fix, {share(len(baseline_failures(*every)), trials, 'run')} failed."
    if confirmed := sum(section.scenario.upstream is not None for section in sections):
        detail += f" In {plural(confirmed, 'scenario')} the cause was confirmed upstream, at least in part."
    changes = [fix.change_of(study.scenario, arm.variant) for study, arm in cured]
    if one_line := sum(change.is_code and len(change.before) == len(change.after) == 1 for change in changes):
        detail += f" In {plural(one_line, 'scenario')} the cure is a change to one line."
    return Conclusion(claim, detail, "scenarios")


def _root_causes(failing: list[Study]) -> Conclusion | None:
    found = [(study.commonest_root_cause, study.commonest_origin) for study in failing]
    pairs = [(cause, origin) for cause, origin in found if cause and origin]
    if not any(origin.is_birth for _, origin in pairs):
        return None
    # A value that was only seen to arrive may well have been made on the root cause's line.
    apart = sum(origin.is_birth and (cause.file, cause.line) != (origin.file, origin.line) for cause, origin in pairs)
    claim = f"In {share(apart, len(pairs), 'scenario')}, the line to change is not the one that makes the NaN."
    results = [each.result for each in map(fix.agreement, failing) if each]
    detail = (
        f"That line is found by tracing each failure back. Of {plural(len(results), 'scenario')} that can be checked, "
        "it is the same line that the scenario's author marked as "
        f"the fault in {results.count('agrees')}, an earlier line of the same value's path in "
        f"{results.count('leads_through')}, and another in {results.count('differs')}."
    )
    claim = claim if apart else "Where the NaN was seen to be made, that is also the line to change."
    return Conclusion(claim, detail if results else "", "scenarios")


def _remedies(failing: list[Study]) -> Conclusion | None:
    counts: list[str] = []
    details: list[str] = []
    for remedy, label in REMEDIES.items():
        arms = [arm for study in failing for arm in study.arms.values() if arm.variant.remedy == remedy]
        arms = [arm for arm in arms if arm.verdict not in (None, "inconclusive")]
        tried = {arm.study.scenario.name for arm in arms}
        cured = {arm.study.scenario.name for arm in arms if arm.holds}
        masked = {arm.study.scenario.name for arm in arms if arm.verdict == "masks"}
        if tried:
            total = len(tried) if counts else plural(len(tried), "scenario")
            counts.append(f"{label.lower()} cured {len(cured) or 'none'} of {total}")
        if masked:
            details.append(f"{label} hid the fault without removing it in {plural(len(masked), 'scenario')}.")
        if clipping := sorted({arm.study.scenario.name for arm in arms if baseline_clipping(arm)}):
            details.append(f"{listing(clipping)} failed with clipping already on.")
    return Conclusion(f"{listing(counts).capitalize()}.", " ".join(details), "remedies") if counts else None


def _checks(every: list[Study]) -> Conclusion | None:
    if best := checks.best(every):
        detail = f"It {checks.record(best, every)}"
        return Conclusion(f"The check to add to a training loop is `{best.name}`.", detail, "detectors")
    return None


def _devices(sections: Sequence[Section]) -> Conclusion | None:
    on_both = [section for section in sections if len(section.studies) == 2]
    if not on_both:
        return None
    compared = [section for section in on_both if devices.are_comparable(*section.studies)]
    differing = [section for section in compared if devices.differences(*section.studies)]
    anchor = (differing or compared or on_both)[0].anchor("devices")
    if not compared:
        return Conclusion("There are too few trials to compare CPU with CUDA.", "", anchor)
    if not differing:
        return Conclusion(f"CPU and CUDA agree in {plural(len(compared), 'scenario')} compared on both.", "", anchor)
    names = listing([section.scenario.name for section in differing])
    claim = f"CPU and CUDA differ in {share(len(differing), len(compared), 'scenario')} compared on both."
    return Conclusion(claim, f"See {names}.", anchor)
