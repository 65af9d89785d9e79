"""Writing numbers and quoting code for people to read."""

import re
from collections.abc import Sequence


def figure(value: float, written_out_below: float = 1e5) -> str:
    """Returns a number in two or three digits."""
    if value != 0 and not 1e-3 <= abs(value) < written_out_below:
        return f"{value:.2g}".replace("e+", "e").replace("e0", "e").replace("e-0", "e-")
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def plural(count: float, noun: str) -> str:
    return f"{figure(count, written_out_below=1e7)} {noun}{'' if count == 1 else 's'}"


def listing(names: Sequence[str], most: int | None = None) -> str:
    """Returns the names joined with commas and an "and". Any past the `most` are only counted."""
    if most is not None and len(names) > most:
        names = [*names[:most], f"{len(names) - most:,} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def scaler_note(skips: int) -> str:
    return f"GradScaler skipped {plural(skips, 'step')} with non-finite gradients."


def clipped(text: str, length: int) -> str:
    """Returns the text cut to this length, and never within a word, since half a secret could not be recognised."""
    if len(text) <= length:
        return text
    start = text[: length - 3]
    half_a_word = re.match(r"[\w+/=-]*", start[::-1])
    return f"{start[: len(start) - (half_a_word.end() if half_a_word else 0)]}..."
