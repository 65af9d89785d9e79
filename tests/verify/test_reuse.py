"""A stored trial is reused only if nothing that it read has changed."""

import os

import pytest

from nanbench import load_results
from nanbench.bench.reproduce import Batch
from nanbench.bench.reuse import InputLog
from nanbench.evidence.precedent import Precedent
from nanbench.process.reads import has_changed
from support import SCRIPT_PYTHON, nanbench, results, trials
from verify_support import WALK, command_report, write

pytestmark = pytest.mark.slow
READS = """
import ctypes, os, subprocess, sys, tempfile
sys.path.append(os.environ["LIBRARY"])
import helper
open("../config.json").read(), open("notes.md").read(), open("linked/data.txt").read()
ctypes.CDLL(None).fopen(b"../by_c.xml", b"r")
subprocess.run("cat ../by_a_shell.txt", shell=True, check=True)
os.listdir("../shards"), os.path.exists("../override.yaml"), os.path.isdir("../runs")
with tempfile.NamedTemporaryFile() as own:
    open(own.name).read()
"""
CHANGES = {
    "config.json": "a file beside the folder",
    "project/notes.md": "prose, which the folder's digest leaves out",
    "data/data.txt": "a file behind a link",
    "library/helper.py": "a module from elsewhere, whose bytecode is what is opened",
    "by_c.xml": "a file that C opens",
    "by_a_shell.txt": "a file that another program opens",
    "shards/new": "a new entry in a folder that was listed",
    "override.yaml": "a file that was looked for in vain",
}


def test_all_that_a_trial_reads_is_known_and_nothing_else(tmp_path, monkeypatch):
    present = [name for name in CHANGES if name not in ("shards/new", "override.yaml")]
    write(tmp_path, dict.fromkeys([*present, "shards/old", "runs/old"], "") | {"project/train.py": READS + WALK})
    (tmp_path / "project" / "linked").symlink_to(tmp_path / "data")
    monkeypatch.setenv("LIBRARY", str(tmp_path / "library"))
    os.system(f"{SCRIPT_PYTHON} -m compileall -q {tmp_path / 'library'}")
    states = command_report(tmp_path / "project", "train.py", "--floor", "0.5").files_read

    def changed():
        return {path for path, state in states.items() if has_changed(path, state)}

    write(tmp_path, {"unrelated.txt": "", "runs/new": "", "project/fix.diff": ""})
    assert changed() == set()
    for name, what in CHANGES.items():
        before = changed()
        write(tmp_path, {name: "# edited"})
        assert changed() > before, what


def test_after_a_change_the_trial_is_run_again_and_the_earlier_one_is_kept(tmp_path):
    script = WALK.replace("default=-9", "default=float(open('../floor').read())")
    project = write(tmp_path, {"floor": "0.5", "project/train.py": script}) / "project"

    def run(*options, **variables):
        words = ("--trial", "baseline:0", "--out", "../out", *options, "--", SCRIPT_PYTHON, "train.py")
        done = nanbench("verify", *words, cwd=project, env=variables)
        return done.stderr, load_results(tmp_path / "out").trials[0].status

    assert run()[1] == "survived"
    assert "Trials to run: 0, reusing 1" in run(SSH_TTY="/dev/pts/9")[0]
    (tmp_path / "floor").write_text("-9.")
    said, status = run()
    assert (f"because {tmp_path}/floor has changed" in said, status) == (True, "failed"), said
    assert load_results(tmp_path / "out" / "earlier-1").trials[0].status == "survived"


def test_a_variants_trial_that_was_run_alone_is_not_judged(tmp_path):
    stored = results(trials("baseline", [5], precedent=Precedent()), trials("fix", ["survived"]))
    for is_one_trial, variants in ((False, ["baseline"]), (True, ["baseline", "fix"])):
        batch = Batch([], ["cpu"], range(1), tmp_path, "", is_one_trial)
        assert [trial.variant for trial in batch.reusable(stored).values()] == variants


def test_the_environment_counts_and_what_cannot_be_known_is_never_reused(tmp_path, monkeypatch):
    monkeypatch.setenv("SCALE", "a secret of sorts")
    InputLog(tmp_path).add("train", {})
    assert (InputLog(tmp_path).why_stale("train"), "secret" in (tmp_path / ".inputs.json").read_text()) == ("", False)
    monkeypatch.setenv("SCALE", "100")
    assert InputLog(tmp_path).why_stale("train") == "an environment variable has another value"
    monkeypatch.delenv("SCALE")
    assert InputLog(tmp_path).why_stale("train") == "the environment variable SCALE is no longer set"
    InputLog(tmp_path).add("with_a_server", None)
    (tmp_path / "damaged").mkdir()
    (tmp_path / "damaged" / ".inputs.json").write_text("{")
    for folder, name in ((tmp_path, "with_a_server"), (tmp_path, "older"), (tmp_path / "damaged", "train")):
        assert InputLog(folder).why_stale(name) == "it is not known what they read"
