"""`nanbench new`: a copy of `template.py`, as a scenario of the user's own."""

import re
from pathlib import Path

from nanbench.errors import InputError
from nanbench.files import write_atomically
from nanbench.names import canonical
from nanbench.registry import Registry


def write_scenario(typed: str, parent: Path) -> Path:
    name = canonical(typed)
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,63}", name) or name == "all":
        raise InputError(f"{typed[:80]!r} cannot name a scenario. Use up to 64 letters, digits and '_', from a letter")
    if (parent / name).exists():
        raise InputError(f"{parent / name} already exists")
    if name in map(canonical, Registry([parent] if parent.is_dir() else []).names):
        raise InputError(f"there is already a scenario called {name}")
    file = parent / name / "__init__.py"
    write_atomically(file, Path(__file__).with_name("template.py").read_text(encoding="utf-8"))
    return file
