"""How often each tool names the origin's line, on the scripts in tests/diagnose/cases (model-labelled)."""

from collections.abc import Iterator
from functools import partial

from benchmarks.known_answers import known_answers
from benchmarks.measuring import WORKLOADS, Row
from benchmarks.tools import Tool, answers_of, detect_anomaly, diagnose, share

COLUMNS = ("Tool", "Right line", "False alarms")
_STARTED_ONCE = partial(diagnose, options=["--no-replay"])
_TOOLS: dict[str, Tool] = {
    "nanbench diagnose": diagnose,
    "started once": _STARTED_ONCE,
    "started once, with gradient noise": partial(_STARTED_ONCE, wrapper=[WORKLOADS / "with_gradient_noise.py"]),
    "detect_anomaly": detect_anomaly,
}


def measure() -> Iterator[Row]:
    for name, tool in _TOOLS.items():
        answers = answers_of(tool, known_answers("cases"))
        right = [answer.origin in known.born_at for known, answer in answers if known.fixes]
        yield name, share(right), share([answer.has_complained for known, answer in answers if not known.fixes])
