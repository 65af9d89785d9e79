"""`make bench`, or `make bench ARGS="watching reporting"` for some of them. Run it on an idle machine."""

import importlib

import click

from nanbench.bench.environment import describe_environment
from nanbench.cli.terminal import say, show_table

BENCHMARKS = (
    "watching",
    "harness",
    "overhead",
    "optimizers",
    "environments",
    "long_source",
    "watch_memory",
    "late_failure",
    "time_to_answer",
    "public_reports",
    "patches",
    "accuracy",
    "root_causes",
    "disguises",
    "reporting",
    "year_of_runs",
    "false_alarms",
    "lasting_changes",
    "verdicts",
)


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(BENCHMARKS))
def main(names: tuple[str, ...]) -> None:
    machine = describe_environment()
    say(f"{machine.cpu}, {machine.cores} cores, Python {machine.python}, torch {machine.libraries['torch']}")
    for name in names or BENCHMARKS:
        benchmark = importlib.import_module(f"benchmarks.{name}")
        rows = list(benchmark.measure())
        say()
        show_table(benchmark.COLUMNS, rows, title=f"{name}: {benchmark.__doc__}")


main()
