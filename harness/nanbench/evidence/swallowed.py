"""The exceptions that nanbench has caught and carried on from, which the debug log shows."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator

from nanbench.evidence.text import clipped

DEBUG_LOG_VARIABLE = "NANBENCH_DEBUG_LOG"
SWALLOWED: list[str] = []
"""The traceback of the first exception of each type from each line, in this process."""
_MOST_KEPT, _DEEPEST, _LONGEST_MESSAGE = 32, 8, 300
_kept: set[tuple[type, str, int]] = set()


def note_swallowed() -> None:
    """Keep the exception that is being handled, unless one like it has been kept. It never raises."""
    if error := sys.exc_info()[1]:
        _keep(error)


class Swallow:
    """A context that ends any `Exception`, and keeps it for the debug log."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if not isinstance(error, Exception):
            return False
        _keep(error)
        return True


@contextlib.contextmanager
def noting(notes: list[str], what: str) -> Iterator[None]:
    """Turn an exception of nanbench's own into a note for the user, so that it costs only this part of the work."""
    try:
        yield
    except Exception as error:
        _keep(error)
        notes.append(clipped(f"{what} ({type(error).__name__}: {error}).", _LONGEST_MESSAGE))


def _keep(error: BaseException) -> None:
    with contextlib.suppress(Exception):
        innermost = error.__traceback__
        while innermost and innermost.tb_next:
            innermost = innermost.tb_next
        assert innermost
        key = type(error), innermost.tb_frame.f_code.co_filename, innermost.tb_lineno
        if key in _kept or len(_kept) >= _MOST_KEPT:
            return
        _kept.add(key)
        import traceback  # not at the top, since every Python that a command starts loads this file

        stack = "".join(traceback.format_tb(error.__traceback__, -_DEEPEST))
        SWALLOWED.append(f"{stack}{type(error).__name__}: {clipped(str(error), _LONGEST_MESSAGE)}")
