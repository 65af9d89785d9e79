"""A diagnosis from start to finish."""

from __future__ import annotations

import functools
import importlib
import shutil
import tempfile
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from nanbench.diagnose.investigation import REPLAY_LOG, Investigation, Options
from nanbench.errors import InputError
from nanbench.files import claimed

if TYPE_CHECKING:
    from nanbench.results.diagnosis import Diagnosis

_DIAGNOSIS = "diagnosis.json"


def diagnose(options: Options, out: Path | None, announce: Callable[[str], None]) -> tuple[Diagnosis, Path]:
    program = options.command[0]
    if shutil.which(program) is None:
        hint = f". Put the interpreter first: python {program}" if program.endswith(".py") else ""
        raise InputError(f"cannot run {program!r}: there is no such program{hint}")
    folder = out or _new_folder()
    with claimed(folder), tempfile.TemporaryDirectory(prefix="nanbench-", ignore_cleanup_errors=True) as scratch:
        _refuse_other_files(folder)
        (folder / REPLAY_LOG).unlink(missing_ok=True)
        investigation = Investigation(options, Path(scratch), folder, announce)
        investigation.while_waiting = _import_the_rest
        search = investigation.run()

        from nanbench.diagnose.conclusion import conclude
        from nanbench.report.diagnosis import write_diagnosis_report
        from nanbench.results.store import save_diagnosis

        diagnosis = conclude(options, investigation.runs, search)
        save_diagnosis(folder, diagnosis)
        write_diagnosis_report(diagnosis, folder)
    return diagnosis, folder


@functools.cache
def _import_the_rest() -> None:
    """Import what the conclusion needs while the script runs, so that it neither starts nor seems to end later."""
    for module in ("nanbench.diagnose.conclusion", "nanbench.report.diagnosis"):
        importlib.import_module(module)


def _new_folder() -> Path:
    return Path("reports") / f"diagnosis-{datetime.now():%Y%m%d-%H%M%S-%f}"[:-3]


def _refuse_other_files(folder: Path) -> None:
    """Raise if the folder holds files that would be overwritten, other than those of an earlier diagnosis."""
    others = ["results.json"] if (folder / _DIAGNOSIS).exists() else ["results.json", "index.html", REPLAY_LOG]
    for name in others:
        if (folder / name).exists():
            raise InputError(f"{folder} already holds {name}, which is not part of a diagnosis. Choose another --out")
