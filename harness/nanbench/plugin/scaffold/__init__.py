"""`nanbench new`: a scenario of the user's own, from their command or as a copy of `template.py`."""

import re
from dataclasses import replace
from pathlib import Path

from nanbench.errors import InputError
from nanbench.files import write_atomically
from nanbench.names import canonical
from nanbench.plugin.registry import Registry
from nanbench.plugin.scaffold.from_command import source_for
from nanbench.process.attaching import require_program
from nanbench.process.patches import read_patch
from nanbench.redaction.redactor import Redactor
from nanbench.verify.request import TypedCommand


def write_scenario(typed: str, parent: Path, command: TypedCommand | None = None) -> Path:
    name = canonical(typed)
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,63}", name) or name == "all":
        raise InputError(f"{typed[:80]!r} cannot name a scenario. Use up to 64 letters, digits and '_', from a letter")
    if (parent / name).exists():
        raise InputError(f"{parent / name} already exists")
    if name in map(canonical, Registry([parent] if parent.is_dir() else []).names):
        raise InputError(f"there is already a scenario called {name}")
    file = parent / name / "__init__.py"
    if command is None:
        write_atomically(file, Path(__file__).with_name("template.py").read_text(encoding="utf-8"))
        return file
    require_program(command.words[0])
    if not (command.patches or command.tries or command.remedies):
        command = replace(command, remedies=True)  # a scenario needs something to judge
    patches = {path: read_patch(path, Path.cwd()) for path in command.patches}
    # With placeholders, a patch would no longer apply.
    with_secrets = [path for path, patch in patches.items() if Redactor().text(patch.text) != patch.text]
    source = source_for(command, file.parent, with_secrets)
    for patch in (patch for path, patch in patches.items() if path not in with_secrets):
        write_atomically(file.with_name(patch.name), patch.content)
    write_atomically(file, source)
    return file
