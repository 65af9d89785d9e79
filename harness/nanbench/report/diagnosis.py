"""The page of a diagnosis."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from nanbench.evidence.origin import FoundBy
from nanbench.evidence.runs import INPUTS, KEPT, LAST_GOOD
from nanbench.evidence.text import figure
from nanbench.files import REPORT_FILE, write_atomically
from nanbench.report import wording
from nanbench.report.charts import Chart, Panel, Pen, Series, suits_a_log_axis
from nanbench.report.checks import trigger
from nanbench.report.curves import history_chart, with_the_birth
from nanbench.report.edits import apply_command, verify_command
from nanbench.report.html import render
from nanbench.results.detections import firing_order
from nanbench.results.diagnosis import Diagnosis

NEXT_COMMAND = (
    "To find the origin, trace the run from before the value was born. This starts the script again, so first move "
    "any files that it would overwrite or resume from:"
)
FOUND_BY: dict[FoundBy | None, str] = {
    "redo": "The failing code was run again inside the process, under the tracer, and failed in the same way.",
    "warning": "The value was followed from numpy's warning, in the same run, into what failed.",
    "recurrence": "The failing code was run again inside the process, under the tracer, and failed in the same way "
    "on other numbers. The inputs shown are from that second failure.",
    "trace": "The run was being traced when the value was born.",
    "second_run": "The script was run a second time, under the tracer, and failed in the same way.",
}
_SAVED = {
    LAST_GOOD: f"{LAST_GOOD} has the weights and optimizer state from before the poisoned step.",
    INPUTS: f"{INPUTS} has the operation's inputs.",
}


def kept_files(diagnosis: Diagnosis) -> str:
    if not diagnosis.kept:
        return ""
    names = [path.partition(f"/{KEPT}/")[2] for path in diagnosis.kept]
    return (
        f"The poisoned run replaced or deleted checkpoints from before the harm, so {KEPT}/ beside the diagnosis "
        f"has {wording.listing(names[::-1], most=3)}."
    )


def needing_attention(diagnosis: Diagnosis) -> list[str]:
    """Returns the notes of a healthy run, other than that GradScaler skipped steps, which is how it finds its scale."""
    return [note for note in diagnosis.notes if note != wording.scaler_note(diagnosis.scaler_skips)]


def write_diagnosis_report(diagnosis: Diagnosis, folder: Path) -> None:
    options = ["--seed", str(diagnosis.seed), *diagnosis.options]
    repeat = shlex.join(["nanbench", "diagnose", *options, "--", *diagnosis.command])
    order = firing_order(diagnosis.detections, diagnosis.detection_order)
    home, working_folder = folder.absolute(), Path(diagnosis.folder)  # the page is read far from any terminal
    page = render(
        "diagnosis.html",
        diagnosis=diagnosis,
        command=shlex.join(diagnosis.command),
        repeat=repeat,
        next_step=next_step(diagnosis),
        about_next_command=NEXT_COMMAND,
        verify_command=verify_command(diagnosis, home),
        edits=[(each, apply_command(each, diagnosis.command, home, working_folder)) for each in diagnosis.edits],
        found_by=FOUND_BY.get(diagnosis.found_by, ""),
        saved=saved_files(diagnosis),
        kept=kept_files(diagnosis),
        resuming=resuming(diagnosis),
        attention=needing_attention(diagnosis),
        fired=[(name, diagnosis.detections[name], trigger(name, ())) for name in order],
        growth=_growth(diagnosis),
        charts=list(_charts(diagnosis)) if diagnosis.harm else [],
    )
    write_atomically(folder / REPORT_FILE, page)


def saved_files(diagnosis: Diagnosis) -> str:
    return " ".join(_SAVED[name] for name in diagnosis.saved if name in _SAVED)


def resuming(diagnosis: Diagnosis) -> str:
    sentences, began = [], diagnosis.drift_began
    if diagnosis.resume_from:
        when = f"after update {diagnosis.resume_update:,}" if diagnosis.resume_update else "before any update"
        sentences.append(
            f"The script's newest checkpoint from before things went wrong is {diagnosis.resume_from}, saved {when}."
        )
    if began is not None:
        sentences.append(f"The drift began after update {began:,}.")
        if not diagnosis.resume_from:
            sentences.append("No checkpoint of the script's from before then was found.")
        if LAST_GOOD in diagnosis.saved:
            sentences.append(f"{LAST_GOOD} is from after it: its weights are finite, but {_how_close(diagnosis)}.")
    return " ".join(sentences)


def _how_close(diagnosis: Diagnosis) -> str:
    cause = diagnosis.root_cause
    if not (cause and cause.history and cause.history.points):
        return "already close to failing"
    return f"`{cause.history.name}` had already reached {figure(cause.history.points[-1][1])}"


def next_step(diagnosis: Diagnosis) -> str:
    """Says what would let an inconclusive run be judged, unless the diagnosis has a command of its own for that."""
    if diagnosis.verdict != "inconclusive" or diagnosis.running or diagnosis.next_command:
        return ""
    if diagnosis.interrupted:
        return "Run it again, and let it reach its end or the update at which it usually fails:"
    if diagnosis.exception:
        return f"Mend the script's {diagnosis.exception.type}, which is shown below, and run it again:"
    if diagnosis.exit_code:
        return "Find out from the script's own output or the system's log why it ended so, and run it again:"
    if not diagnosis.updates:
        return "Check that the command trains with torch, in a Python that it starts and waits for, and run it again:"
    return "Change what is named above so that all of the training can be judged, and run it again:"


def _growth(diagnosis: Diagnosis) -> Chart | None:
    if not (diagnosis.root_cause and diagnosis.harm):
        return None
    warned = [("the early warning", each.update) for each in diagnosis.warnings if each.kind == "headroom"]
    events = [*with_the_birth("the harm", diagnosis.harm.update, diagnosis.origin), *warned]
    return history_chart("growth", diagnosis.root_cause.history, events)


def _charts(diagnosis: Diagnosis) -> Iterator[Chart]:
    rows = diagnosis.recent_updates
    harmed_at = diagnosis.harm.update if diagnosis.harm else 0
    weights = {row.update: row.weight_norm for row in rows if isinstance(row.weight_norm, float)}
    gradients = {row.update: row.gradient_norm for row in rows if isinstance(row.gradient_norm, float)}
    peaks = {update: norm for update, norm in diagnosis.gradient_norms if update <= harmed_at}
    series = {
        "raw gradient norm": sorted((peaks | gradients).items()),
        "weight norm": sorted((dict(diagnosis.weight_norms) | weights).items()),
        "loss given to backward()": [(row.update, row.loss) for row in rows if isinstance(row.loss, float)],
    }
    for label, points in series.items():
        if len(points) > 1:
            pen = Pen(f"finite readings, the last of which is {wording.number(points[-1][1])}", "red", marker="o")
            lines, updates = [Series(points, pen)], (points[0][0], points[-1][0] + 1)
            yield Panel(label, lines, updates, suits_a_log_axis(points)).draw(label, lines)
