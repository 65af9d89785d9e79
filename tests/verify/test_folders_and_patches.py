import codecs
import json
import os
import subprocess
from pathlib import Path

import pytest

from nanbench import Command, InputError
from nanbench.bench.command_trial import snapshot
from nanbench.bench.job import CommandJob
from nanbench.process import folder, patches
from nanbench.process.folder import WorkingFolder
from nanbench.process.patches import read_patch
from nanbench.process.permissions import Permissions
from nanbench.process.private_copy import PrivateCopy
from support import results, saved, trials
from verify_support import diff, git, repository, write

SOURCE = "a = 1\n\nb = 2\nc = 3\n\n"


def patched(project, content, tmp_path):
    (tmp_path / "fix.diff").write_bytes(content)
    copy = PrivateCopy.make(WorkingFolder.read(project), tmp_path / "copy").path
    read_patch(tmp_path / "fix.diff", project).apply(copy)
    return copy


@pytest.mark.parametrize("below", ["", "deep/down"])
@pytest.mark.parametrize(
    ("options", "saved_as"),
    [
        ([], bytes),
        (["--relative"], bytes),
        (["--relative", "--no-prefix"], bytes),
        (["--no-prefix"], bytes),
        (["--color=always"], bytes),
        (["-U0"], bytes),
        ([], lambda patch: codecs.BOM_UTF8 + patch.replace(b"\n", b"\r\n")),
        ([], lambda patch: patch.replace(b"\n \n", b"\n\n")),
        ([], lambda patch: patch.rstrip()),
        ([], lambda patch: b"Try this:\n\n" + patch + b"\n\n"),
    ],
)
def test_a_patch_applies_as_people_write_and_save_it(tmp_path, below, options, saved_as):
    project = repository(tmp_path / "top", {Path(below, "train.py"): SOURCE}) / below
    copy = patched(project, saved_as(diff(project / "train.py", "b = 2", "b = 20", *options)), tmp_path)
    assert ((copy / "train.py").read_text(), (project / "train.py").read_text()) == (SOURCE.replace("2", "20"), SOURCE)


def test_a_line_that_a_patch_with_no_context_adds_goes_where_it_says(tmp_path):
    project = repository(tmp_path / "top", {"train.py": SOURCE})
    copy = patched(project, diff(project / "train.py", "b = 2\n", "b = 2\nb += 1\n", "-U0"), tmp_path)
    assert (copy / "train.py").read_text() == SOURCE.replace("b = 2\n", "b = 2\nb += 1\n")


@pytest.mark.parametrize("is_kept", [False, True])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("train.py", "train_fixed.py"),
        ("train.py", "t.py"),
        ("train.py", "../new/train.py"),
        ("train.py.orig", "train.py"),
    ],
)
def test_a_patch_from_diff_changes_the_file_that_has_its_old_lines(tmp_path, old, new, is_kept):
    project = write(tmp_path / "project", {"train.py": SOURCE})
    write(project, {old: SOURCE, new: SOURCE.replace("2", "20")})
    content = subprocess.run(["diff", "-u", old, new], cwd=project, capture_output=True, check=False).stdout
    write(project, {"train.py": SOURCE})
    if not is_kept:
        (project / (old if new == "train.py" else new)).unlink()
    assert (patched(project, content, tmp_path) / "train.py").read_text() == SOURCE.replace("2", "20")


def test_a_patch_applies_to_a_file_with_windows_line_ends(tmp_path):
    project = repository(tmp_path / "top", {"train.py": SOURCE.replace("\n", "\r\n")})
    copy = patched(project, diff(project / "train.py", "b = 2", "b = 20"), tmp_path)
    assert (copy / "train.py").read_text() == SOURCE.replace("2", "20")


def test_a_patch_of_several_files_applies_where_there_is_no_repository(tmp_path):
    theirs = repository(tmp_path / "theirs", {"train.py": SOURCE})
    write(theirs, {"train.py": SOURCE + "d = 4\n", "new/module.py": "e = 5\n"})
    git(theirs, "add", ".")
    content = git(theirs, "format-patch", "--stdout", "-1", git(theirs, "commit", "-qm", "fix") or "HEAD")
    copy = patched(write(tmp_path / "plain", {"train.py": SOURCE}), content, tmp_path)
    assert ((copy / "train.py").read_text(), (copy / "new" / "module.py").read_text()) == (
        SOURCE + "d = 4\n",
        "e = 5\n",
    )


@pytest.mark.parametrize(
    ("saved_as", "files_now", "cause"),
    [
        (bytes, SOURCE.replace("2", "20"), "already have its changes"),
        (bytes, "something else\n", "does not apply in .*train.py:1"),
        (lambda patch: patch.decode().encode("utf-16"), SOURCE, "Write it as UTF-8"),
        (lambda patch: patch.replace(b"train.py", b"../train.py"), SOURCE, "does not apply"),
        (lambda patch: patch + b" " * patches.LARGEST, SOURCE, "larger than the limit of 1 MB"),
    ],
)
def test_a_patch_that_cannot_be_used_is_refused_with_the_cause(tmp_path, saved_as, files_now, cause):
    project = repository(tmp_path / "top", {"train.py": SOURCE})
    (tmp_path / "fix.diff").write_bytes(saved_as(diff(project / "train.py", "b = 2", "b = 20")))
    with pytest.raises(InputError, match=cause):
        read_patch(tmp_path / "fix.diff", write(project, {"train.py": files_now}))


def test_a_patch_of_a_file_outside_the_working_folder_is_not_applied_to_its_namesake(tmp_path):
    top = repository(tmp_path / "top", {"ours/train.py": SOURCE, "theirs/train.py": SOURCE})
    with pytest.raises(InputError, match="theirs/train"):
        patched(top / "ours", diff(top / "theirs" / "train.py", "b = 2", "b = 20"), tmp_path)


def test_what_is_copied_linked_and_left_out(tmp_path):
    kept = {"train.py": "", ".env": "", "eval/results.json": '{"format": 1}', "reports/d/last_good.pt": ""}
    project = write(tmp_path / "project", kept | {"venv/pyvenv.cfg": "", "runs/1/log": "", "a/old.ckpt": ""})
    saved(project / "reports" / "run", results(trials("baseline", [1])))
    reformatted = json.dumps(json.loads((project / "reports/run/results.json").read_text()), indent=2, sort_keys=True)
    write(project, {"reports/sorted/results.json": reformatted})
    os.mkfifo(project / "pipe")
    (project / "latest").symlink_to(project / "train.py")
    (project / "data").symlink_to("../data")
    listing = WorkingFolder.read(project, ["./runs/", "*.ckpt"])
    assert sorted(map(str, listing.files)) == sorted(kept)
    copy = PrivateCopy.make(listing, tmp_path / "copy").path
    assert [(copy / name).resolve() for name in ("latest", "data", "venv")] == [
        copy / "train.py",
        tmp_path / "data",
        project / "venv",
    ]


@pytest.fixture
def crowded(tmp_path, monkeypatch):
    monkeypatch.setattr(folder, "MOST_FILES", 8)
    monkeypatch.setattr(folder, "_SMALLEST_FOLDER_IN_PLACE", 3)
    return write(tmp_path / "project", {"src/a.py": ""} | {f"src/frames/{n}": f"{n}\n" for n in range(9)})


def test_a_crowded_folder_without_code_is_read_in_place_and_can_still_be_patched(crowded, tmp_path):
    listing = WorkingFolder.read(repository(crowded, {}))
    assert (list(listing.files), listing.in_place) == ([Path("src/a.py")], [Path("src/frames")])
    copy = patched(crowded, diff(crowded / "src/frames/3", "3", "three"), tmp_path)
    assert [(each / "src/frames/3").read_text() for each in (copy, crowded)] == ["three\n", "3\n"]
    assert (copy / "src/frames/4").read_text() == "4\n"


@pytest.mark.parametrize(("code", "is_contained"), [({"src/frames/0.py": ""}, True), ({}, False)])
def test_too_many_files_that_have_to_be_copied_are_refused(crowded, code, is_contained):
    with pytest.raises(InputError, match="much of that is src"):
        WorkingFolder.read(write(crowded, code), is_contained=is_contained)


def test_a_file_that_is_read_in_place_starts_the_results_afresh_when_it_changes(tmp_path):
    os.truncate(write(tmp_path, {"data.npy": ""}) / "data.npy", folder.MOST_BYTES + 1)
    before = WorkingFolder.read(tmp_path).digest()
    assert WorkingFolder.read(tmp_path).digest() == before
    os.utime(tmp_path / "data.npy", (1, 1))
    assert WorkingFolder.read(tmp_path).digest() != before


@pytest.mark.parametrize(
    ("file", "matters"),
    [("config.yaml", True), ("src/agent.py", True), ("nohup.out", False), ("fix.diff", False), ("d/index.html", False)],
)
def test_only_what_can_change_a_trial_starts_the_results_afresh(tmp_path, file, matters):
    before = WorkingFolder.read(write(tmp_path, {"train.py": "", "d/diagnosis.json": ""})).digest()
    assert (WorkingFolder.read(write(tmp_path, {file: "new"})).digest() != before) == matters


def job_in(project):
    return CommandJob(
        Command("python train.py"), project, WorkingFolder.read(project).code_digests, None, True, Permissions()
    )


def test_an_edit_during_the_run_reaches_no_trial(tmp_path):
    project = write(tmp_path / "project", {"train.py": "old"})
    job = job_in(project)
    first = snapshot(job, tmp_path).duplicate(tmp_path / "1")
    write(first.path, {"train.py": "patched"})
    write(project, {"train.py": "edited"})
    assert (snapshot(job, tmp_path).path / "train.py").read_text() == "old"


def test_code_that_is_edited_before_the_first_trial_is_not_run_as_the_planned_code(tmp_path):
    project = write(tmp_path / "project", {"train.py": "old", "progress.csv": "1"})
    job = job_in(project)
    write(project, {"progress.csv": "2", "train.py": "edited"})
    with pytest.raises(InputError, match=r"train\.py is not as it was"):
        snapshot(job, tmp_path)
    write(project, {"train.py": "old"})
    assert (snapshot(job, tmp_path).path / "progress.csv").read_text() == "2"


def test_only_paths_that_are_in_the_folder_are_moved():
    copy = PrivateCopy(Path("/home/a/rl"), Path("/m"))
    words = ["/home/a/rl", "--out=/home/a/rl/x", "cd /home/a/rl && go", "/home/a/rl2", "/mnt/home/a/rl/x"]
    moved, variables = copy.redirect(words, {"PYTHONPATH": "/opt:/home/a/rl:/home/a/rl/src"}, {})
    assert moved == ["/m/home/a/rl", "--out=/m/home/a/rl/x", "cd /m/home/a/rl && go", *words[3:]]
    assert variables["PYTHONPATH"] == "/opt:/m/home/a/rl:/m/home/a/rl/src"
