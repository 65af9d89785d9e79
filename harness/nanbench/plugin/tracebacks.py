"""Saying where a scenario's own code raised, and keeping the whole traceback for its author to read."""

import tempfile
import traceback
from pathlib import Path

from nanbench.errors import InputError


def place_of(error: BaseException, location: Path) -> str:
    """Returns FILE:LINE of the innermost call in a scenario's folder or file, or "" if there is none."""
    places = [(Path(entry.filename), entry.lineno) for entry in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError) and error.filename:
        places.append((Path(error.filename), error.lineno))
    own = [f"{file.relative_to(location.parent)}:{line}" for file, line in places if file.is_relative_to(location)]
    return own[-1] if own else ""


def save_traceback(text: str) -> str:
    """Write a traceback to a temporary file that is kept, for a command with no output folder. Returns its path."""
    options = {"prefix": "nanbench-traceback-", "suffix": ".txt", "encoding": "utf-8", "errors": "backslashreplace"}
    try:
        with tempfile.NamedTemporaryFile("w", delete=False, **options) as file:  # type: ignore[call-overload]
            file.write(text)
    except OSError as error:
        raise InputError(f"cannot write to the temporary folder: {error.strerror}") from None
    return str(file.name)
