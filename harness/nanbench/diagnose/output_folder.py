"""Recording what is known of a diagnosis and writing it to its folder, as often as there is more to say."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from pathlib import Path

from nanbench.analysis.conclusion import Analysis, explain
from nanbench.analysis.origin import choose_origin
from nanbench.analysis.recoveries import with_recoveries_judged
from nanbench.diagnose.made_files import made_by_the_run
from nanbench.diagnose.options import Options
from nanbench.diagnose.own_checkpoints import kept_files, newest_good, poisoned_after_recoveries
from nanbench.edits.candidates import candidate_edits
from nanbench.edits.proposal import Project
from nanbench.evidence.causes import Illustration
from nanbench.evidence.origin import Origin
from nanbench.evidence.outcome import first_harm
from nanbench.evidence.runs import INPUTS, LAST_GOOD, Replay, Run
from nanbench.evidence.swallowed import note_swallowed, noting
from nanbench.files import EVIDENCE_FILE, move_aside, write_atomically
from nanbench.plugin.registry import Registry
from nanbench.probe.agent.shared_folder import partial_file
from nanbench.process.script_run import ScriptRun
from nanbench.redaction.redactor import Redactor
from nanbench.report.diagnosis import write_diagnosis_report
from nanbench.results.diagnosis import Diagnosis
from nanbench.results.recording import Recording, pack, unpack
from nanbench.results.store import save_diagnosis


class OutputFolder:
    def __init__(self, path: Path, options: Options, began: float, announce: Callable[[str], None]) -> None:
        self._path, self._options, self._began, self._announce = path, options, began, announce
        self._working_folder = Path.cwd()
        self._named: dict[str, str] = {}
        """The search that each saved file came from, once this diagnosis has given the file its name."""

    def write_record(self, first: ScriptRun, replays: Sequence[Replay], is_running: bool) -> Diagnosis:
        """Write evidence.json, and the diagnosis.json that follows from it."""
        redactor = Redactor([self._options.command])
        recording = self._record(first, replays, is_running, redactor)
        is_written = False
        with noting(recording.notes, f"{EVIDENCE_FILE} could not be written"):
            evidence = pack(recording, redactor)
            write_atomically(self._path / EVIDENCE_FILE, evidence)
            recording = unpack(json.loads(evidence))
            is_written = True
        if not is_written:  # or an earlier one would pass for this diagnosis's
            (self._path / EVIDENCE_FILE).unlink(missing_ok=True)
        diagnosis = redactor.record(explain(recording))
        save_diagnosis(self._path, diagnosis)
        return diagnosis

    def write_page(self, diagnosis: Diagnosis) -> None:
        try:
            write_diagnosis_report(diagnosis, self._path)
        except Exception as error:  # the diagnosis itself is safe, and is still to be shown
            note_swallowed()
            self._announce(f"The page could not be written ({type(error).__name__}: {error}).")

    def remove_partial_files(self) -> None:
        for name in (LAST_GOOD, INPUTS):
            for file in self._path.glob(partial_file(self._path, name, "*").name):
                file.unlink()

    def _record(self, first: ScriptRun, replays: Sequence[Replay], is_running: bool, redactor: Redactor) -> Recording:
        """Returns the runs, with all that the analysis has to know of this machine's files."""
        options, poisoned = self._options, poisoned_after_recoveries(first)
        judged = with_recoveries_judged(first, poisoned)
        is_harmed = first_harm(judged.observations) is not None
        origin = choose_origin(judged, replays, options.trace_from).origin if is_harmed else None
        recording = Recording(
            is_running=is_running,
            command=list(options.command),
            options=options.flags,
            seed=options.seed,
            folder=str(self._working_folder),
            trace_from=options.trace_from,
            first_run=first,
            replays=list(replays),
            saved=self._name_saved_files([first, *(each.run for each in replays if each.run)], origin),
            kept=kept_files(first),
            poisoned=poisoned,
        )
        if not is_harmed:
            return recording
        resume_from, scenarios, edits, analysis = None, [], [], Analysis(recording)
        with noting(recording.notes, "The script's checkpoints could not be judged"):
            if any(each.checkpoints for each in first.reports) and (moment := analysis.last_good_moment()):
                resume_from = newest_good(first, *moment)
        with noting(recording.notes, "The scenarios could not be listed"):
            scenarios = _illustrations()
        with noting(recording.notes, "The candidate edits could not be made"):
            edits = candidate_edits(*analysis.ranking, Project(self._working_folder, recording.command), redactor.text)
        checkpoints = {path for report in first.reports for path in report.checkpoints}
        made = made_by_the_run(self._working_folder, self._began, self._path.resolve(), checkpoints)
        found = {"resume_from": resume_from, "scenarios": scenarios, "edits": edits, "made": made}
        return recording.model_copy(update=found)

    def _name_saved_files(self, runs: Sequence[Run], origin: Origin | None) -> list[str]:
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
                        move_aside(self._path / name)  # they may be the very weights that this run resumed from
                    partial.replace(self._path / name)
                    self._named[name] = search
        return [name for name, found in savers.items() if self._named.get(name) in found]


def _illustrations() -> list[Illustration]:
    plugins, broken = Registry().everything()
    # A scenario that lacks only an extra is still worth reading.
    known = {each.name: each.scenario for each in plugins} | {
        each.name: each.scenario for each in broken if each.scenario
    }
    return [Illustration(name, each.illustrates, each.mechanism) for name, each in known.items() if each.illustrates]
