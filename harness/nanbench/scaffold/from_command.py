"""The text of a scenario that wraps a command."""

import json
import os
from dataclasses import fields, replace
from pathlib import Path

from nanbench.run.commands.request import TypedCommand

_ROOM = 98
_TEMPLATE = '''"""A failure of our own command, and the fixes to try on it."""

from nanbench import {imports}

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


def source_for(typed: TypedCommand, home: Path) -> str:
    """Returns the scenario that is to live in `home`, beside its patches, and run the command from this folder."""
    scenario = typed.scenario()
    config = replace(scenario.config, folder=os.path.relpath(Path.cwd(), home.resolve()))
    changed = [each.name for each in fields(config)[1:] if getattr(config, each.name) != each.default]
    settings = [_literal(config.command), *(f"{name}={_literal(getattr(config, name))}" for name in changed)]
    one_line = ", ".join(settings)
    own = [variant for variant in scenario.variants if not variant.remedy]
    variants = [f"Variant({', '.join(map(_literal, (v.name, v.role, v.summary, v.changes)))})" for v in own]
    names = ["Command", "Scenario", *(["Variant"] if own else []), *(["folk_remedies"] if typed.remedies else [])]
    return _TEMPLATE.format(
        imports=", ".join(names),
        title=_literal(f"{typed.name} goes NaN"),
        settings=one_line if len(one_line) <= _ROOM else f"\n{_lines(settings)}\n    ",
        variants=_lines([*variants, *(["*folk_remedies()"] if typed.remedies else [])]),
        score_name=f"    score_name={_literal(scenario.score_name)},\n" if typed.score else "",
    )


def _literal(value: object) -> str:
    is_printable = isinstance(value, str | dict) and str(value).isprintable()
    return json.dumps(value, ensure_ascii=False) if is_printable else repr(value)


def _lines(items: list[str]) -> str:
    return "\n".join(f"        {item}," for item in items)
