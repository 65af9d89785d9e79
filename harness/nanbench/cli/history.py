from pathlib import Path

import click

from nanbench.cli import options


@click.command("history")
@click.argument("runs", nargs=-1, required=True, type=options.PATH, metavar="RUN...")
@click.option("--out", type=options.PATH, required=True, metavar="DIR", help="Runs are added to any history there.")
def command(runs: tuple[Path, ...], out: Path) -> int:
    """Show stored runs over time, and mark where a lasting change began.

    A RUN is a results folder, or another history. The history keeps all that it needs, so the runs may then be deleted.
    """
    from nanbench.cli.summary import show_history, show_location
    from nanbench.report.history import publish_history

    show_history(publish_history(runs, out))
    show_location(out)
    return 0
