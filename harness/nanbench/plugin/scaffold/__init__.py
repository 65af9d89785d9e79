"""`nanbench new`: a scenario of the user's own, from their command or as a copy of `template.py`."""

import json
import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path

from nanbench.errors import InputError
from nanbench.files import write_atomically
from nanbench.names import canonical
from nanbench.plugin.registry import Registry
from nanbench.plugin.scenario import Variant
from nanbench.process.attaching import require_program
from nanbench.process.patches import read_patch
from nanbench.redaction.finding import PLACEHOLDER, words_of
from nanbench.redaction.redactor import Redactor
from nanbench.verify.request import TypedCommand

_ROOM = 98
_IMPORTS = "import os\nimport shlex\n\n"
_TEMPLATE = '''"""A failure of our own command, and the fixes to try on it."""

{own_imports}from nanbench import {imports}

SCENARIO = Scenario(
    title={title},
    symptom="Say here what you saw.",
    config=Command({settings}),
    variants=[
{variants}
    ],
{score_name}    timeout=3600,  # seconds for one trial
)
'''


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
    source = _source_for(command, file.parent, with_secrets)
    for patch in (patch for path, patch in patches.items() if path not in with_secrets):
        write_atomically(file.with_name(patch.name), patch.content)
    write_atomically(file, source)
    return file


def _source_for(typed: TypedCommand, home: Path, left_in_place: Sequence[Path]) -> str:
    """Returns the scenario that is to live in `home`, and run the command from this folder.

    The scenario expects its patches beside it, except for the ones that are `left_in_place`.
    """
    scenario = typed.scenario()
    config = replace(scenario.config, folder=os.path.relpath(Path.cwd(), home.resolve()))
    changed = [each.name for each in fields(config)[1:] if getattr(config, each.name) != each.default]
    redactor = Redactor([typed.words, *map(words_of, typed.tries)])
    settings = [_line(redactor, config.command), *(f"{name}={_literal(getattr(config, name))}" for name in changed)]
    one_line = ", ".join(settings)
    elsewhere = {path.name: {"patch": os.path.relpath(path.resolve(), home.resolve())} for path in left_in_place}
    own = [variant for variant in scenario.variants if not variant.remedy]
    own = [replace(each, changes=elsewhere.get(each.changes.get("patch", ""), each.changes)) for each in own]
    variants = [_variant(redactor, variant) for variant in own]
    names = ["Command", "Scenario"]
    if own:
        names.append("Variant")
    if typed.remedies:
        names.append("folk_remedies")
        variants.append("*folk_remedies()")
    return _TEMPLATE.format(
        own_imports=_IMPORTS if any("os.environ[" in text for text in [*settings, *variants]) else "",
        imports=", ".join(names),
        title=_literal(f"{typed.name} goes NaN"),
        settings=one_line if len(one_line) <= _ROOM else f"\n{_lines(settings)}\n    ",
        variants=_lines(variants),
        score_name=f"    score_name={_literal(scenario.score_name)},\n" if typed.score else "",
    )


def _variant(redactor: Redactor, variant: Variant) -> str:
    described = map(_literal, (variant.name, variant.role, redactor.text(variant.summary)))
    changes = (f"{_literal(key)}: {_line(redactor, value)}" for key, value in variant.changes.items())
    return f"Variant({', '.join(described)}, {{{', '.join(changes)}}})"


def _line(redactor: Redactor, line: str) -> str:
    """Returns an expression for a command line. It reads each secret from a variable, since the file will be shared."""
    if redactor.text(line) == line:
        return _literal(line)
    expressions = []
    for word in redactor.words(shlex.split(line)):
        pieces = re.split(f"({PLACEHOLDER.pattern})", word)
        read = (
            f"os.environ[{_literal(each[1:-1])}]" if index % 2 else _literal(each)
            for index, each in enumerate(pieces)
            if each
        )
        expressions.append(" + ".join(read) or '""')
    return f"shlex.join([{', '.join(expressions)}])"


def _literal(value: object) -> str:
    is_printable = isinstance(value, str) and value.isprintable()
    return json.dumps(value, ensure_ascii=False) if is_printable else repr(value)


def _lines(items: list[str]) -> str:
    return "\n".join(f"        {item}," for item in items)
