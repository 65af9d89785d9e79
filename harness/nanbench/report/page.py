"""The report of a run: one HTML file, from the saved records alone."""

from collections.abc import Sequence
from pathlib import Path

from nanbench.files import write_atomically
from nanbench.probe.detect.catalogue import ANOMALY_DETECTOR
from nanbench.report import curves, overview, strips
from nanbench.report.html import render
from nanbench.results.detections import detector_results
from nanbench.results.records import Results
from nanbench.results.verdicts import studies

REPORT_FILE = "index.html"
_ANOMALY = "torch.autograd.detect_anomaly, run in the replay's traced updates only"


def render_report(results: Results, notices: Sequence[str] = ()) -> str:
    all_studies = list(studies(results))
    sections = [(scenario, [s for s in all_studies if s.scenario is scenario]) for scenario in results.scenarios]
    return render(
        "report.html",
        results=results,
        notices=notices,
        studies=all_studies,
        sections=sections,
        devices=sorted({study.device for study in all_studies}),
        machines=[machine for _, machine in sorted(results.machines.items())] or [results.environment],
        built_in_detectors={ANOMALY_DETECTOR: _ANOMALY},
        detector_results=detector_results,
        curves=curves,
        overview=overview,
        strips=strips,
    )


def write_report(results: Results, folder: Path, notices: Sequence[str] = ()) -> None:
    write_atomically(folder / REPORT_FILE, render_report(results, notices))
