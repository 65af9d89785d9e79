"""The candidate edits of every program with a known answer, worked out from its recording."""

import difflib
import functools
import json
import re
import shlex
import statistics
import subprocess
import sys
from pathlib import Path

import pytest

import warm
from benchmarks.known_answers import SETS, copy_of, known_answers
from benchmarks.patches import LABELS
from benchmarks.recordings import stored
from nanbench.analysis.conclusion import Analysis, explain
from nanbench.edits.candidates import candidate_edits
from nanbench.edits.proposal import Project
from nanbench.redaction.redactor import Redactor
from nanbench.report.brief import answer
from nanbench.report.edits import apply_command
from nanbench.results.recording import unpack

FAILING = {known.name: known for known in known_answers(*SETS) if known.has_a_fault}
RUN_BRIEFLY = Path(__file__).with_name("run_briefly.py")
# An edit may fail to mend the run, which is for `verify` to tell. It must not break the script.
STILL_NOT_FINITE = re.compile(r"\b(nan|inf)\b|to satisfy the constraint|non-?finite", re.IGNORECASE)


@functools.cache
def edits_of(name):
    known = FAILING[name]
    recording = unpack(json.loads(stored(known)))
    project = Project(known.script.parent, recording.command)
    return candidate_edits(*Analysis(recording).ranking, project, Redactor().text)


def apply(edit, folder):
    """Applies a patch with the command that nanbench prints. Returns the file, and the lines that are new in it."""
    file = folder / edit.patch.partition("\n")[0].removeprefix("--- a/")
    before = file.read_text().splitlines()
    (folder / edit.path).parent.mkdir(exist_ok=True)
    (folder / edit.path).write_bytes(edit.patch.encode())
    subprocess.run(shlex.split(apply_command(edit, [], Path())), cwd=folder, check=True)
    changes = difflib.SequenceMatcher(None, before, file.read_text().splitlines()).get_opcodes()
    return file, [end for tag, _, _, _, end in changes if tag != "equal"]


@pytest.mark.slow
@pytest.mark.parametrize("name", FAILING)
def test_every_edit_applies_and_runs(name):
    known = FAILING[name]
    for edit in edits_of(name):
        with copy_of(known) as folder:
            command = [known.script.name, *known.arguments]
            file, lines = apply(edit, folder) if edit.patch else (known.script, [])
            assert lines or edit.command_from(command) != command
            awaited = ",".join(map(str, lines if file.suffix == ".py" else []))
            words = [sys.executable, str(RUN_BRIEFLY), str(file), awaited, *edit.command_from(command)]
            done = warm.run(words, cwd=folder)
        error = re.split(r'\n  File ".*\n(?:    .*\n)*', done.stderr)[-1]
        assert done.returncode == 0 or STILL_NOT_FINITE.search(error), (edit.patch, done.stderr)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("projects/cartpole_gae", ["population_std"]),
        ("projects/cell_power", ["learning_rate_3e-4", "learning_rate_3e-5"]),
        ("projects/hover_a2c", ["clamp_log_std", "entropy_coef_0.002"]),
        ("projects/pendulum_ppo", ["softplus_sigma"]),
        ("projects/stock_ratios", ["clean_infinities"]),
        ("projects/pendulum_ddpg", ["dtype_float32"]),
        ("projects/reservoir_release_ppo", ["gamma_0.99"]),
        ("projects/lr_flag", ["lr_3e-4"]),
        ("causes/greenhouse_climate", ["floor_var", "epsilon"]),
        ("causes/patrol_memory", ["tanh_memory"]),
        ("causes/reply_tuning", ["cap_value"]),
        ("causes/crane_cable", ["dt_0.005"]),
        ("unseen/warehouse_restock", ["discount_0.99"]),
    ],
)
def test_the_edits_suit_the_fault_and_come_in_order(name, expected):
    assert [each.name for each in edits_of(name)] == expected


@pytest.mark.parametrize(
    "name",
    [
        "projects/betting",  # a missing return
        "projects/routing",  # the units of data
        "projects/grpo_sort",  # two settings that conflict
        "projects/auction_nfsp",  # inputs that saturate the network
        "projects/etf_swing_trader",  # a wrong cell
        "projects/dax_allocation",  # gaps in a table that is never cleaned
        "projects/greenhouse_climate",  # a library's division
        "projects/digit_tasks_grpo",  # a setting that is 0 for one task of several
        "cases/fully_masked_row",
        "from_reports/ppo_cart_cruise",  # a clipped action that is scored
    ],
)
def test_there_is_no_edit_where_any_would_only_hide_the_value(name):
    assert edits_of(name) == []


@pytest.mark.parametrize("folder", SETS)
def test_the_terminals_answer_is_short_and_has_a_mark_within_its_line(folder):
    lengths = []
    for known in (each for each in known_answers(folder) if each.has_a_fault and each.kind != "comparison"):
        diagnosis = explain(unpack(json.loads(stored(known))).model_copy(update={"edits": edits_of(known.name)}))
        lines = "\n".join(answer(diagnosis)).splitlines()
        lengths.append(len(lines) + 4)  # the verdict, the report and the next command
        if diagnosis.root_cause:
            quoted, mark = lines[2:4]
            assert re.fullmatch(r" *\| +\^+", mark) and quoted[mark.index("^") : len(mark)].strip(), known.name
    assert (statistics.median(lengths) <= 14, max(lengths) <= 20) == (True, True), lengths


def test_every_edit_of_a_scored_program_has_its_label():
    for name, labels in json.loads(LABELS.read_text()).items():
        assert {each.name for each in edits_of(name)} <= labels.keys(), name
        assert {each["label"] for each in labels.values()} <= {"cure", "mask"}
