"""Choosing the edits for a slice's ranked lines, and putting them in order."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from itertools import count
from typing import get_args

from nanbench.analysis.causes.backward_slice import Slice
from nanbench.analysis.causes.leads.lead import Lead, Part
from nanbench.analysis.causes.root_cause import is_close
from nanbench.edits.bounds import bounds_for
from nanbench.edits.failing_operation import FailingOperation
from nanbench.edits.guards import guard_of, with_a_finite_mask
from nanbench.edits.proposal import Project, Proposal, Sort
from nanbench.edits.python_draft import PythonDraft
from nanbench.edits.rewrites import rewrite_of
from nanbench.edits.settings import in_float32, settings_for
from nanbench.edits.tables import cleaning_of_infinities
from nanbench.evidence.causes import MOST_CANDIDATES
from nanbench.evidence.edits import Edit

MOST_EDITS = 4
_LONGEST_NAME = 40
_ORDER = get_args(Sort)
_MAY_BE_BOUNDED: tuple[Part, ...] = (
    "birth", "masking", "margin", "sign", "exponent", "bonus", "rate", "state", "handing_back", "beginning",
)  # fmt: skip
"""If the first line plays any other part, what it makes is wrong, and a bound further on would only hide that."""


def candidate_edits(found: Slice, leads: list[Lead], project: Project, redact: Callable[[str], str]) -> list[Edit]:
    """Returns the edits for the ranked lines, the likeliest cure first. None quotes what `redact` would hide."""
    proposals = [
        (proposal, lead)
        for lead in leads[: 1 + MOST_CANDIDATES]
        for proposal in _proposals(found, lead, leads, project)
        if proposal and _is_worth_trying(proposal, lead, leads[0])
    ]
    edits: list[Edit] = []
    for proposal, lead in sorted(proposals, key=lambda pair: _position(pair[0], pair[1], leads[0])):
        draft = proposal.draft
        is_valid = draft is not None and (not isinstance(draft, PythonDraft) or draft.is_valid)
        patch = draft.patch(redact) if draft and is_valid else ""
        is_new = all((patch, proposal.flag, proposal.value) != (each.patch, each.flag, each.value) for each in edits)
        if (patch or proposal.flag) and is_new:
            name = _free_name(redact(proposal.name), edits)
            edits.append(Edit(name, proposal.summary, *lead.line.place, patch, proposal.flag, proposal.value))
    return edits[:MOST_EDITS]


def _proposals(found: Slice, lead: Lead, leads: list[Lead], project: Project) -> Iterator[Proposal | None]:
    origin = found.origin
    # A line is ranked for the best part that it plays, and may hold the failing operation as well.
    if origin and lead.line.holds(origin.file, origin.line):
        places = FailingOperation.at(found, lead.line, project)
        if places and (rewrite := rewrite_of(places)):
            yield rewrite
        elif places and lead.part in ("birth", "beginning"):
            yield guard_of(places)
    if lead.part in ("birth", "masking") and (
        masking := next((each for each in leads if each.part == "masking"), None)
    ):
        yield with_a_finite_mask(found, masking, project)
    elif lead.part in ("first_holder", "holder"):
        yield cleaning_of_infinities(lead, project)
    elif lead.part == "narrow" and not (lead.constant and lead.constant.definition):
        yield in_float32(lead, project)
    else:
        yield from settings_for(found, lead, project, leads)
        yield from bounds_for(found, lead, project)


def _is_worth_trying(proposal: Proposal, lead: Lead, first: Lead) -> bool:
    if lead is first or proposal.sort == "rewrite":
        return True
    if proposal.sort == "setting":
        return is_close(lead, first) or (lead.part == "setting" and first.constant is None)
    if lead.part == first.part == "exponent":  # the same bound, a line later
        return False
    is_usual = lead.part == "exponent" and first.part != "rate"
    return first.part in _MAY_BE_BOUNDED and (is_close(lead, first) or is_usual)


def _position(proposal: Proposal, lead: Lead, first: Lead) -> tuple[int, bool]:
    """Returns a key that orders edits by their sort. The setting of a later line counts as the last bound or floor."""
    if proposal.sort == "setting" and lead is not first:
        return _ORDER.index("bound" if is_close(lead, first) else "floor"), True
    return _ORDER.index(proposal.sort), False


def _free_name(wanted: str, edits: list[Edit]) -> str:
    plain = re.sub(r"[^a-z\d.-]+", "_", wanted.lower())[:_LONGEST_NAME].strip("_.-") or "edit"
    names = (f"{plain}_{number}" if number > 1 else plain for number in count(1))
    return next(name for name in names if all(name != each.name for each in edits))
