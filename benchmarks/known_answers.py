"""Reading the answers that are marked in the test programs. They are model-labelled, and nanbench never reads them.

The origin's line ends in `# origin: OP PHASE FAULT`, and each line that would remove the cause ends in `# fix`. A
program may instead begin with `# kind: KIND` and `# fault: FAULT`, and mark the origin's line with `# origin` alone, or
with `# origin # fix`. One with no marked line is healthy. A program is a script, or a folder with a train.py.
"""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

PROGRAMS = Path(__file__).parents[1] / "tests" / "diagnose"
DEVELOPMENT_SETS = ("cases", "causes")
SETS = (*DEVELOPMENT_SETS, "unseen", "from_reports", "projects", "deceptive")
_HELPER = "_lib.py"
Place = tuple[str, int]
"""A file, as it is named from the script's folder, and a line in it."""


@dataclass(frozen=True)
class KnownAnswer:
    name: str
    """The program's set and its own name, as in cases/unseeded."""
    script: Path
    files: list[Path]
    kind: str | None
    fault: str | None
    origin: dict[str, Any] | None
    """The operation, phase and line of the origin, where all are marked."""
    born_at: frozenset[Place]
    fixes: frozenset[Place]
    """The lines that would remove the cause, or the origin's where none is marked."""

    def place_of(self, found: dict[str, Any]) -> Place:
        """Returns the place of a stored origin, root cause or warning."""
        return found["file"].removeprefix(f"{self.script.parent}/"), found["line"]

    def is_named_by(self, found: dict[str, Any] | None) -> bool:
        """Whether a stored root cause or warning names a line that would remove the cause."""
        return found is not None and self.place_of(found) in self.fixes


def known_answers(*sets: str) -> list[KnownAnswer]:
    found = []
    for path in (path for name in sets for path in sorted((PROGRAMS / name).iterdir())):
        name = f"{path.parent.name}/{path.stem}"
        if (path / "train.py").exists():
            files = [each for each in sorted(path.rglob("*")) if each.is_file() and "__pycache__" not in each.parts]
            found.append(_read(name, path / "train.py", files))
        elif path.suffix == ".py" and not path.name.endswith(_HELPER):
            found.append(_read(name, path, list(filter(Path.exists, (path, path.with_name(path.stem + _HELPER))))))
    return found


def _read(name: str, script: Path, files: list[Path]) -> KnownAnswer:
    header = dict(re.findall(r"^# (kind|fault): (\w+)$", script.read_text(), re.MULTILINE))
    origin, born_at, fixes = None, set(), set()
    for file in files:
        for number, line in enumerate(file.read_text().splitlines(), 1):
            place = str(file.relative_to(script.parent)), number
            if marker := re.search(r"# origin: (\S+) (\S+) (\S+)$", line):
                origin = {"op": marker[1], "line": number, "phase": marker[2]}
                header["fault"] = marker[3]
            if re.search(r"# origin\b", line):
                born_at.add(place)
            if line.endswith("# fix"):
                fixes.add(place)
    kind, fault = header.get("kind"), header.get("fault")
    return KnownAnswer(name, script, files, kind, fault, origin, frozenset(born_at), frozenset(fixes or born_at))
