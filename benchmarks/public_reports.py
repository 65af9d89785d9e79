"""`diagnose` beside `detect_anomaly`, on the scripts that were written after public reports (model-labelled)."""

from collections.abc import Iterator

from benchmarks.known_answers import known_answers
from benchmarks.measuring import Row
from benchmarks.tools import Tool, answers_of, detect_anomaly, diagnose, share

COLUMNS = ("Tool", "Failure reported", "Origin's line", "Line to change", "Slow divergences warned", "False alarms")
_TOOLS: dict[str, Tool] = {"nanbench diagnose": diagnose, "detect_anomaly": detect_anomaly}


def measure() -> Iterator[Row]:
    for name, tool in _TOOLS.items():
        answers = answers_of(tool, known_answers("from_reports"))
        failing = [(known, answer) for known, answer in answers if known.fixes]
        yield (
            name,
            share([answer.has_failed for _, answer in failing]),
            share([answer.origin in known.born_at for known, answer in failing if known.born_at]),
            share([answer.line_to_change in known.fixes for known, answer in failing]),
            share([answer.has_warned_early for known, answer in failing if known.kind == "slow"]),
            share([answer.has_complained for known, answer in answers if not known.fixes]),
        )
