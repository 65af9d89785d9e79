"""How often each tool names the origin's line, on the scripts in tests/diagnose/cases (model-labelled)."""

import json
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.known_answers import known_answers
from benchmarks.measuring import NANBENCH, Row, timed
from benchmarks.overhead import WITH_ANOMALY_DETECTION, WORKLOADS
from nanbench.run.environment import available_cores

COLUMNS = ("Tool", "Right line", "False alarms")
Answer = tuple[bool, int | None]
"""Whether the tool raised an alarm, and the line that it named."""


def measure() -> Iterator[Row]:
    cases = known_answers("cases")
    known, scripts = [case.origin and case.origin["line"] for case in cases], [case.script for case in cases]
    tools: dict[str, Callable[[Path], Answer]] = {
        "nanbench diagnose": partial(_diagnose, ["--", sys.executable]),
        "started once": partial(_diagnose, ["--no-replay", "--", sys.executable]),
        "started once, with gradient noise": partial(
            _diagnose, ["--no-replay", "--", sys.executable, WORKLOADS / "with_gradient_noise.py"]
        ),
        "detect_anomaly": _detect_anomaly,
    }
    for name, tool in tools.items():
        with ThreadPoolExecutor(available_cores()) as pool:
            answers = list(zip(known, pool.map(tool, scripts), strict=True))
        right = [line == wanted for wanted, (_, line) in answers if wanted]
        alarms = [alarm for wanted, (alarm, _) in answers if not wanted]
        yield name, f"{sum(right)} of {len(right)}", f"{sum(alarms)} of {len(alarms)}"


def diagnosis_of(arguments: list[object], script: Path) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        timed(*NANBENCH, "diagnose", "--out", folder, *arguments, script)
        diagnosis: dict[str, Any] = json.loads((Path(folder) / "diagnosis.json").read_text())
    return diagnosis


def _diagnose(arguments: list[object], script: Path) -> Answer:
    diagnosis = diagnosis_of(arguments, script)
    origin = diagnosis["origin"]
    return diagnosis["verdict"] != "healthy", origin["line"] if origin and origin["file"] == str(script) else None


def _detect_anomaly(script: Path) -> Answer:
    """Its answer is the script's innermost line in the forward traceback that it prints."""
    output = timed(*WITH_ANOMALY_DETECTION, script).output
    forward = output.partition("Traceback of forward call")[2].partition("Triggered internally")[0]
    lines = re.findall(rf'File "{re.escape(str(script))}", line (\d+)', forward)
    return "returned nan values" in output, int(lines[-1]) if lines else None
