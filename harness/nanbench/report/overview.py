"""What the scenarios of a report add up to."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from nanbench.evidence.text import plural
from nanbench.plugin.terms import Remedy
from nanbench.report import checks, devices, fix, tools
from nanbench.report.cautions import baseline_clipping
from nanbench.report.picture import best_of
from nanbench.report.sections import Section
from nanbench.report.wording import listing, share
from nanbench.results.detections import baseline_failures
from nanbench.results.verdicts import Arm, Study

REMEDIES: dict[Remedy, str] = {
    "clip": "Clipping gradients",
    "lower_lr": "Lowering the learning rate",
    "skip": "Skipping bad updates",
}
_OTHER_PLACES = {
    "same": "it is the same line",
    "unseen": "the birth or the line was not seen",
    "nowhere": "no value is non-finite",
}


class Conclusion(NamedTuple):
    claim: str
    """One short sentence, for the first screen."""
    detail: str
    anchor: str
    """The id of the part of the report that holds the detail and the evidence."""


def conclusions(sections: Sequence[Section]) -> list[Conclusion]:
    every = [study for section in sections for study in section.studies]
    failing = [section.main for section in sections if section.main and section.main.baseline.fails_often_enough]
    found = [
        _failures(sections, every, failing),
        *(_remedy(failing, remedy) for remedy in REMEDIES),
        _checks(every),
        _root_causes(failing),
        _tools(sections),
        _devices(sections),
    ]
    return [each for each in found if each]


def _failures(sections: Sequence[Section], every: list[Study], failing: list[Study]) -> Conclusion:
    cured = [(study, study.recommended) for study in failing if study.recommended]
    claim = f"The failure was reproduced in {share(len(failing), len(sections), 'scenario')}"
    claim += f", and a fix {_held([arm for _, arm in cured])}." if cured else "."
    trials = sum(len(study.baseline.trials) for study in every)
    detail = f"Without a fix, {share(len(baseline_failures(*every)), trials, 'run')} failed."
    if confirmed := sum(section.scenario.upstream is not None for section in sections):
        detail += f" In {plural(confirmed, 'scenario')} the cause was confirmed upstream, at least in part."
    changes = [fix.change_of(study.scenario, arm.variant) for study, arm in cured]
    if one_line := sum(change.is_code and len(change.before) == len(change.after) == 1 for change in changes):
        detail += f" In {plural(one_line, 'scenario')} the cure is a change to one line."
    return Conclusion(claim, detail, "scenarios")


def _held(arms: list[Arm]) -> str:
    """Says how many of these hold. With no score, a fix is known only to prevent the failure."""
    verb = "cured or prevented" if any(arm.verdict == "prevents" for arm in arms) else "cured"
    return f"{verb} {sum(arm.holds for arm in arms) or 'none'}"


def _root_causes(failing: list[Study]) -> Conclusion | None:
    counts = Counter(map(_place_of_the_birth, failing))
    if not (counts["apart"] or counts["same"]):
        return None
    apart = share(counts["apart"], len(failing), "scenario")
    claim = f"In {apart}, the traced root cause is not where the bad value is born."
    others = [f"in {counts[place]} {words}" for place, words in _OTHER_PLACES.items() if counts[place]]
    return Conclusion(claim, f"Of the others, {listing(others)}." if others else "", "scenarios")


def _place_of_the_birth(study: Study) -> str:
    cause, origin = study.commonest_root_cause, study.commonest_origin
    if study.baseline.fails_by_refusal:
        return "nowhere"
    # A value that was only seen to arrive may well have been made on the root cause's line.
    if not (cause and origin and origin.is_birth):
        return "unseen"
    return "same" if (cause.file, cause.line) == (origin.file, origin.line) else "apart"


def _tools(sections: Sequence[Section]) -> Conclusion | None:
    if not (keyed := tools.with_answers([section.main for section in sections if section.main])):
        return None
    ours = tools.score_of(tools.NANBENCH, keyed)
    rival = next(each for each in tools.ranked(keyed) if each.contender is not tools.NANBENCH)
    claim = f"nanbench named the faulty line first in {share(ours.first_in, len(keyed), 'scenario')}"
    if len(unseen := [study for study in keyed if not study.scenario.developed_against]) not in (0, len(keyed)):
        claim += f", and in {tools.score_of(tools.NANBENCH, unseen).first_in} of {plural(len(unseen), 'unseen one')}"
    detail = f"{rival.contender.name} is the best of the others, with {rival.first_in} of {len(keyed)}."
    return Conclusion(f"{claim}.", detail, "tools")


def _remedy(failing: list[Study], remedy: Remedy) -> Conclusion | None:
    arms = [arm for study in failing if (arm := best_of(study, remedy)) and arm.verdict != "inconclusive"]
    if not arms:
        return None
    claim = f"{REMEDIES[remedy]} {_held(arms)} of {plural(len(arms), 'scenario')}"
    if masked := sum(arm.verdict == "masks" for arm in arms):
        claim += f", and hid the fault in {masked}"
    clipping = [arm.scenario.name for arm in arms if baseline_clipping(arm)]
    detail = f"{listing(clipping)} failed with clipping already on." if clipping else ""
    return Conclusion(f"{claim}.", detail, "remedies")


def _checks(every: list[Study]) -> Conclusion | None:
    if best := checks.best(every):
        caught = share(len(best.caught), len(baseline_failures(*every)), "failure")
        return Conclusion(f"The check to add is `{best.name}`, which caught {caught} in time.", "", "detectors")
    return None


def _devices(sections: Sequence[Section]) -> Conclusion | None:
    on_both = [section for section in sections if len(section.studies) == 2]
    if not on_both:
        return None
    compared = [section for section in on_both if devices.are_comparable(*section.studies)]
    differing = [section for section in compared if devices.differences(*section.studies)]
    anchor = (compared or on_both)[0].anchor("devices")
    if not compared:
        return Conclusion("There are too few trials to compare CPU with CUDA.", "", anchor)
    if not differing:
        return Conclusion(f"CPU and CUDA agree in {plural(len(compared), 'scenario')} compared on both.", "", anchor)
    names = listing([section.scenario.name for section in differing])
    claim = f"CPU and CUDA differ in {share(len(differing), len(compared), 'scenario')} compared on both."
    return Conclusion(claim, f"They are {names}.", "scenarios")
