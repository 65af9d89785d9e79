"""Writing a diagnosis to its folder, as often as there is more to say."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path

from nanbench.analysis.conclusion import conclude
from nanbench.analysis.origin import OriginEvidence
from nanbench.diagnose.options import Options
from nanbench.evidence.origin import Origin
from nanbench.probe.agent.shared_folder import INPUTS, LAST_GOOD, partial_file
from nanbench.process.script_run import ScriptRun
from nanbench.redaction.redactor import Redactor
from nanbench.report.diagnosis import write_diagnosis_report
from nanbench.results.diagnosis import Diagnosis
from nanbench.results.store import save_diagnosis


class OutputFolder:
    def __init__(self, path: Path, options: Options, announce: Callable[[str], None]) -> None:
        self._path, self._options, self._announce = path, options, announce
        self._named: dict[str, str] = {}
        """By each saved file that this diagnosis has given its name, the search that it came from."""

    def write_record(self, runs: list[ScriptRun], evidence: OriginEvidence | None, is_running: bool) -> Diagnosis:
        """Conclude from what is known, and write diagnosis.json."""
        saved = self._name_saved_files(runs, evidence.search.origin if evidence else None)
        concluded = conclude(self._options, runs, evidence, saved).model_copy(update={"running": is_running})
        diagnosis = Redactor([self._options.command]).record(concluded)
        save_diagnosis(self._path, diagnosis)
        return diagnosis

    def write_page(self, diagnosis: Diagnosis) -> None:
        try:
            write_diagnosis_report(diagnosis, self._path)
        except Exception as fault:  # the diagnosis itself is safe, and is still to be shown
            self._announce(f"The page could not be written ({type(fault).__name__}: {fault}).")

    def remove_partial_files(self) -> None:
        for name in (LAST_GOOD, INPUTS):
            for file in self._path.glob(partial_file(self._path, name, "*").name):
                file.unlink()

    def _name_saved_files(self, runs: Sequence[ScriptRun], origin: Origin | None) -> list[str]:
        """Give their names to the latest good state and to this origin's inputs. Returns those that are there."""
        searches = [search for run in runs for search in run.searches]
        savers = {
            LAST_GOOD: [search.name for search in searches if search.has_last_good],
            INPUTS: [search.name for search in searches if origin and search.inputs_of == origin.clock][:1],
        }
        for name, found in savers.items():
            for search in found:
                if (partial := partial_file(self._path, name, search)).exists():  # or it has its name already
                    if name not in self._named and (self._path / name).exists():
                        _move_aside(self._path / name)
                    partial.replace(self._path / name)
                    self._named[name] = search
        return [name for name, found in savers.items() if self._named.get(name) in found]


def _move_aside(file: Path) -> None:
    """An earlier diagnosis's weights may be the only copy, and the very ones that this run resumed from."""
    names = (file.with_stem(f"{file.stem}.{number}") for number in range(1, 2**31))
    file.replace(next(name for name in names if not name.exists()))
