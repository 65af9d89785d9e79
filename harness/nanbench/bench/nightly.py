"""The nightly job: run, compare with a reference, and write what CI systems read."""

from datetime import UTC, datetime
from pathlib import Path

from nanbench.bench.backend import Backend
from nanbench.bench.plan import Request
from nanbench.bench.reproduce import ProgressListener, reproduce
from nanbench.errors import InputError
from nanbench.files import REPORTS, write_atomically
from nanbench.report import ci
from nanbench.report.page import write_report
from nanbench.results.comparison import Comparison
from nanbench.results.store import load_results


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
    comparison = Comparison(old, done.results)
    exit_code = 1 if 1 in (comparison.exit_code, done.exit_code) else max(comparison.exit_code, done.exit_code)
    if comparison.regressions:
        write_report(done.results, folder, [str(regression) for regression in comparison.regressions])
    write_atomically(folder / "junit.xml", ci.junit(comparison))
    write_atomically(folder / "summary.md", ci.job_summary(comparison, exit_code))
    return comparison, folder, exit_code
