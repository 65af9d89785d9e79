"""The one edit for a table, which lets the user's own cleaning take infinities too.

Whether a bad cell is to be dropped, filled or mended is the user's choice, so no cleaning is ever added.
"""

from __future__ import annotations

import ast

from nanbench.analysis.causes.leads.lead import Lead
from nanbench.edits.proposal import Project, Proposal
from nanbench.edits.python_draft import PythonDraft
from nanbench.evidence.operations import operation_named


def cleaning_of_infinities(lead: Lead, project: Project) -> Proposal | None:
    holders = (each.quantity for each in lead.path if "inf" in each.quantity.held)
    line = next((each.line for each in holders if "cleans" in each.line.effects), None)
    if not (line and (draft := project.python_of(line))):
        return None
    for call in reversed(draft.nodes_at(line.excerpt.line)):
        name, operands = draft.application(call)
        if isinstance(call, ast.Call) and operands and operation_named(name).effect == "cleans":
            _replace_infinities(draft, call, operands[0])
            summary = f"Turn infinities into NaN, so that `{name}()` takes them too"
            return Proposal("rewrite", "clean_infinities", summary, draft)
    return None


def _replace_infinities(draft: PythonDraft, cleaning: ast.Call, table: ast.expr) -> None:
    for name, operands in map(draft.application, ast.walk(table)):
        if name == "groupby":  # groups have no replace()
            table = operands[0]
    numpy = draft.module("numpy")
    replacing = f"{draft.atom(table)}.replace([{numpy}.inf, -{numpy}.inf], {numpy}.nan"
    if any(each.arg == "inplace" for each in cleaning.keywords):
        draft.add_statement(cleaning, f"{replacing}, inplace=True)", is_before=True)
    else:
        draft.replace(table, f"{replacing})")
