"""Reading the number that a score pattern has captured, and suggesting a pattern for a script that has none."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Sequence

_LIKE_A_NUMBER = re.compile(r"[-+]?\.?\d")
_AROUND_A_NUMBER = re.compile(r"""^(?:[\w.]+\(|[(\[{'"])+|[)\]}'",;.|%]+$""")
_IN_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")
_REST_OF_A_NUMBER = re.compile(r"(?<=\d)(\.\d+)?([eE][-+]?\d+)?")
_TO_THE_LAST_DIGIT = re.compile(r"[\d,.]*\d")
_LABELLED_NUMBER = re.compile(r"""(?<![\w/])([A-Za-z][\w/]{0,40})(['"]?[ \t]*[:=|]?)([ \t]*)(?=[-+]?\.?\d)""")
_OF_A_SCORE = re.compile(
    r"rew(ard)?s?(?![a-z])|returns?(?![a-z])|(?<![a-z])ret(?![a-z])|score|success|accuracy", re.IGNORECASE
)
_OF_SOMETHING_ELSE = re.compile(r"loss|std|var|err|min|max|best|len|step|coef|scale", re.IGNORECASE)
_FEWEST_READINGS = 2


def score_in(match: re.Match[str]) -> float | None:
    """Returns the number that the first group has captured, or None if that is a word. Raises ValueError if unsure."""
    captured, line, end = (match[1] or "").strip().replace("\N{MINUS SIGN}", "-"), match.string, match.end(1)
    if end == match.end():  # the pattern may have stopped inside the number
        whole = captured + (rest[0] if (rest := _TO_THE_LAST_DIGIT.match(line, end)) else "")
        if whole != captured and line[end] == "," and _IN_THOUSANDS.fullmatch(whole):
            raise ValueError(f"only {captured!r} of {whole[:40]!r}. Let it take the comma too, as (\\S+) does")
        captured += rest[0] if (rest := _REST_OF_A_NUMBER.match(line, end)) else ""
    bare = _AROUND_A_NUMBER.sub("", captured)
    try:
        return float(bare.replace(",", "") if _IN_THOUSANDS.fullmatch(bare) else bare)
    except ValueError:
        if _LIKE_A_NUMBER.match(bare):
            raise ValueError(f"{captured[:40]!r}, which is not a number") from None
        return None


def likely_pattern(lines: Sequence[str]) -> str:
    """Returns a pattern for the number that these lines most often label as a reward, or "" if they have none."""
    found = (each for line in lines for each in _LABELLED_NUMBER.finditer(line))
    labels = Counter(
        (each[1], each[2].strip(), bool(each[3]) or each[2] != each[2].strip())
        for each in found
        if _OF_A_SCORE.search(each[1]) and not _OF_SOMETHING_ELSE.search(each[1])
    )
    totals = Counter[str]()
    for (label, _, _), count in labels.items():
        totals[label] += count
    for label, separator, is_padded in sorted(labels, key=lambda each: -totals[each[0]]):
        gap = re.escape(separator) + " *" * is_padded if separator else " +"
        gap = " *" + gap if separator in ("|", "=") and is_padded else gap
        for start in ("", r"(?<![\w/])"):
            for number in (r"(\S+)", r"([-+.\de]+)"):
                pattern = f"{start}{label}{gap}{number}"
                if _count_of_readings(pattern, lines) == totals[label] >= _FEWEST_READINGS:
                    return pattern
    return ""


def _count_of_readings(pattern: str, lines: Sequence[str]) -> int:
    """Returns how many finite numbers a pattern finds, or 0 if it would misread one."""
    try:
        readings = [score_in(each) for line in lines for each in re.finditer(pattern, line)]
    except ValueError:
        return 0
    return sum(each is not None and math.isfinite(each) for each in readings)
