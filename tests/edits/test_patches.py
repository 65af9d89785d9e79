"""The patches that drafts make, as git applies them, and the files that hold them."""

import ast
import codecs
import json
import shlex
import subprocess
import tempfile
import tomllib
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from nanbench.edits.draft import ConfigDraft
from nanbench.edits.numbers import float_literal, for_a_config
from nanbench.edits.python_draft import PythonDraft
from nanbench.errors import InputError
from nanbench.evidence.causes import Setting
from nanbench.evidence.edits import Edit
from nanbench.process.patches import read_patch
from nanbench.redaction.redactor import Redactor
from nanbench.report.edits import apply_command
from nanbench.results.diagnosis import Diagnosis
from nanbench.results.store import load_diagnosis, save_diagnosis
from verify_support import repository

SECRET = b"api_key = 'd41d8cd98f00b204'"
NEIGHBOURS = st.lists(
    st.sampled_from([b"", b"a = 1", b"\x0c", "# é".encode(), b"# \xe9", b"b = 2  ", SECRET]), max_size=4
)


def applied(folder, draft, content):
    """Returns the file after the draft's patch has been applied with the command that nanbench prints."""
    edit = Edit("fix", "", "", 1, draft.patch(Redactor().text))
    (folder / "edits").mkdir(exist_ok=True)
    (folder / edit.path).write_bytes(edit.patch.encode())
    (folder / draft.path).write_bytes(content)
    read_patch(folder / edit.path, folder)
    subprocess.run(shlex.split(apply_command(edit, [], Path())), cwd=folder, check=True)
    return (folder / draft.path).read_bytes(), edit.patch


@settings(max_examples=40)
@given(NEIGHBOURS, NEIGHBOURS, st.sampled_from([b"\n", b"\r\n"]), st.booleans(), st.booleans(), st.booleans())
def test_a_patch_changes_only_its_own_bytes_and_quotes_no_secret(before, after, ending, has_bom, is_ended, adds):
    def file_with(*lines):
        return codecs.BOM_UTF8 * has_bom + ending.join([*before, b"c = 3", *lines, *after]) + ending * is_ended

    line = "ü, y = 'ü', (x  +  1).log()\t# why".encode()
    draft = PythonDraft(Path("my train.py"), content := file_with(line))
    (node,) = draft.spelled(len(before) + 2, "x + 1")
    if adds:
        draft.add_statement(node, "y = -y")
        expected = file_with(line, b"y = -y")
    else:
        draft.replace(node, draft.clamped(node, "torch", low="1"))
        expected = file_with(line.replace(b".log", b".clamp(min=1).log"))
    with tempfile.TemporaryDirectory() as folder:
        result, patch = applied(Path(folder), draft, content)
    assert (result, "d41d8" in patch) == (expected, False)


def test_a_patch_applies_in_a_subfolder_of_a_repository(tmp_path):
    folder = repository(tmp_path, {"runs/one/train.py": "y = x\n"}) / "runs" / "one"
    draft = PythonDraft(Path("train.py"), b"y = x\n")
    draft.replace(draft.spelled(1, "x")[0], "x + 1")
    assert applied(folder, draft, b"y = x\n")[0] == b"y = x + 1\n"


def test_a_line_that_holds_a_secret_is_not_patched():
    draft = PythonDraft(Path("train.py"), b"run(x, " + SECRET + b")\n")
    draft.replace(draft.spelled(1, "x")[0], "x + 1")
    assert draft.patch(Redactor().text) == ""


@pytest.mark.parametrize(
    ("neighbour", "is_quoted"),
    [
        *((each, True) for each in ("gamma: 0.99  # usual", "steps: 100000", "ppo:", "sizes: [64, 64]", "amp: true")),
        *(
            (each, False)
            for each in ("hook: unread0text", "account: 918273645", "# old: hunter2", "- item", "pin: 1 x")
        ),
    ],
)
def test_a_configs_patch_quotes_only_numbers_beside_its_own_line(tmp_path, neighbour, is_quoted):
    content = f"{neighbour}\nlr: 3\n{neighbour}\nend: 1\n".encode()
    draft = ConfigDraft(Path("config.yaml"), content)
    draft.replace_range(draft.position(2, 4), draft.position(2, 5), "0.3")
    result, patch = applied(tmp_path, draft, content)
    assert (result, neighbour in patch) == (content.replace(b"lr: 3", b"lr: 0.3"), is_quoted)


@pytest.mark.parametrize(
    ("source", "edited"),
    [
        ("if a: y = x\n", "if a: y = x; y = -y\n"),
        ("y = x; z = y\n", "y = x; y = -y; z = y\n"),
        ("def f():\n\ty = [\n\t\tx,\n\t]\n\treturn y\n", "def f():\n\ty = [\n\t\tx,\n\t]\n\ty = -y\n\treturn y\n"),
    ],
)
def test_a_statement_is_added_in_the_block_of_the_one_that_it_follows(source, edited):
    draft = PythonDraft(Path("train.py"), source.encode())
    draft.add_statement(next(n for n in ast.walk(draft.source.tree) if getattr(n, "id", "") == "x"), "y = -y")
    assert draft.edited == edited


@pytest.mark.parametrize(
    ("imports", "name", "added"),
    [
        ("import torch.nn.functional as F", "F", ""),
        ("from torch import nn", "nn.functional", ""),
        ("import torch as th", "th.nn.functional", ""),
        ("from torch.nn import functional as F\nF = 3", "torch.nn.functional", "import torch"),
        ("from __future__ import annotations\nfrom torch.nn import Linear", "torch.nn.functional", "import torch"),
    ],
)
def test_a_module_is_named_as_the_file_names_it_or_else_imported(imports, name, added):
    draft = PythonDraft(Path("train.py"), f'"""About it."""\n{imports}\ny = 1\n'.encode())
    assert draft.module("torch.nn.functional") == name
    assert set(draft.edited.splitlines()) - set(draft.text.splitlines()) == ({added} - {""})
    variables = {}
    exec(draft.edited, variables)
    assert (eval(f"{name}.__name__", variables), variables["__doc__"]) == ("torch.nn.functional", "About it.")


@given(st.floats(1e-12, 1e12), st.sampled_from([1, -1]))
def test_every_format_of_config_reads_a_new_number_as_that_float(size, sign):
    text = for_a_config(float_literal(size * sign))
    read = [yaml.safe_load(f"x: {text}")["x"], tomllib.loads(f"x = {text}")["x"], json.loads(text)]
    assert all(type(each) is float and each == pytest.approx(size * sign, rel=1e-3) for each in read)


@pytest.mark.parametrize(
    ("name", "typed", "expected"),
    [
        ("--lr", "train.py --lr 3 --seed 3", "train.py --lr 0.3 --seed 3"),
        ("--lr", "train.py --actor--lr 3 --lr=3", "train.py --actor--lr 3 --lr=0.3"),
        ("--lr", "train.py --lr 30", "train.py --lr 30"),
        ("lr", "train.py critic.lr=3 lr=3", "train.py critic.lr=3 lr=0.3"),
        ("--lr", "sh -c 'python train.py --lr \"3\"; ls'", "sh -c 'python train.py --lr \"0.3\"; ls'"),
    ],
)
def test_a_flag_is_changed_where_it_stands(name, typed, expected):
    edit = Edit("lr", "", "", 1, flag=Setting(name, "3", name), value="0.3")
    assert edit.command_from(shlex.split(typed)) == shlex.split(expected)


def with_edits(**patches):
    edits = [Edit(name, "", "train.py", 1, patch) for name, patch in patches.items()]
    return Diagnosis(verdict="failed", summary="", command=["python"], seed=0, edits=edits)


def test_a_new_diagnosis_removes_the_patches_of_the_old_one_and_loses_none_that_the_user_changed(tmp_path):
    save_diagnosis(tmp_path, with_edits(gone="1", changed="2", redone="3", same="4"))
    for name in ("changed", "redone", "same", "own"):
        (tmp_path / "edits" / f"{name}.diff").write_text(f"my {name}")
    save_diagnosis(tmp_path, with_edits(redone="5", same="4", new="6"))
    assert {file.stem: file.read_text() for file in (tmp_path / "edits").iterdir()} == {
        **{name: f"my {name}" for name in ("changed", "same", "own")},
        "redone.1": "my redone",
        "redone": "5",
        "new": "6",
    }


def test_a_stored_edit_cannot_name_a_file_outside_its_folder(tmp_path):
    (file := tmp_path / "diagnosis.json").write_text(with_edits(fix="1").as_json().replace('"fix"', '"../../fix"'))
    with pytest.raises(InputError, match="cannot name an edit"):
        load_diagnosis(file)
