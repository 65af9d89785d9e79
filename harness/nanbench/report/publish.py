"""`nanbench report`: rendering saved runs and diagnoses."""

from collections.abc import Sequence
from pathlib import Path

from nanbench.analysis.conclusion import explain
from nanbench.errors import InputError
from nanbench.files import REPORT_FILE, RESULTS_FILE, claimed, write_atomically
from nanbench.redaction.redactor import Redactor
from nanbench.report.diagnosis import write_diagnosis_report
from nanbench.report.page import write_report
from nanbench.results import store
from nanbench.results.diagnosis import Diagnosis
from nanbench.results.merge import merge
from nanbench.results.records import Results
from nanbench.results.verdicts import with_verdicts


def publish(sources: Sequence[Path], out: Path | None, csv: Path | None = None) -> tuple[Results, Path, list[str]]:
    """Returns the results, the folder that their report is in, and notes on what was left out."""
    if out is None and len(sources) > 1:
        raise InputError("merging several runs needs --out DIR")
    if csv and csv.name in (RESULTS_FILE, REPORT_FILE):
        raise InputError(f"--csv {csv} would take the place of a run's own file")
    results, notes = merge({str(source): store.load_results(source) for source in sources})
    redactor = Redactor.of_scenarios(results.scenarios)  # earlier releases stored secrets
    results = redactor.record(with_verdicts(results))
    file = sources[0] if sources[0].is_file() else sources[0] / RESULTS_FILE
    folder = out or file.parent
    with claimed(folder):
        if len(sources) > 1 or (folder / RESULTS_FILE).resolve() != file.resolve():
            _refuse_to_lose_trials(folder, results, redactor)
            store.save_results(folder, results)
        write_report(results, folder, notes)
    if csv:
        from nanbench.results.table import as_csv  # pandas takes a while to import

        write_atomically(csv, as_csv(results))
    return results, folder, notes


def publish_diagnosis(file: Path, out: Path | None) -> tuple[Diagnosis, Path]:
    """Render a diagnosis, or explain its evidence, beside the file or in `out`. Returns it and its report's folder."""
    diagnosis, folder = _redacted_diagnosis(file), out or file.parent
    with claimed(folder):
        own = store.find_diagnosis(folder)
        if (folder / RESULTS_FILE).exists() or (own and _redacted_diagnosis(own) != diagnosis):
            raise InputError(f"{folder} holds other results. Choose another --out")
        if own is None:
            store.refuse_foreign_files(folder)
            store.save_diagnosis(folder, diagnosis)
        write_diagnosis_report(diagnosis, folder)
    return diagnosis, folder


def _redacted_diagnosis(file: Path) -> Diagnosis:
    diagnosis = explain(store.load_recording(file)) if store.holds_evidence(file) else store.load_diagnosis(file)
    return Redactor([diagnosis.command]).record(diagnosis)


def _refuse_to_lose_trials(folder: Path, results: Results, redactor: Redactor) -> None:
    if not (folder / RESULTS_FILE).exists():
        store.refuse_foreign_files(folder)
        return
    kept = {trial.key: trial for trial in results.trials}
    there = map(redactor.record, store.load_results(folder).trials)
    if any(trial.usable and kept.get(trial.key) != trial for trial in there):
        raise InputError(f"{folder} holds trials that these runs do not. Choose another --out, or list it first")
