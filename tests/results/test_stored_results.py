"""Results that a release stored must open, whole, in every later one."""

import json
from collections import Counter
from pathlib import Path

import pytest

from nanbench import load_results, load_trials
from nanbench.probe.detectors.catalogue import DETECTORS
from nanbench.redaction.redactor import Redactor
from nanbench.report.page import render_report
from nanbench.results.recording import pack
from nanbench.results.records import FORMAT
from nanbench.results.store import load_diagnosis, load_recording
from nanbench.results.verdicts import with_verdicts
from support import ROOT

REFERENCE = ROOT / "reports" / "reference"
# The reference gets replaced. These files never change.
STORED = Path(__file__).parent / "stored"


def stored_folders(file):
    return [pytest.param(path.parent, id=path.parent.name) for path in sorted(STORED.glob(f"*/{file}"))]


def holds(loaded, stored):
    """Whether everything in `stored` is in `loaded`, which may have gained fields."""
    if isinstance(stored, dict):
        return all(key in loaded and holds(loaded[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(loaded) == len(stored) and all(map(holds, loaded, stored))
    return loaded == stored


@pytest.mark.parametrize(
    "folder", [pytest.param(REFERENCE, marks=pytest.mark.slow, id="reference"), *stored_folders("results.json")]
)
def test_results_open_with_nothing_lost_and_render(folder):
    results = load_results(folder)
    assert holds(results.model_dump(mode="json"), json.loads((folder / "results.json").read_text()))
    page = render_report(results)
    assert all(f"{t.origin.file}:{t.origin.line}" in page for t in results.trials if t.seed == 0 and t.origin)


@pytest.mark.parametrize("folder", stored_folders("diagnosis.json"))
def test_a_diagnosis_opens_with_nothing_lost(folder):
    file = folder / "diagnosis.json"
    assert holds(load_diagnosis(file).model_dump(mode="json"), json.loads(file.read_text()))


@pytest.mark.parametrize("folder", stored_folders("evidence.json"))
def test_evidence_opens_with_nothing_lost_and_leads_to_the_origin_that_it_did(folder, cli):
    file = folder / "evidence.json"
    assert holds(json.loads(pack(load_recording(file), Redactor())), json.loads(file.read_text()))
    assert cli("report", file, "--out", "again")[0] == 0
    then, now = (load_diagnosis(each / "diagnosis.json") for each in (folder, Path("again")))
    assert (now.verdict, now.origin.file, now.origin.line) == (then.verdict, then.origin.file, then.origin.line)


@pytest.mark.parametrize("folder", stored_folders("history.json"))
def test_a_history_opens_with_nothing_lost_and_renders(folder, cli):
    assert cli("history", folder / "history.json", "--out", "again")[0] == 0
    stored = json.loads((folder / "history.json").read_text())
    assert holds(json.loads(Path("again/history.json").read_text()), stored)
    assert stored["nights"][0]["studies"][0]["scenario"] in Path("again/index.html").read_text()


@pytest.mark.parametrize("folder", stored_folders("results.json"))
def test_trials_open_from_the_journal_as_they_do_from_the_results(folder, tmp_path):
    stored = json.loads((folder / "results.json").read_text())
    (tmp_path / "results.json").write_text(json.dumps(stored | {"trials": []}))
    (tmp_path / "trials").mkdir()
    for number, trial in enumerate(stored["trials"]):
        entry = {"format": stored["format"], "machine": stored["environment"], "trial": trial}
        (tmp_path / "trials" / f"{number:016}.json").write_text(json.dumps(entry))
    assert load_results(tmp_path).trials == sorted(load_results(folder).trials, key=lambda trial: trial.key)


@pytest.mark.parametrize("file", ["results.json", "diagnosis.json", "evidence.json", "history.json"])
def test_every_format_has_stored_files(file):
    formats = {json.loads(path.read_text())["format"] for path in STORED.glob(f"*/{file}")}
    assert formats == set(range(1, FORMAT + 1))


def test_the_reference_is_whole_and_its_verdicts_follow_from_its_trials():
    results = load_results(REFERENCE)
    usable = Counter(
        (trial.scenario, trial.variant) for trial in results.trials if trial.usable and trial.device == "cpu"
    )
    assert usable == {(scenario.name, v.name): 10 for scenario in results.scenarios for v in scenario.variants}
    assert with_verdicts(results.model_copy(update={"verdicts": []})).verdicts == results.verdicts


@pytest.mark.parametrize("folder", stored_folders("results.json"))
def test_stored_results_keep_the_verdicts_that_they_were_given(folder, cli):
    stored = json.loads((folder / "results.json").read_text())
    for each in stored["verdicts"]:  # as rules that have since changed might have given them
        each["verdict"] = "cures"
    Path("results.json").write_text(json.dumps(stored))
    code, output, _ = cli("report", "results.json", "--out", "again", "--csv", "trials.csv")
    assert (code, {each.verdict for each in load_results("again").verdicts}) == (0, {"cures"})
    assert set(load_trials("again").verdict.dropna()) == {"cures"}
    assert "An earlier release gave this verdict" in Path("again/index.html").read_text(), output


def test_a_detector_of_a_released_plugin_stays_its_own_though_nanbench_now_has_one_of_that_name(tmp_path):
    stored = json.loads((STORED / "format-1" / "results.json").read_text())
    scenario = stored["scenarios"][0]
    built_in = {name: text for name, text in scenario["detectors"].items() if name in DETECTORS}
    scenario["detectors"] = built_in | {"headroom": "Spare memory"}
    (tmp_path / "results.json").write_text(json.dumps(stored))
    assert load_results(tmp_path).scenarios[0].own_detectors == ["headroom"]
