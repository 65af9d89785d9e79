"""What an origin's own operation shows: the kind of fault, the operand, and any margin that rounds to nothing."""

from __future__ import annotations

import ast
import contextlib
import re
from collections.abc import Iterator
from typing import NamedTuple

from nanbench.evidence.flow import FORMATS, Flow, Line
from nanbench.evidence.operations import Fault, family_of, operation_named, receiver_in
from nanbench.evidence.origin import Origin

_SMALL = r"(\d+\.?\d*e-\d+|0\.00+\d+)"
_BESIDE_ONE = re.compile(rf"(?<![\w.])-?1\.?0? ?([-+]) ?{_SMALL}|(?<![\w.])0\.99+\d*")
_ALONE = re.compile(rf"(?<![\w.]){_SMALL}")
_LINES_UPSTREAM = 3


def fault_of(origin: Origin) -> Fault | None:
    op = family_of(origin.op)
    named = operation_named(op).fault
    in_file = origin.library.file if origin.library else ""
    if origin.cause in ("entered", "constant"):
        return "data"
    if origin.mask:
        return "mask"
    if origin.dtype == "float16" and (origin.phase == "optimizer" or named is None):
        return "low_precision"
    if in_file.endswith("distributions/normal.py") and op in ("pow", "div"):
        return "exponential"  # the scale is nearly always an exp()
    if named == "variance" and origin.value != "nan":
        return "overflow"
    if op == "addcdiv" and origin.value != "nan" and "0" not in (operand.value for operand in origin.inputs):
        return "overflow"
    if named:
        return named
    if origin.detail.startswith("divide by zero"):
        return "division"
    if op in ("pow", "power") and (origin.value == "nan" or origin.phase == "backward" or _has_zero_base(origin)):
        return "root"
    return "overflow" if origin.value != "nan" else None


def operand_of(origin: Origin) -> str:
    """Returns the user's text for the argument at fault, or "" if the operation is not the user's own."""
    with contextlib.suppress(SyntaxError, IndexError):
        node: ast.AST = ast.parse(origin.expression).body[0]
        node = node.value if isinstance(node, ast.Expr) else node
        is_division = operation_named(origin.op).fault == "division" or origin.detail.startswith(
            "divide by zero encountered in div"
        )
        if isinstance(node, ast.AugAssign):
            return ast.unparse(node.value if is_division else node.target)
        if isinstance(node, ast.BinOp):
            return ast.unparse(node.right if is_division else node.left)
        if isinstance(node, ast.Call) and not origin.library:
            keywords = [each.value for each in node.keywords if each.arg in ("input", "other", "tensor1", "tensor2")]
            given = [*filter(None, [receiver_in(node)]), *node.args, *keywords]
            is_last = is_division or family_of(origin.op) in ("xlogy", "xlog1py")
            operand = given[-1] if is_last else given[0]
            return "" if isinstance(operand, ast.Starred) else ast.unparse(operand)
    return ""


def _has_zero_base(origin: Origin) -> bool:
    return bool(origin.inputs) and origin.inputs[0].value in ("0", "-0")


class LostMargin(NamedTuple):
    line: Line | None
    """The line that spells the margin out, or None if that is the origin's own."""
    text: str
    becomes: int
    dtype: str

    @property
    def safe(self) -> str:
        """A value that would hold."""
        return f"torch.finfo(torch.{self.dtype}).{'eps' if self.becomes else 'tiny'}"


def lost_margin(origin: Origin, flow: Flow) -> LostMargin | None:
    """Look on the origin's line, and on those that its inputs came from."""
    dtypes = [each for each in (origin.dtype, *(operand.dtype for operand in origin.inputs)) if each in FORMATS]
    if not dtypes:
        return None
    dtype = max(dtypes, key=lambda name: FORMATS[name].step)
    for line, code in _lines(origin, flow):
        for match in sorted(_BESIDE_ONE.finditer(code), key=lambda each: each[0].startswith("-")):
            distance = float(match[2]) if match[2] else 1 - float(match[0])
            one = -1 if match[0].startswith("-") else 1
            is_outwards = match[1] == ("+" if one > 0 else "-")  # where the steps are twice as wide
            if distance <= FORMATS[dtype].step / (1 if is_outwards else 2):
                return LostMargin(line, match[0], one, dtype)
        for match in _ALONE.finditer(code):
            if 0 < float(match[0]) <= FORMATS[dtype].smallest / 2:
                return LostMargin(line, match[0], 0, dtype)
    return None


def _lines(origin: Origin, flow: Flow) -> Iterator[tuple[Line | None, str]]:
    """Yield each line with its code, in which named constants are spelled out."""
    level = flow.at(origin.file, origin.line)
    own = level[0].line if level else None
    yield None, _spelled_out(flow, own) if own else origin.bare_code
    for _ in range(_LINES_UPSTREAM):
        lines = dict.fromkeys(s.line for each in level for s in flow.sources_of(each) if s.line is not each.line)
        level = [each for each in flow.quantities if each.line in lines]
        yield from ((line, _spelled_out(flow, line)) for line in lines if line.is_users)


def _spelled_out(flow: Flow, line: Line) -> str:
    code = line.code
    for each in flow.at(*line.place):
        if each.kind == "number" and each.role == "read" and each.late and each.late == each.early:
            code = re.sub(rf"(?<![\w.]){re.escape(each.name)}\b", f"{each.late.high:g}".replace("e-0", "e-"), code)
    return code
