from pathlib import Path
from typing import Any

import click

from nanbench.cli import options
from nanbench.errors import require_linux


@click.command("nightly")
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option("--reference", type=options.PATH, default="reports/reference", show_default=True, metavar="DIR")
@click.option("--cpu-only", is_flag=True, help="Run without a GPU. Otherwise having none is an error.")
@click.option(
    "--part",
    type=options.PART,
    default="1/1",
    help="Run every Nth scenario from the Kth on, to share a night among jobs.",
)
@options.profile("full")
@options.seeds
@options.first_seed
@options.settings
@options.jobs
@options.trials_per_gpu
@options.ray_address
@options.scenario_paths
@click.option("--out", type=options.PATH, metavar="DIR", help="[default: reports/nightly-DATE-TIME]")
@options.permissions
def command(
    names: tuple[str, ...],
    reference: Path,
    cpu_only: bool,
    jobs: int | None,
    trials_per_gpu: int,
    ray_address: str | None,
    out: Path | None,
    **rest: Any,
) -> int:
    """Run everything on CPU and CUDA, and compare it with a reference.

    Writes index.html, junit.xml and summary.md. Exits 1 on a regression, or when a baseline does not fail, if
    fresh seeds confirm it.
    """
    require_linux("nightly", runs_on_macos=True)
    from nanbench.bench.backend import open_backend
    from nanbench.bench.nightly import nightly
    from nanbench.bench.plan import Request
    from nanbench.cli.progress import ProgressDisplay
    from nanbench.cli.summary import show_comparison, show_errors, show_location, show_results

    request = Request(names or ("all",), device="cpu" if cpu_only else "all", **rest)
    with open_backend(ray_address, jobs, trials_per_gpu) as backend, ProgressDisplay() as display:
        comparison, folder, exit_code = nightly(request, reference, backend, display, out)
    show_results(comparison.new)
    show_comparison(comparison)
    show_errors(comparison.new.trials, folder)
    show_location(folder)
    return exit_code
