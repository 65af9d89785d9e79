"""Edits that give a constant another value, in the place where the user set it."""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Iterator
from dataclasses import replace

from nanbench.analysis.causes.backward_slice import Slice
from nanbench.analysis.causes.leads.constants import narrowest_type, rounds_to
from nanbench.analysis.causes.leads.lead import Lead
from nanbench.analysis.causes.leads.learned import is_a_discount
from nanbench.analysis.causes.settings import SMALL_WEIGHT, Constant, constant_behind
from nanbench.edits.draft import Draft
from nanbench.edits.numbers import finite_mask, float_literal, for_a_config, literal, margin, power_of_ten
from nanbench.edits.proposal import Project, Proposal
from nanbench.edits.python_draft import PythonDraft
from nanbench.evidence.causes import Setting
from nanbench.evidence.edits import with_value
from nanbench.evidence.flow import FORMATS, NARROW_TYPES, Definition, Line
from nanbench.probe.follow.definitions import entries_on, named_literals
from nanbench.probe.source.expressions import called_name, number_in, text_of

_USUAL_DISCOUNT, _LEAST_DISCOUNT, _MOST_OF_A_SLIP = 0.99, 0.8, 2
_WIDE_TYPE = "float32"
_NAMES_OF_LITERALS = {"rate": "learning rate", "bonus": "entropy weight", "margin": "margin", "constant": "mask"}


def settings_for(found: Slice, lead: Lead, project: Project, leads: list[Lead]) -> Iterator[Proposal]:
    constant = _time_step(found, lead) if lead.part == "simulator" else lead.constant
    if constant is None or lead.leads_into:
        return
    if lead.part == "narrow":
        texts = [_WIDE_TYPE]
    else:
        texts = [
            _spelled(constant, each) for each in _values_for(found, lead, constant, leads) if each != constant.value
        ]
    for text in texts:
        definition, key = constant.definition, constant.name.rpartition(".")[2].replace("-", "_")
        summary = f"Set `{constant.name}` to {text}"
        if definition is None and constant.way[-1].role == "literal":
            key = _NAMES_OF_LITERALS.get(lead.part, "constant")
            summary = f"Change the {key} from {literal(float(constant.value))} to {text}"
        proposal = Proposal("setting", f"{key}_{re.sub('^-', 'minus_', text)}", summary)
        if definition is None:
            yield replace(proposal, draft=_in_a_statement(found, lead, constant, text, project))
        elif definition.line:
            yield replace(proposal, draft=_at_its_definition(definition, definition.line, text, project))
        elif flag := constant.setting:
            yield _on_the_command_line(proposal, flag, _in_place_of(flag.value, text), project)


def _values_for(found: Slice, lead: Lead, constant: Constant, leads: list[Lead]) -> list[float]:
    """Returns the values to try, the likeliest first."""
    value, default, part = constant.value, constant.default, lead.part
    if part == "setting" and default is not None:
        return [default]
    if isinstance(value, str):
        return []
    if part == "rate":
        return _lower_rates(value, default)
    if part == "constant" and found.fault == "low_precision" and value < -FORMATS["float16"].largest:
        return [finite_mask("float16")]
    if part == "simulator":
        return [value / 10]
    if part == "bonus":
        return [default if default and default < value else min(value / 10, SMALL_WEIGHT)]
    if part == "margin" and found.origin and lead.subject:
        gap = margin(narrowest_type(found.origin), beside=rounds_to(found.origin, lead.subject) or 0)
        is_the_bound = round(abs(value)) == 1 and lead.subject.role != "literal"  # a literal keeps its `1 -`
        return [math.copysign(1 - gap, value) if is_the_bound else gap]
    if part == "zero" and constant.definition:
        return [default or 1.0]  # nothing is changed by dividing by 1, or by adding its logarithm
    if part == "remainder" and default and value == 1:  # of two sizes that conflict, nothing tells which was meant
        return [default]
    driven = {each.part for each in leads if each.line is lead.other} if part == "setting" else set()
    if "learned_weight" in driven and value > 0:  # a target with the wrong sign, or one that cannot be reached
        return [-value, value / 2]
    if part == "setting" and value > 1 and ("target" in driven or is_a_discount(found.flow, constant.way[0])):
        # 9.9 and 99 are a slip of the decimal point.
        shifted = value / power_of_ten(value, math.ceil)
        return [shifted if _LEAST_DISCOUNT <= shifted < 1 else _USUAL_DISCOUNT]
    return [1.0] if 1 < value < _MOST_OF_A_SLIP and "state" in driven else []


def _lower_rates(rate: float, default: float | None) -> list[float]:
    if default and default <= rate / 100:
        return [default]
    if rate >= 100:  # its exponent has lost its sign, as in 3e4
        return [rate / power_of_ten(rate, math.floor) ** 2]
    return [rate / 10, rate / 100]


def _time_step(found: Slice, lead: Lead) -> Constant | None:
    """Returns the one small constant by which a simulation's statement scales what it adds to its state."""
    steps = [
        each
        for each in found.flow.inputs_at(*lead.line.place)
        if isinstance(each.scalar, float) and 0 < each.scalar < 1 and each.through[:2] == ("multiply", "add")
    ]
    return constant_behind(found.flow, steps[0]) if len(steps) == 1 else None


def _spelled(constant: Constant, value: float) -> str:
    definition, old = constant.definition, constant.value
    if definition and isinstance(old, float) and definition.value == -old != 0:  # the script turns its sign
        value = -value
    return str(int(value)) if constant.way[0].kind == "whole" and value == int(value) else float_literal(value)


def _in_place_of(old: str, text: str) -> str:
    """Returns the new value as the old one is written, which for a type may be with quotes or with `torch.`."""
    return re.sub("|".join(NARROW_TYPES), text, old) if text == _WIDE_TYPE else text


def _on_the_command_line(proposal: Proposal, flag: Setting, text: str, project: Project) -> Proposal:
    """Changes a flag in the command, or else in the shell script that the command runs."""
    if not re.fullmatch(r"[\w.+-]+", flag.value):  # a switch, or a list
        return proposal
    typed = "\0".join(project.command)
    if with_value(typed, flag, text) != typed:
        return replace(proposal, flag=flag, value=text)
    for script in filter(None, map(project.read, (word for word in project.command if word.endswith(".sh")))):
        for number, line in enumerate(script.lines, 1):
            if not line.lstrip().startswith("#") and (changed := with_value(line, flag, text)) != line:
                script.replace_range(script.position(number), script.position(number + 1), changed)
                proposal = replace(proposal, draft=script)
    return proposal


def _at_its_definition(definition: Definition, line: Line, text: str, project: Project) -> Draft | None:
    draft, number = project.draft_of(line), line.excerpt.line
    if isinstance(draft, PythonDraft):
        outermost = (block[-1] for block in draft.source.blocks_to(number)[:1])
        for name, _, node in named_literals([each for statement in outermost for each in ast.walk(statement)]):
            if (name, node.lineno, text_of(node)) == (definition.name, number, definition.text):
                draft.replace(node, _in_place_of(draft.code(node), text))
    elif draft and not definition.text.startswith("["):
        entries = [each for each in entries_on(draft.lines[number - 1]) if each[0] == line.code]
        if len(entries) == 1:
            start = draft.position(number, entries[0].start(2) + entries[0][2].index(definition.text))
            draft.replace_range(start, start + len(definition.text), _in_place_of(definition.text, for_a_config(text)))
    return draft


def _in_a_statement(found: Slice, lead: Lead, constant: Constant, text: str, project: Project) -> Draft | None:
    """Changes a constant that has no definition of its own: a literal, a computed value or a library's default."""
    is_a_margin = lead.part == "margin" and lead.subject is not None and lead.subject.line is lead.line
    held = lead.subject if is_a_margin else next((each for each in reversed(constant.way) if each.line.is_users), None)
    if not (held and (draft := project.python_of(held.line))):
        return None
    number = held.line.excerpt.line
    nodes = draft.spelled(number, held.name)
    if held.role == "argument":
        optimizers = {each.name for each in found.flow.optimizers if each.is_direct and each.line is held.line}
        for call in draft.nodes_at(number):
            is_the_optimizer = isinstance(call, ast.Call) and called_name(call) in optimizers and len(call.args) == 1
            if (
                isinstance(call, ast.Call)
                and is_the_optimizer
                and not {None, held.name} & {k.arg for k in call.keywords}
            ):
                draft.add_keyword(call, f"{held.name}={text}")
        return draft
    if held.role == "write":
        nodes = [each.value for each in map(draft.parent, nodes) if isinstance(each, ast.Assign)]
    elif held.role == "literal" and is_a_margin:  # the small part of each bound, as in clamp(-1 + 1e-8, 1 - 1e-8)
        nodes = [each for each in draft.nodes_at(number) if 0 < (number_in(each) or 0) < float(text)]
    elif held.role == "literal" and len(nodes) > 1:  # the same number may stand there for something else
        nodes = [each for each in nodes if getattr(draft.parent(each), "arg", None) in held.keys]
    for each in nodes:
        draft.replace(each, text)
    return draft


def in_float32(lead: Lead, project: Project) -> Proposal | None:
    """Puts all that a file keeps in float16 into float32, since its weights and their inputs have to agree."""
    draft = project.python_of(lead.line)
    if draft is None:
        return None
    nodes = list(ast.walk(draft.source.tree))
    autocasts = (each for each in nodes if isinstance(each, ast.Call) and called_name(each) == "autocast")
    mixed = {node for each in autocasts for node in ast.walk(each)}
    for node in nodes:
        if not isinstance(node, ast.Attribute) or node in mixed:
            continue
        if node.attr == "half" and getattr(draft.parent(node), "func", None) is node:
            draft.rename_attribute(node, "float")
        elif node.attr in ("half", "float16") and draft.is_of_a_library(node):
            draft.rename_attribute(node, _WIDE_TYPE)
    return Proposal("setting", _WIDE_TYPE, f"Use float32 wherever {draft.path.name} has float16", draft)
