"""Reading the answers that are marked in the test scripts. They are model-labelled, and nanbench never reads them.

The origin's line ends in `# origin: OP PHASE FAULT`, and each line that would remove the cause ends in `# fix`. A
script may instead begin with `# kind: KIND` and `# fault: FAULT`. One with no marked line is healthy.
"""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

SCRIPTS = Path(__file__).parents[1] / "tests" / "diagnose"
_HELPER = "_lib.py"


@dataclass(frozen=True)
class KnownAnswer:
    script: Path
    kind: str | None
    fault: str | None
    origin: dict[str, Any] | None
    fixes: frozenset[tuple[str, int]]
    """Where none is marked, the origin's line."""

    def is_named_by(self, found: dict[str, Any] | None) -> bool:
        """Whether a stored root cause or warning names a line that would remove the cause."""
        return found is not None and (found["file"], found["line"]) in self.fixes


def known_answers(folder: str) -> list[KnownAnswer]:
    return [_read(script) for script in sorted((SCRIPTS / folder).glob("*.py")) if not script.name.endswith(_HELPER)]


def _read(script: Path) -> KnownAnswer:
    header = dict(re.findall(r"^# (kind|fault): (\w+)$", script.read_text(), re.MULTILINE))
    origin, born, fixes = None, set[tuple[str, int]](), set()
    for file in filter(Path.exists, (script, script.with_name(script.stem + _HELPER))):
        for number, line in enumerate(file.read_text().splitlines(), 1):
            if marker := re.search(r"# origin: (\S+) (\S+) (\S+)$", line):
                origin = {"op": marker[1], "file": str(file), "line": number, "phase": marker[2]}
                header["fault"], born = marker[3], {(str(file), number)}
            elif line.endswith("# fix"):
                fixes.add((str(file), number))
    return KnownAnswer(script, header.get("kind"), header.get("fault"), origin, frozenset(fixes or born))
