import re
import shlex
from pathlib import Path
from typing import Any

import click

from nanbench.cli import options


@click.command("new")
@click.argument("name")
@click.option("--dir", "parent", type=options.PATH, default="scenarios", show_default=True, metavar="DIR")
@options.typed_command
@click.argument("words", nargs=-1, metavar="[-- python train.py --seed {seed}]")
def command(name: str, parent: Path, **typed: Any) -> int:
    """Write a small scenario that already fails and has a cure, to make your own from.

    Given a command and its variants, as for verify, it writes a scenario that runs those from this folder.
    """
    from nanbench.cli.terminal import say
    from nanbench.plugin.scaffold import write_scenario
    from nanbench.verify.request import TypedCommand

    if any(typed.values()) and not typed["words"]:
        raise click.UsageError("those options need a command, as in: -- python train.py --seed {seed}")
    file = write_scenario(name, parent, TypedCommand(**typed) if typed["words"] else None)
    arguments = shlex.join([file.parent.name, "--scenario-path", str(parent)])
    say(f"Wrote {file}. Next:\n  nanbench check {arguments}\n  nanbench reproduce {arguments}")
    if names := dict.fromkeys(re.findall(r'os\.environ\["(\w+)"]', file.read_text(encoding="utf-8"))):
        say(f"It holds no secret of your command, so first set these environment variables: {', '.join(names)}")
    return 0
