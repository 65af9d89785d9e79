import shlex
from pathlib import Path

import click

from nanbench.cli import options


@click.command("new")
@click.argument("name")
@click.option("--dir", "parent", type=options.PATH, default="scenarios", show_default=True, metavar="DIR")
def command(name: str, parent: Path) -> int:
    """Write a small scenario that already fails and has a cure, to make your own from."""
    from nanbench.cli.terminal import say
    from nanbench.scaffold import write_scenario

    file = write_scenario(name, parent)
    arguments = shlex.join([file.parent.name, "--scenario-path", str(parent)])
    say(f"Wrote {file}. Next:\n  nanbench check {arguments}\n  nanbench reproduce {arguments}")
    return 0
