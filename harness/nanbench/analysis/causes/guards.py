"""Finding a guard, such as `+ 1e-8` or `1 - 1e-6`, that rounds to nothing in the type that it is applied to."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from nanbench.evidence.flow import FORMATS, Flow, Line
from nanbench.evidence.origin import Origin

_SMALL = r"(\d+\.?\d*e-\d+|0\.00+\d+)"
_BESIDE_ONE = re.compile(rf"(?<![\w.])-?1\.?0? ?([-+]) ?{_SMALL}|(?<![\w.])0\.99+\d*")
_ALONE = re.compile(rf"(?<![\w.]){_SMALL}")
_LINES_UPSTREAM = 3


class DefeatedGuard(NamedTuple):
    line: Line | None
    """None for the origin's own."""
    text: str
    becomes: int
    dtype: str

    @property
    def safe(self) -> str:
        """A value that would hold."""
        return f"torch.finfo(torch.{self.dtype}).{'eps' if self.becomes else 'tiny'}"


def defeated_guard(origin: Origin, flow: Flow) -> DefeatedGuard | None:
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
                return DefeatedGuard(line, match[0], one, dtype)
        for match in _ALONE.finditer(code):
            if 0 < float(match[0]) <= FORMATS[dtype].smallest / 2:
                return DefeatedGuard(line, match[0], 0, dtype)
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
