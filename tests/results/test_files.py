"""Stored files as other tools and systems leave them, and the commands that read them."""

import json
import os
import random
import shutil
import subprocess

import numpy as np
import pytest
from pydantic import ValidationError

from nanbench import load_results
from nanbench.report.page import render_report
from nanbench.results.detections import first_to_fire
from nanbench.results.records import ErrorRecord, Results
from nanbench.results.table import as_csv
from nanbench.results.verdicts import studies
from support import NANBENCH, ROOT, exhaustive, origin, results, saved, strict_json, trials

STORED = ROOT / "tests" / "results" / "stored" / "format-1"


def shuffled(value, rng):
    if isinstance(value, dict):
        return {key: shuffled(value[key], rng) for key in rng.sample(list(value), len(value))}
    return [shuffled(item, rng) for item in value] if isinstance(value, list) else value


def with_keys_shuffled(file, folder, seed=0):
    folder.mkdir()
    (folder / file.name).write_text(json.dumps(shuffled(json.loads(file.read_text()), random.Random(seed))))
    return folder


@pytest.mark.parametrize("folder", [STORED, exhaustive(ROOT / "reports" / "reference")])
def test_the_order_of_keys_changes_no_report(tmp_path, folder):
    first, second = load_results(folder), load_results(with_keys_shuffled(folder / "results.json", tmp_path / "run"))
    assert (render_report(first) == render_report(second), as_csv(first) == as_csv(second)) == (True, True)


@pytest.mark.parametrize("order", [["loss", "env_io"], ["env_io", "loss"]])
def test_the_order_within_an_update_is_stored_apart_from_the_keys(tmp_path, order):
    run = results(trials("baseline", [5] * 3, detections={"env_io": 5, "loss": 5}, detection_order=order))
    (study,) = studies(load_results(saved(tmp_path, run)))
    assert (first_to_fire(study).name, study.baseline.trials[0].fired_before(*order)) == (order[0], True)


def test_a_file_of_version_0_1_gets_the_fields_that_it_kept_in_text():
    loaded = load_results(STORED).trials
    warned = next(trial for trial in loaded if "overflow" in trial.messages.get("numpy_warning", ""))
    assert warned.messages["numpy_warning"].startswith(f"{warned.numpy_warning} (")
    assert {t.origin.derivative_op for t in loaded if t.origin and t.origin.op == "sqrt"} == {"div"}


@pytest.mark.parametrize("path", ["trials", "scenarios", "trials.0.origin.path", "scenarios.0.variants", "commands"])
def test_validation_stops_at_the_first_bad_item_of_any_list(path):
    holder = data = results(trials("baseline", [5])).model_dump()
    *parents, last = path.split(".")
    for key in parents:
        holder = holder[int(key) if key.isdigit() else key]
    holder[last] = [{}] * 1000
    with pytest.raises(ValidationError) as refused:
        Results.model_validate(data)
    assert {error["loc"][len(parents) + 1] for error in refused.value.errors()} == {0}


def test_text_that_is_not_utf8_is_stored_escaped(tmp_path, cli):
    text, shown = os.fsdecode(b"caf\xe9"), "caf\\udce9"
    fields = {"exception": ErrorRecord(type="E", message=text), "facts": {text: [text]}, "origin": origin(code=text)}
    (stored,) = strict_json(saved(tmp_path, results(trials("baseline", [5], **fields))) / "results.json")["trials"]
    assert (stored["exception"]["message"], stored["facts"]) == (shown, {shown: [shown]})
    assert cli("report", ".", "--csv", "trials.csv")[0] == 0
    assert shown in (tmp_path / "index.html").read_text()


def test_report_renders_a_diagnosis_again_however_it_is_named(tmp_path, cli):
    stored = strict_json(STORED / "diagnosis.json")
    with_keys_shuffled(STORED / "diagnosis.json", tmp_path / "found")
    shutil.copy(STORED / "diagnosis.json", "renamed.json")
    for arguments in (["found"], ["found/diagnosis.json"], ["renamed.json", "--out", "copy"]):
        code, output, _ = cli("report", *arguments)
        assert (code, stored["summary"] in output) == (0, True)
    found, copy = ((tmp_path / name / "index.html").read_text() for name in ("found", "copy"))
    assert found.replace(str(tmp_path / "found"), str(tmp_path / "copy")) == copy  # its commands name its folder


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("compare", "found", "run"), "is a diagnosis"),
        (("report", "found", "--csv", "trials.csv"), "is a diagnosis"),
        (("report", "found", "--out", "run"), "holds other results"),
    ],
)
def test_a_diagnosis_is_not_taken_for_a_run(tmp_path, cli, arguments, cause):
    with_keys_shuffled(STORED / "diagnosis.json", tmp_path / "found")
    saved(tmp_path / "run", results(trials("baseline", [5])))
    code, _, errors = cli(*arguments)
    assert (code, cause in errors, (tmp_path / "run" / "index.html").exists()) == (2, True, False)


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments", [("report", "."), ("compare", ".", "."), ("inspect", "w.npy"), ("list",), ("-h",)]
)
def test_a_closed_pipe_ends_a_command_quietly_and_not_as_a_finding(tmp_path, arguments):
    np.save(saved(tmp_path, results(trials("baseline", [5, 6, 7]))) / "w.npy", np.ones(2))
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*NANBENCH, *arguments], cwd=tmp_path, stdout=writer, stderr=subprocess.PIPE, check=False)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")
