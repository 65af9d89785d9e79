"""The report of a run: one HTML file, from the saved records alone."""

from collections.abc import Sequence
from pathlib import Path

from nanbench.files import REPORT_FILE, write_atomically
from nanbench.report import (
    cautions,
    checks,
    devices,
    headline,
    overview,
    picture,
    reasons,
    seeds,
    strips,
    symptoms,
    timeline,
    tools,
)
from nanbench.report.html import render
from nanbench.report.sections import groups_of, sections_of
from nanbench.results import detections
from nanbench.results.records import Results

_HELPERS = (
    cautions, checks, detections, devices, headline, overview, picture, reasons, seeds, strips, symptoms, timeline,
    tools,
)  # fmt: skip


def render_report(results: Results, notices: Sequence[str] = ()) -> str:
    groups = groups_of(sections_of(results))
    sections = [section for group in groups for section in group.sections]
    return render(
        "report.html",
        results=results,
        notices=notices,
        groups=groups,
        sections=sections,
        studies=[study for section in sections for study in section.studies],
        devices_run=sorted({trial.device for trial in results.trials}),
        machines=[machine for _, machine in sorted(results.machines.items())] or [results.environment],
        **{module.__name__.rpartition(".")[2]: module for module in _HELPERS},
    )


def write_report(results: Results, folder: Path, notices: Sequence[str] = ()) -> None:
    write_atomically(folder / REPORT_FILE, render_report(results, notices))
