"""A diagnosis from start to finish."""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from nanbench.diagnose.investigation import Context, Investigation
from nanbench.diagnose.news import News
from nanbench.diagnose.options import Options
from nanbench.diagnose.signals import relayed
from nanbench.diagnose.standard_input import StandardInput
from nanbench.files import (
    DIAGNOSIS_FILE,
    EVIDENCE_FILE,
    REPLAY_LOG,
    REPORT_FILE,
    REPORTS,
    RESULTS_FILE,
    claimed,
    refuse_to_overwrite,
)
from nanbench.process.attaching import require_program

if TYPE_CHECKING:
    from nanbench.results.diagnosis import Diagnosis


def diagnose(
    options: Options, out: Path | None, announce: Callable[[str], None], ask: Callable[[str], bool] | None = None
) -> tuple[Diagnosis, Path]:
    """Diagnose the command, and write the diagnosis. `ask` puts a question to the user, if there is one to ask."""
    require_program(options.command[0])
    folder = out or _new_folder()
    with (
        claimed(folder),
        tempfile.TemporaryDirectory(prefix="nanbench-", ignore_cleanup_errors=True) as scratch,
        relayed(Path(scratch), options.command) as signals,
    ):
        _refuse_other_files(folder)
        (folder / REPLAY_LOG).unlink(missing_ok=True)
        context = Context(options, Path(scratch), folder, StandardInput(Path(scratch)), signals, announce)
        news = News(options, folder, announce)
        investigation = Investigation(context, news)
        first = investigation.run()
        replays = []
        if any(each.harm or each.incidents for each in first.observations):
            from nanbench.diagnose.second_run import SecondRun

            second = SecondRun(context, first, news.began, ask)
            replays = second.if_needed(investigation.why_not_to_repeat(first), news)
        return news.finish(first, replays), folder


def _new_folder() -> Path:
    return REPORTS / f"diagnosis-{datetime.now():%Y%m%d-%H%M%S-%f}"[:-3]


def _refuse_other_files(folder: Path) -> None:
    """Raise if the folder holds files that would be overwritten, other than those of an earlier diagnosis."""
    others = [] if (folder / DIAGNOSIS_FILE).exists() else [REPORT_FILE, REPLAY_LOG, EVIDENCE_FILE]
    refuse_to_overwrite(folder, [RESULTS_FILE, *others], "a diagnosis")
