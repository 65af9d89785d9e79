"""The check's options, the order of its parts, and its summary."""

import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal

import click

from benchmarks.gpu_check import parts
from benchmarks.gpu_check.running import OutOfTime, Request, Result
from nanbench.bench import plan
from nanbench.bench.environment import describe_environment, visible_gpus, why_no_gpu
from nanbench.errors import InputError
from nanbench.files import REPORTS, write_atomically

PARTS: dict[str, Callable[[Request], Result]] = {
    "cost": parts.cost,
    "tests": parts.tests,
    "scenarios": parts.scenarios,
    "diagnose": parts.diagnose,
    "contained": parts.contained,
}
_SUMMARY = "summary.txt"


@click.command(context_settings={"show_default": True})
@click.argument("names", nargs=-1, type=click.Choice(list(PARTS), case_sensitive=False))
@click.option("--device", type=click.Choice(["cuda", "cpu"], case_sensitive=False), default="cuda")
@click.option("--scenario", "scenarios", multiple=True, default=["all"], metavar="NAME")
@click.option("--seeds", type=click.IntRange(1, 100), default=3)
@click.option("--seconds", type=click.IntRange(1, 86_400), default=450, help="When to stop whatever is still running.")
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), help="[default: reports/gpu-check-DEVICE]")
def main(
    names: tuple[str, ...],
    device: Literal["cuda", "cpu"],
    scenarios: tuple[str, ...],
    seeds: int,
    seconds: int,
    out: Path | None,
) -> None:
    """Run these parts of the check, or all. Exits 0 if they passed, 1 if one failed, and 3 if time ran out."""
    folder = out or REPORTS / f"gpu-check-{device}"
    request = Request(device, folder.resolve(), scenarios, seeds, time.monotonic() + seconds)
    if device == "cuda" and not visible_gpus():
        raise click.UsageError(f"no CUDA device is visible ({why_no_gpu()}). To try the check, pass --device cpu")
    try:
        plan.plan(plan.Request(scenarios))
        folder.mkdir(parents=True, exist_ok=True)
    except (InputError, OSError) as error:
        raise click.UsageError(str(error)) from None
    chosen = [name for name in PARTS if name in names or not names]
    # The timing needs the machine to itself. The rest mostly wait for the GPU or for imports, so they share it.
    results = [_run("cost", request)] if "cost" in chosen else []
    with ThreadPoolExecutor() as pool:
        results += pool.map(lambda name: _run(name, request), [name for name in chosen if name != "cost"])
    sections = [file.read_text() for name in PARTS if (file := request.out / f"{name}.txt").exists()]
    write_atomically(request.out / _SUMMARY, summary := "\n".join(sections))
    click.echo(f"{summary}\nThis summary, the logs and the results are in {folder}.")
    outcomes = {result.outcome for result in results}
    sys.exit(1 if "failed" in outcomes else 3 if "ran out of time" in outcomes else 0)


def _run(name: str, request: Request) -> Result:
    """Run a part, and keep its section of the summary, so that parts which are run one at a time add up."""
    click.echo(f"Running {name}.", err=True)
    began = time.monotonic()
    try:
        result = PARTS[name](request)
    except OutOfTime:
        result = Result(
            "ran out of time", [f"{name}.log has what it did. Run this part by itself, or raise --seconds."]
        )
    machine = describe_environment()
    where = machine.gpu if request.device == "cuda" else f"the CPU ({machine.cpu})"
    seconds, torch = time.monotonic() - began, machine.libraries["torch"]
    title = f"{name}: {result.outcome} after {seconds:.0f} s, on {where}, with torch {torch}"
    write_atomically(request.out / f"{name}.txt", "\n  ".join([title, *result.lines]) + "\n")
    return result
