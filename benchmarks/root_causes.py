"""How often `diagnose` names a line that removes the cause, and warns ahead of the harm (model-labelled)."""

from collections.abc import Iterator

from benchmarks.known_answers import DEVELOPMENT_SETS, known_answers
from benchmarks.measuring import Row
from benchmarks.tools import answers_of, diagnose, share

COLUMNS = ("Scripts", "Right root cause", "Or among its candidates", "Slow divergences warned", "False warnings")
_SETS = {"used in development": DEVELOPMENT_SETS, "unseen": ("unseen",), "projects": ("projects",)}


def measure() -> Iterator[Row]:
    for name, folders in _SETS.items():
        answers = answers_of(diagnose, known_answers(*folders))
        failing = [(known, answer) for known, answer in answers if known.fixes]
        yield (
            name,
            share([answer.line_to_change in known.fixes for known, answer in failing]),
            share([bool(known.fixes & {each.line_to_change, *each.other_candidates}) for known, each in failing]),
            share([answer.has_warned_early for known, answer in failing if known.kind == "slow"]),
            share([answer.has_complained for known, answer in answers if not known.fixes]),
        )
