from pathlib import Path

import click

from nanbench.cli import options


@click.command("compare")
@click.argument("old", type=options.PATH, metavar="OLD_DIR")
@click.argument("new", type=options.PATH, metavar="NEW_DIR")
def command(old: Path, new: Path) -> int:
    """Find what changed between two runs, beyond what seeds explain.

    Exits 1 when something did, and 3 when the runs share too few trials to tell.
    """
    from nanbench.cli.summary import show_comparison
    from nanbench.results.comparison import Comparison
    from nanbench.results.store import load_results

    comparison = Comparison(load_results(old), load_results(new))
    show_comparison(comparison)
    return comparison.exit_code
