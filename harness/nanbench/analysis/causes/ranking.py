"""Weighing every line of a slice by the parts that it plays, and putting the lines in order."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from nanbench.analysis.causes.backward_slice import Slice, Trail, users_line_behind
from nanbench.analysis.causes.leads.at_the_failure import leads_at_the_failure
from nanbench.analysis.causes.leads.constants import leads_among_constants
from nanbench.analysis.causes.leads.lead import IN_A_LIBRARY, LEAST_WEIGHT, MOST_FOR_A_SETTING, Lead, named
from nanbench.analysis.causes.leads.trails import leads_on
from nanbench.analysis.causes.operation_faults import AT_A_POLE
from nanbench.analysis.causes.settings import constant_behind
from nanbench.evidence.origin import is_torchs_source

_LEAST_ODDNESS = 0.5


def ranked(found: Slice) -> list[Lead]:
    """Returns the best lead of each line, the best first. No line of torch's is among them."""
    leads = [*leads_at_the_failure(found), *leads_among_constants(found)]
    for trail in found.trails:
        strength = trail.strength * _share_beside_the_operation(found, trail)
        leads += [replace(each, weight=each.weight * strength) for each in leads_on(trail)]
    leads += [each for lead in leads if not lead.line.is_users for each in _behind_a_library(found, lead)]
    leads = [_discounted(each) for each in leads if not is_torchs_source(each.line.excerpt.file)]
    # A learning rate has its own measure of how unusual it is.
    rates = {each.constant.way[-1] for each in leads if each.part == "rate" and each.constant}
    leads = [
        each for each in leads if not (each.part == "setting" and each.constant and each.constant.way[-1] in rates)
    ]
    best: list[Lead] = []
    for lead in sorted(leads, key=lambda each: -each.weight):
        if not any(_is_the_same_line(lead, each) for each in best) and (lead.weight >= LEAST_WEIGHT or not best):
            best.append(lead)
    return best


def _share_beside_the_operation(found: Slice, trail: Trail) -> float:
    """Returns how much a trail counts for, given what else could account for the failure."""
    root = trail.root
    if root.sign == "narrow" and not any(each.dtype for each in found.flow.optimizers):
        return 0.75 if any(each.root.sign == "large" and each.strength >= 1 for each in found.trails) else 0.9
    if found.fault not in (*AT_A_POLE, "mask") or root.sign not in ("large", "small"):
        return 1.0
    # At a pole, a value may be 0 once, and a softmax may saturate.
    is_saturated = any(each.is_exponent and "saturates" in each.quantity.line.effects for each in trail.path)
    has_a_cause = bool(trail.loop) or root.quantity.kind == "number" or not root.is_falling
    return 1.1 if has_a_cause and not is_saturated and found.fault != "mask" else 0.75


def _behind_a_library(found: Slice, lead: Lead) -> Iterator[Lead]:
    """Yield the user's lines that lead to a library's or that take its value, and any unusual argument."""
    if line := users_line_behind(found, lead.line):
        yield replace(lead, line=line, weight=0.7 * lead.weight, constant=None, leads_into=lead.line)
        # The object that made the optimizer has a part in all of the training.
        makers = dict.fromkeys([line, *(each.line for each in found.flow.optimizers if not each.is_direct)])
        given = (each for maker in makers for each in found.flow.at(*maker.place))
        arguments = (each for each in given if each.role == "argument" and each.scalar is not None)
        for constant in (constant_behind(found.flow, each) for each in arguments):
            if constant.oddness > _LEAST_ODDNESS and found.fault != "data":
                weight = min(MOST_FOR_A_SETTING, 0.45 + 0.25 * constant.oddness)
                yield Lead(constant.line, weight, "setting", lead.subject, lead.path, constant, lead.line)
    if not lead.constant and (on_the_way := [each for each in lead.path if each.quantity.line.is_users]):
        yield replace(lead, line=on_the_way[0].quantity.line, weight=0.9 * lead.weight, subject=named(on_the_way))


def _discounted(lead: Lead) -> Lead:
    is_its_own_fault = lead.part in ("birth", "margin", "sign")
    return lead if lead.line.is_users or is_its_own_fault else replace(lead, weight=lead.weight * IN_A_LIBRARY)


def _is_the_same_line(lead: Lead, better: Lead) -> bool:
    """Whether two leads are of one setting, or on one statement without being settings on different lines of it."""
    settings = [each.constant.setting for each in (lead, better) if each.constant and each.constant.setting]
    if lead.line.place == better.line.place or (len(settings) == 2 and settings[0] == settings[1]):
        return True
    are_both_settings = all(each.constant and each.constant.definition for each in (lead, better))
    return not are_both_settings and (lead.line.holds(*better.line.place) or better.line.holds(*lead.line.place))
