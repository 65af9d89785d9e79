from pathlib import Path

import click

from nanbench.cli import options


@click.command("check")
@click.argument("name")
@options.scenario_paths
@click.option("--seeds", type=click.IntRange(1, 100), default=3, show_default=True, metavar="N", help="Baseline seeds.")
@options.jobs
def command(name: str, scenario_paths: tuple[Path, ...], seeds: int, jobs: int | None) -> int:
    """Test that a scenario keeps the contract. Exits 1 if it does not."""
    from contextlib import closing

    from nanbench.cli.terminal import say
    from nanbench.run.conformance import check

    failures = 0
    with closing(check(name, scenario_paths, seeds, jobs)) as results:
        for result in results:
            failures += not result.passed
            say(f"{'ok  ' if result.passed else 'FAIL'}  {result.check}: {result.detail}")
    return int(failures > 0)
