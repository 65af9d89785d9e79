from pathlib import Path

import click

from nanbench.cli import options
from nanbench.errors import require_linux
from nanbench.process.permissions import Permissions


@click.command("check")
@click.argument("name")
@options.scenario_paths
@click.option("--seeds", type=click.IntRange(1, 100), default=3, show_default=True, metavar="N", help="Baseline seeds.")
@options.jobs
@options.permissions
@options.debug_log
def command(name: str, scenario_paths: tuple[Path, ...], seeds: int, jobs: int | None, permissions: Permissions) -> int:
    """Test that a scenario keeps the contract. Exits 1 if it does not."""
    require_linux("check", runs_on_macos=True)
    from contextlib import closing

    from nanbench.bench.conformance import check
    from nanbench.cli.terminal import say

    exit_code = 0
    with closing(check(name, scenario_paths, seeds, jobs, permissions)) as results:
        for result in results:
            if not result.passed:
                exit_code = 1
            say(f"{'ok  ' if result.passed else 'FAIL'}  {result.check}: {result.detail}")
    return exit_code
