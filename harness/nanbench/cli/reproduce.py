from pathlib import Path
from typing import Any

import click

from nanbench.cli import options
from nanbench.errors import InputError, require_linux


@click.command("reproduce")
@click.argument("names", nargs=-1, required=True, metavar="NAME...|all")
@options.profile("quick")
@click.option("--variants", multiple=True, metavar="A,B", help="Run these, from either profile, and the baseline.")
@options.seeds
@options.first_seed
@click.option("--trial", type=options.TRIAL, help="Run only this trial, in a folder of its own.")
@click.option(
    "--device", type=click.Choice(["cpu", "cuda", "all"], case_sensitive=False), default="all", show_default=True
)
@options.settings
@options.jobs
@options.trials_per_gpu
@click.option("--timeout", type=options.SECONDS, help="For each trial.  [default: the scenario's own]")
@options.ray_address
@options.scenario_paths
@click.option("--out", type=options.PATH, metavar="DIR", help="[default: reports/NAME-HASH]")
@options.permissions
@options.debug_log
def command(
    variants: tuple[str, ...],
    jobs: int | None,
    trials_per_gpu: int,
    ray_address: str | None,
    out: Path | None,
    **request: Any,
) -> int:
    """Run scenarios and their candidate fixes, and write a report.

    The same command again resumes. Exits 0 when the baselines fail as reported, 1 when one does not, and 3 when
    one has no usable trial. With --trial, exits 0 when that trial is usable, and 3 when not.
    """
    require_linux("reproduce", runs_on_macos=True)
    from nanbench.bench.backend import open_backend
    from nanbench.bench.plan import Request
    from nanbench.bench.reproduce import reproduce
    from nanbench.cli.progress import ProgressDisplay
    from nanbench.cli.summary import show_reproduction

    names = [name for listed in variants for name in listed.split(",") if name.strip()]
    if variants and not names:
        raise InputError("--variants names no variant")
    if request["trial"] and (variants or request["seeds"] or request["first_seed"]):
        raise InputError(
            "--trial names its own variant and seed, so it cannot go with --variants, --seeds or --first-seed"
        )
    with open_backend(ray_address, jobs, trials_per_gpu) as backend, ProgressDisplay() as display:
        done = reproduce(Request(variants=names, **request), backend, display, out)
    show_reproduction(done)
    return done.exit_code
