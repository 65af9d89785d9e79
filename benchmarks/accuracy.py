"""How often each tool names the right line, on the scripts in tests/diagnose/cases (model-labelled)."""

import json
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks.measuring import NANBENCH, ROOT, Row, timed
from benchmarks.overhead import WITH_ANOMALY_DETECTION, WORKLOADS
from nanbench.run.environment import available_cores

COLUMNS = ("Tool", "Right line", "False alarms")
CASES = sorted((ROOT / "tests" / "diagnose" / "cases").glob("*.py"))
Answer = tuple[bool, int | None]
"""Whether the tool raised an alarm, and the line that it named."""


def measure() -> Iterator[Row]:
    known = [_known_line(script) for script in CASES]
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
            answers = list(zip(known, pool.map(tool, CASES), strict=True))
        right = [line == wanted for wanted, (_, line) in answers if wanted]
        alarms = [alarm for wanted, (alarm, _) in answers if not wanted]
        yield name, f"{sum(right)} of {len(right)}", f"{sum(alarms)} of {len(alarms)}"


def _known_line(script: Path) -> int | None:
    return next((n for n, line in enumerate(script.read_text().splitlines(), 1) if "# origin: " in line), None)


def _diagnose(arguments: list[object], script: Path) -> Answer:
    with tempfile.TemporaryDirectory() as folder:
        timed(*NANBENCH, "diagnose", "--out", folder, *arguments, script)
        diagnosis = json.loads((Path(folder) / "diagnosis.json").read_text())
    origin = diagnosis["origin"]
    return diagnosis["verdict"] != "healthy", origin["line"] if origin and origin["file"] == str(script) else None


def _detect_anomaly(script: Path) -> Answer:
    """Its answer is the script's innermost line in the forward traceback that it prints."""
    output = timed(*WITH_ANOMALY_DETECTION, script).output
    forward = output.partition("Traceback of forward call")[2].partition("Triggered internally")[0]
    lines = re.findall(rf'File "{re.escape(str(script))}", line (\d+)', forward)
    return "returned nan values" in output, int(lines[-1]) if lines else None
