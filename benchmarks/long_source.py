"""Wall time of diagnosing the README's example, with 20,000 more lines in its file; median of 3. Target: 2 s more."""

import json
import statistics
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measuring import NANBENCH, ROOT, Row, timed

COLUMNS = ("Lines", "Plain run", "diagnose", "More than for the short file", "Candidate edits")
_EXAMPLE = ROOT / "examples" / "own_script" / "train.py"
_LINES = 20_000
_FUNCTION = """
def shaped_{number}(rewards, values, discount=0.99):
    total, settings = 0.0, {{"scale": {number}.5, "clip": True}}
    for reward, value in zip(rewards, values):
        if reward > settings["scale"]:
            reward = settings["scale"] + torch.log1p(reward - settings["scale"])
        total = reward + discount * total - 0.01 * value
    return torch.as_tensor(total).clamp(min=-{number}.0)

"""


def measure() -> Iterator[Row]:
    head, blank, rest = _EXAMPLE.read_text().partition("\ntorch.manual_seed")
    padding = "".join(_FUNCTION.format(number=number) for number in range(_LINES // _FUNCTION.count("\n")))
    medians = []
    for source in (head + blank + rest, head + padding + blank + rest):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            (folder / "train.py").write_text(source)
            plain = statistics.median(timed(sys.executable, "train.py", folder=folder).seconds for _ in range(3))
            command = (*NANBENCH, "diagnose", "--out", "out", "--", sys.executable, "train.py")
            medians.append(statistics.median(timed(*command, folder=folder).seconds for _ in range(3)))
            edits = json.loads((folder / "out" / "diagnosis.json").read_text())["edits"]
        more = medians[-1] - medians[0]
        yield f"{len(source.splitlines()):,}", f"{plain:.1f} s", f"{medians[-1]:.1f} s", f"{more:.1f} s", len(edits)
