"""The nightly job: run, compare with a reference, confirm what differs, and write what CI systems read."""

from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from nanbench.bench.backend import Backend
from nanbench.bench.plan import Request
from nanbench.bench.reproduce import ProgressListener, reproduce
from nanbench.errors import InputError
from nanbench.files import REPORTS, write_atomically
from nanbench.plugin.settings import assignments_to
from nanbench.report import ci
from nanbench.report.page import write_report
from nanbench.results.comparison import Comparison
from nanbench.results.confirmation import ConfirmedComparison, Rerun
from nanbench.results.records import Results
from nanbench.results.store import load_results

_FRESH_SEEDS = "fresh-seeds"


def nightly(
    request: Request, reference: Path, backend: Backend, listener: ProgressListener, out: Path | None
) -> tuple[Comparison, Path, int]:
    """Returns the comparison, the output folder and the exit code."""
    if request.device != "cpu" and not backend.gpu_count():
        raise InputError(f"{backend.no_gpu_message()}. To run without one, pass --cpu-only (make: DEVICE=cpu)")
    if not reference.exists():
        how = f"nanbench reproduce NAME --profile full --out {reference}"
        raise InputError(f"the reference {reference} does not exist. Make one to compare with, by: {how}")
    old = load_results(reference)
    # A new folder each night, or tonight's run would reuse last night's trials.
    folder = out or REPORTS / f"nightly-{datetime.now(UTC):%Y%m%d-%H%M%S}"
    if folder.resolve() == (reference.parent if reference.is_file() else reference).resolve():
        raise InputError("--out is the reference, which would be compared with itself")
    done = reproduce(request, backend, listener, folder)

    def run_again(rerun: Rerun) -> Results:
        home = folder / _FRESH_SEEDS / f"{rerun.scenario}-{rerun.device}"
        return reproduce(_request_for(rerun, request, done.results), backend, listener, home).results

    comparison = ConfirmedComparison(old, done.results, run_again)
    exit_code = comparison.exit_code or (0 if done.has_usable_baselines else 3)
    if notices := [*map(str, comparison.regressions), *comparison.dismissals]:
        write_report(done.results, folder, notices)
    write_atomically(folder / "junit.xml", ci.junit(comparison))
    write_atomically(folder / "summary.md", ci.job_summary(comparison, exit_code))
    return comparison, folder, exit_code


def _request_for(rerun: Rerun, request: Request, results: Results) -> Request:
    """Returns the night's request, narrowed to the rerun and to the settings that its scenario has."""
    keys = {key for each in results.scenarios if each.name == rerun.scenario for key in each.config}
    return replace(
        request,
        names=[rerun.scenario],
        part=(1, 1),
        variants=rerun.variants,
        seeds=len(rerun.seeds),
        first_seed=rerun.seeds.start,
        device=rerun.device,
        assignments=assignments_to(keys, request.assignments),
    )
