"""`root_cause`, which slices back from a harm, ranks the lines, and then names the kind of fault."""

from __future__ import annotations

from collections.abc import Sequence

from nanbench.analysis.causes.advice import advice_on
from nanbench.analysis.causes.backward_slice import Slice, slice_from, users_line_behind
from nanbench.analysis.causes.chains import chain_along, history_along
from nanbench.analysis.causes.kinds import kind_of, mechanism_of
from nanbench.analysis.causes.leads.lead import Lead
from nanbench.analysis.causes.ranking import ranked
from nanbench.evidence.causes import MOST_CANDIDATES, Candidate, RootCause
from nanbench.evidence.flow import Flow
from nanbench.evidence.observation import Harm
from nanbench.evidence.origin import Origin

_CLOSE = 0.85
"""The share of the first line's weight from which another is said to be close."""


def root_cause(harm: Harm, origin: Origin | None, flows: Sequence[Flow]) -> RootCause | None:
    """Returns the line to edit, if there is evidence of one. The first flow is that of the harmed process."""
    found = slice_from(harm, origin, flows)
    return cause_in(found, ranked(found))


def cause_in(found: Slice, leads: list[Lead]) -> RootCause | None:
    """Returns the first of a slice's ranked leads as the root cause, with the next ones as its candidates."""
    if not leads:
        return None
    first, line = leads[0], leads[0].line
    # A setting has no course of its own, but what it drove does.
    traced = first if first.path or not first.constant else next((each for each in leads if each.path), first)
    users = None if line.is_users else users_line_behind(found, line)
    return RootCause(
        *line.place,
        line.code,
        kind_of(found, leads),
        _name_in(found, first),
        *advice_on(found, first),
        chain=chain_along(traced.path, found.origin),
        candidates=[_candidate(found, each, first) for each in leads[1 : 1 + MOST_CANDIDATES]],
        excerpt=line.excerpt,
        history=history_along(traced.path, traced.subject),
        setting=first.constant.setting if first.constant else None,
        users_line=users.excerpt if users else None,
        mechanism=mechanism_of(found, leads),
    )


def _name_in(found: Slice, lead: Lead) -> str:
    if lead.constant and (lead.constant.definition or lead.part != "rate"):
        return lead.constant.name
    if lead.subject:
        return lead.subject.name
    refusal = found.flow.refusal
    return found.origin.operand if found.origin else refusal.name if refusal else ""


def _candidate(found: Slice, lead: Lead, first: Lead) -> Candidate:
    setting, reason = lead.constant.setting if lead.constant else None, advice_on(found, lead).explanation
    return Candidate(*lead.line.place, lead.line.code, reason, setting, is_close(lead, first))


def is_close(lead: Lead, first: Lead) -> bool:
    return lead.weight >= _CLOSE * first.weight
