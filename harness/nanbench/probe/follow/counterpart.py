"""Finding, in a variant's running code, the statement that stands for one of the baseline's."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import islice
from types import FrameType

from nanbench.evidence.flow import Line
from nanbench.evidence.precedent import KnownStatement
from nanbench.probe.introspect.frames import Frames
from nanbench.probe.source.index import file_of


class Counterpart:
    """Picks the line that is most like the statement, which a patch may have edited.

    `on_change` is called when a line turns up that is more like it than those before.
    """

    def __init__(self, statement: KnownStatement | None, frames: Frames, on_change: Callable[[], None]) -> None:
        self._statement, self._frames, self._on_change = statement, frames, on_change
        self._likenesses: dict[Line, float] = {}
        self._best = 0.0
        self._line: Line | None = None

    def is_its_function(self, frame: FrameType) -> bool:
        statement = self._statement
        if statement is None or statement.function != frame.f_code.co_name:
            return False
        return statement.file == self._frames.display(file_of(frame))

    def is_running_in(self, stack: Iterable[FrameType]) -> bool:
        """Whether the statement is on this stack. Until a line has been like it, its function at the top will do."""
        if (line := self._line) is None:
            return any(map(self.is_its_function, islice(stack, 1)))
        return any(
            self.is_its_function(each) and line.excerpt.line <= each.f_lineno <= line.last_line for each in stack
        )

    def take(self, line: Line) -> bool:
        """Returns whether no line so far has been more like the statement."""
        if line not in self._likenesses:
            self._likenesses[line] = self._statement.likeness_of(line) if self._statement else 0.0
            if self._likenesses[line] > self._best:
                self._best, self._line = self._likenesses[line], line
                self._on_change()
        return self._likenesses[line] == self._best > 0
