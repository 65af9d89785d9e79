"""evidence.json, from which the diagnosis follows, and the debug log."""

import io
import json
import logging
import re
import runpy
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import nanbench as package
from benchmarks.known_answers import known_answers
from benchmarks.recordings import diagnosis_from, stored
from nanbench.analysis.conclusion import explain
from nanbench.bench import environment
from nanbench.errors import InputError
from nanbench.evidence.observation import Observation
from nanbench.evidence.plans import Waits
from nanbench.evidence.text import clipped
from nanbench.process.waits import read_waits
from nanbench.redaction.redactor import Redactor
from nanbench.results import recording
from nanbench.results.recording import pack, unpack
from support import NANBENCH, TRAIN, diagnose, line_of, nanbench, strict_json

(DRIFTING,) = (stored(known) for known in known_answers("causes") if known.name == "causes/logstd_head")
PEM = ["MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7VJTUt9Us8cKj", "MzEfYyjiWA4R4/M2bS1GB4t7NXp98C3S"]
SECRETS = {
    "in the command": "commandline0secret",
    "in a variable": "environment0secret",
    "typed": "typed0secret",
    "in the source": "source0secret",
    "over two lines": "wrapped0secret",
    "in a long call": "0123456789abcdef0123456789abcdef01234567",
    "in a key": PEM[0],
    "at a key's end": PEM[1],
}
WITH_SECRETS = f"""
import os
def price(day, table, api_key):
    return 1.0
weights, password = torch.ones(2, requires_grad=True), input()
for step in range(60):
    api_token = "{SECRETS["in the source"]}"
    client_secret = (
        "{SECRETS["over two lines"]}")
    reward = price(step, "a table of the prices", api_key="{SECRETS["in a long call"]}")
    certificate = '''-----BEGIN PRIVATE KEY-----
{PEM[0]}
{PEM[1]}
-----END PRIVATE KEY-----'''
    (weights * reward * float(step != 50)).sqrt().sum().backward()  # here
    weights.data -= 0.01 * weights.grad
    weights.grad = None
    open("train.py", "w").write("edited")
raise ValueError(os.environ["WANDB_API_KEY"])
"""


@pytest.fixture(scope="module")
def diagnosed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("evidence")
    done, diagnosis = diagnose(
        folder,
        WITH_SECRETS,
        "--debug-log",
        "debug.log",
        arguments=["--hf-token", SECRETS["in the command"]],
        env={"WANDB_API_KEY": SECRETS["in a variable"]},
        input=SECRETS["typed"] + "\n",
    )
    assert diagnosis["origin"]["line"] == line_of(TRAIN + WITH_SECRETS), done.stderr
    return folder, diagnosis


@pytest.mark.slow
@pytest.mark.xdist_group("evidence")
class TestOfARun:
    def test_the_diagnosis_follows_from_the_evidence_alone(self, diagnosed, cli, tmp_path):
        folder, diagnosis = diagnosed
        assert strict_json(folder / "out" / "evidence.json")["format"] == 1
        shutil.copy(folder / "out" / "evidence.json", tmp_path / "attached (1).json")
        assert cli("report", "attached (1).json", "--out", "again")[0] == 0
        assert strict_json(tmp_path / "again" / "diagnosis.json") == diagnosis
        assert "sqrt" in (tmp_path / "again" / "index.html").read_text()

    def test_it_has_the_source_as_it_ran_on_its_own_lines(self, diagnosed):
        passages = strict_json(diagnosed[0] / "out" / "evidence.json")["first_run"]["source"]
        lines = {at: line for each in passages for at, line in enumerate(each["lines"], each["first_line"])}
        assert lines[line_of(TRAIN + WITH_SECRETS)].endswith("backward()  # here")

    @pytest.mark.parametrize("file", ["out/evidence.json", "out/diagnosis.json", "debug.log"])
    def test_no_part_of_a_secret_is_stored(self, diagnosed, file):
        text = (diagnosed[0] / file).read_text()
        assert [where for where, secret in SECRETS.items() if secret[:8] in text] == []
        assert "--hf-token" in text


def test_packing_what_was_unpacked_changes_nothing():
    assert json.loads(pack(unpack(json.loads(DRIFTING)), Redactor())) == json.loads(DRIFTING)


def test_explaining_leaves_the_recording_as_it_was():
    loaded = unpack(json.loads(DRIFTING))
    assert explain(loaded) == explain(loaded)
    assert json.loads(pack(loaded, Redactor())) == json.loads(DRIFTING)


def test_thousands_of_processes_make_it_no_larger_than_hundreds_and_cost_no_answer(monkeypatch):
    monkeypatch.setattr(recording, "MOST_QUANTITIES", 1000)
    loaded = unpack(json.loads(DRIFTING))
    (main,) = loaded.first_run.observations

    def with_workers(count):
        workers = [Observation(f"main.{number}", flow=main.flow) for number in range(count)]
        run = replace(loaded.first_run, observations=[*workers, main])
        return pack(loaded.model_copy(update={"first_run": run}), Redactor())

    assert len(with_workers(3000)) == len(with_workers(300))
    assert diagnosis_from(with_workers(3000))["root_cause"] == diagnosis_from(DRIFTING)["root_cause"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_an_editor_has_saved_again_gives_the_same_diagnosis(cli, tmp_path, encoding):
    text = json.dumps(json.loads(DRIFTING), indent=2, sort_keys=True)
    (tmp_path / "evidence.json").write_text(text, encoding, newline="\r\n")
    assert cli("report", "evidence.json")[0] == 0
    assert strict_json(tmp_path / "diagnosis.json")["root_cause"] == diagnosis_from(DRIFTING)["root_cause"]


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ('"format":1', '"format":2', "Upgrade nanbench"),
        ('"statements":', '"other":', "is damaged"),
        ('{"statement":0}', '{"statement":999999}', "is damaged"),
        ('"own_updates":', '"own_updates":"many","was":', "is damaged"),
        ("}", "", "is damaged"),
    ],
)
def test_a_damaged_or_newer_file_gets_one_line(cli, tmp_path, old, new, said):
    (tmp_path / "evidence.json").write_text(DRIFTING.replace(old, new))
    code, _, errors = cli("report", "evidence.json")
    assert (code, said in errors, errors.count("\n")) == (2, True, 1), errors


def test_a_users_own_file_of_that_name_is_not_overwritten(cli, tmp_path):
    (tmp_path / "evidence.json").write_text("mine")
    assert cli("diagnose", "--out", ".", "--", "true")[0] == 2
    assert (tmp_path / "evidence.json").read_text() == "mine"


@given(st.lists(st.text("ab0_-", min_size=1, max_size=9), max_size=12), st.integers(4, 60))
def test_text_is_never_cut_within_a_word(words, length):
    short = clipped(" ".join(words), length)
    kept = short.removesuffix("...").split()
    assert (len(short) <= length, kept) == (True, words[: len(kept)])


UNREADABLE = """
class Unreadable(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        if function.__name__ == "aminmax":
            raise LookupError("this tensor has no extremes")
        return super().__torch_function__(function, types, args, kwargs)

weights = torch.ones(2, requires_grad=True)
optimizer = torch.optim.SGD([weights], lr=0.1)
for step in range(3):
    odd = torch.ones(2).as_subclass(Unreadable)
    weights.sum().backward()
    optimizer.step()
"""


@pytest.mark.slow
def test_the_debug_log_shows_what_the_script_never_saw(tmp_path):
    done, diagnosis = diagnose(tmp_path, UNREADABLE, env={"NANBENCH_DEBUG_LOG": "debug.log"})
    assert (diagnosis["verdict"], "extremes" in done.stderr) == ("healthy", False)
    log = (tmp_path / "debug.log").read_text()
    assert re.search(r"Swallowed in process main:\n.*magnitudes.py.*LookupError: this tensor has no", log, re.DOTALL)
    assert "Process main took 3 updates: no harm." in log


@pytest.mark.slow
def test_the_debug_log_has_each_trial(tmp_path):
    (tmp_path / "train.py").write_text(TRAIN + UNREADABLE + "(weights * torch.nan).sum().backward(); optimizer.step()")
    command = ["--debug-log", tmp_path / "debug.log", "--remedies", "--seeds", 3, "--", NANBENCH[0], "train.py"]
    done = nanbench("verify", *command, cwd=tmp_path)
    log = (tmp_path / "debug.log").read_text()
    assert ("Trial baseline:2" in log, "this tensor has no extremes" in log) == (True, True), done.stderr


def test_watch_writes_the_debug_log_and_nothing_to_the_scripts_own(tmp_path, monkeypatch):
    own_log = io.StringIO()
    monkeypatch.setattr(logging.root, "handlers", [logging.StreamHandler(own_log)])
    monkeypatch.setenv("NANBENCH_DEBUG_LOG", str(tmp_path / "debug.log"))
    monkeypatch.setattr("nanbench.evidence.swallowed._kept", set())
    (tmp_path / "train.py").write_text(UNREADABLE)
    with package.watch():
        runpy.run_path(str(tmp_path / "train.py"), {"torch": torch})
    assert "this tensor has no extremes" in (tmp_path / "debug.log").read_text()
    assert own_log.getvalue() == ""


def test_a_debug_log_that_cannot_be_written_is_refused_before_the_run(cli):
    code, _, errors = cli("diagnose", "--debug-log", "missing/debug.log", "--", "touch", "ran")
    assert (code, "cannot write the debug log" in errors, Path("ran").exists()) == (2, True, False)


@pytest.mark.parametrize("text", ["search=3,grace=0.5", " Search = 3s ; grace=.5, "])
def test_the_waits_can_be_set(monkeypatch, text):
    monkeypatch.setenv("NANBENCH_WAITS", text)
    assert read_waits() == Waits(search=3, grace=0.5)


@pytest.mark.parametrize("text", ["search", "search=0", "search=nan", "search=0,5", "serch=3", "3"])
def test_a_bad_wait_is_refused_by_name(monkeypatch, text):
    monkeypatch.setenv("NANBENCH_WAITS", text)
    with pytest.raises(InputError, match="NANBENCH_WAITS"):
        read_waits()


def test_rewording_advice_keeps_stored_trials_and_changing_the_probe_does_not(tmp_path, monkeypatch):
    copy = shutil.copytree(Path(package.__file__).parent, tmp_path / "nanbench", ignore=shutil.ignore_patterns("*.pyc"))
    monkeypatch.setattr(package, "__file__", str(copy / "__init__.py"))

    def digest_after_editing(*files):
        for file in files:
            file.write_text(file.read_text() + "# edited\n")
        return environment._own_digest.__wrapped__()

    before = digest_after_editing()
    assert digest_after_editing(*copy.glob("analysis/causes/*.py"), copy / "analysis/conclusion.py") == before
    assert digest_after_editing(copy / "probe/detectors/loss.py") != before
