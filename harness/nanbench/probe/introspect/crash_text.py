"""An exception as plain data."""

from __future__ import annotations

import threading
import traceback
from typing import TYPE_CHECKING

from nanbench.evidence.observation import Crash
from nanbench.evidence.text import clipped
from nanbench.probe.source.index import source_of

if TYPE_CHECKING:  # it needs numpy, which the script may have died without
    from nanbench.probe.introspect.frames import Frames

_LONGEST_MESSAGE = 600
_DEEPEST_TRACEBACK = 12
_LONGEST_WHOLE_TRACEBACK = 20_000


def describe_crash(error: BaseException, numerical: bool, reason: str, frames: Frames | None = None) -> Crash:
    display = frames.display if frames else str
    entries = traceback.extract_tb(error.__traceback__)
    lines = [
        f"{display(each.filename)}:{each.lineno} in {each.name}\n    {source_of(each.filename).line(each.lineno or 0)}"
        for each in entries
    ]
    own = [each for each in entries if frames is None or frames.is_users(each.filename)]
    thread = threading.current_thread()
    return Crash(
        type(error).__name__,
        clipped(str(error), _LONGEST_MESSAGE),
        "\n".join(lines[-_DEEPEST_TRACEBACK:]),
        numerical,
        reason,
        thread=None if thread is threading.main_thread() else thread.name,
        place=f"{display(own[-1].filename)}:{own[-1].lineno}" if own else "",
        whole_traceback=_end_of("".join(traceback.format_exception(error))),
        places=frames.places_to_read((each.filename, each.lineno or 0) for each in entries) if frames else [],
    )


def _end_of(text: str) -> str:
    """Returns the end of a long text from the start of a line, since a secret without its name could not be told."""
    return text if len(text) <= _LONGEST_WHOLE_TRACEBACK else text[-_LONGEST_WHOLE_TRACEBACK:].partition("\n")[2]
