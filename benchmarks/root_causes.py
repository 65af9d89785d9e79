"""How often `diagnose` names a line that removes the cause, and warns ahead of the harm (model-labelled)."""

import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from benchmarks.accuracy import diagnosis_of
from benchmarks.known_answers import KnownAnswer, known_answers
from benchmarks.measuring import Row
from nanbench.run.environment import available_cores

COLUMNS = ("Scripts", "Right root cause", "Or among its candidates", "Slow divergences warned", "False warnings")
_SETS = {"used in development": ("cases", "causes"), "unseen": ("unseen",)}


def measure() -> Iterator[Row]:
    for name, folders in _SETS.items():
        known = [answer for folder in folders for answer in known_answers(folder)]
        with ThreadPoolExecutor(available_cores()) as pool:
            found = list(pool.map(lambda each: diagnosis_of(["--", sys.executable], each.script), known))
        failing = [(answer, diagnosis) for answer, diagnosis in zip(known, found, strict=True) if answer.fixes]
        healthy = [diagnosis for answer, diagnosis in zip(known, found, strict=True) if not answer.fixes]
        yield (
            name,
            _share([answer.is_named_by(_line_to_change(answer, diagnosis)) for answer, diagnosis in failing]),
            _share([any(map(answer.is_named_by, _every_line(answer, diagnosis))) for answer, diagnosis in failing]),
            _share([_was_warned(diagnosis) for answer, diagnosis in failing if answer.kind == "slow"]),
            _share([bool(diagnosis["warnings"]) or diagnosis["verdict"] != "healthy" for diagnosis in healthy]),
        )


def _line_to_change(answer: KnownAnswer, diagnosis: dict[str, Any]) -> Any:
    """A NaN that only decides a comparison fails nothing, so its line is in a warning."""
    return next(iter(diagnosis["warnings"]), None) if answer.kind == "comparison" else diagnosis["root_cause"]


def _every_line(answer: KnownAnswer, diagnosis: dict[str, Any]) -> list[Any]:
    first = _line_to_change(answer, diagnosis)
    return [first, *(first or {}).get("candidates", [])]


def _was_warned(diagnosis: dict[str, Any]) -> bool:
    harmed_at = diagnosis["harm"]["update"] if diagnosis["harm"] else 0
    return any(each["kind"] == "headroom" and each["update"] < harmed_at for each in diagnosis["warnings"])


def _share(results: list[bool]) -> str:
    return f"{sum(results)} of {len(results)}"
