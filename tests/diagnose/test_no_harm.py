"""The promises in docs/diagnose.md: what `diagnose` leaves of a run's files, output and memory."""

import contextlib
import gzip
import sqlite3
import subprocess
import sys
import zipfile

import pytest
import torch

from support import BUSY_THREAD, FAULTY_LINE, TRAIN, diagnose, line_of, nanbench, strict_json

pytestmark = pytest.mark.slow


def files_in(folder):
    return {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def plainly_and_diagnosed(tmp_path, source, *options):
    """Returns the process and the files of a plain run and of a diagnosed one, and the diagnosis."""
    script = tmp_path / "train.py"
    script.write_text(source)
    (tmp_path / "plain").mkdir()
    (tmp_path / "diagnosed").mkdir()
    plain = subprocess.run(
        [sys.executable, script], cwd=tmp_path / "plain", capture_output=True, text=True, check=False
    )
    command = ("diagnose", "--out", tmp_path / "out", *options, "--", sys.executable, script)
    diagnosed = nanbench(*command, cwd=tmp_path / "diagnosed", cold=True)
    ends = [(plain, files_in(tmp_path / "plain")), (diagnosed, files_in(tmp_path / "diagnosed"))]
    return *ends, strict_json(tmp_path / "out" / "diagnosis.json")


HEALTHY = """
import math, random, warnings, weakref
import numpy as np, torch

random.seed(1), np.random.seed(1), torch.manual_seed(1)
open("starts", "a").write("x")
net = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Dropout(), torch.nn.Linear(8, 1))
optimizer = torch.optim.Adam(net.parameters())

def update(scale=1.0):
    optimizer.zero_grad()
    (net(torch.randn(8, 4)).square().mean() * scale).backward()
    if all(p.grad.isfinite().all() for p in net.parameters()):
        optimizer.step()

next_evaluation, highest, visits = 50.0, np.float32(1), np.array([0.0, 1.0])
with open("log.csv", "w") as log:
    for step in range(1, 401):
        update()
        if step >= next_evaluation:
            next_evaluation = next_evaluation + 50 if step < 150 else math.inf
        if step == 20:
            highest = highest * np.float32(1e30) * np.float32(1e30)
        bonus = np.minimum(1 / visits, 5)
        print(step, random.random(), np.random.rand(), file=log)
        if step % 100 == 0:
            torch.save({"step": step, "net": net.state_dict()}, "model.pt")

def is_freed(scale):
    rollout = torch.ones(2**20)
    reference = weakref.ref(rollout)
    for step in range(70):
        update(scale if step == 60 else 1.0)
    del rollout
    return reference() is None

print("freed", is_freed(1.0), "and after a skipped step", is_freed(math.nan))
print(np.geterr(), np.geterrcall())
heard = []
with np.errstate(over="call", call=lambda kind, flag: heard.append(kind)):
    np.exp(np.array([1e4])), np.log(np.zeros(1))
np.seterrcall(lambda kind, flag: heard.append(kind))
np.seterr(invalid="call")
np.sqrt(-np.ones(1)), np.ones(1) / 0
print(heard, np.geterr(), torch.rand(1))
"""


def test_a_healthy_script_runs_once_and_leaves_the_same_files_output_warnings_and_memory(tmp_path):
    (plain, plain_files), (diagnosed, files), diagnosis = plainly_and_diagnosed(tmp_path, HEALTHY)
    assert (diagnosis["verdict"], diagnosis["runs"], diagnosis["saved"]) == ("healthy", 1, []), diagnosed.stderr
    assert "freed True and after a skipped step True" in plain.stdout
    assert plain.stderr.count("RuntimeWarning") == 4
    assert (diagnosed.stdout, files) == (plain.stdout, plain_files)
    assert plain.stderr in diagnosed.stderr
    assert set(files_in(tmp_path / "out")) == {"diagnosis.json", "evidence.json", "index.html"}


SAVES_WHENEVER_IT_CAN = """
import atexit, glob, os, signal, sys, torch

torch.manual_seed(0)
net = torch.nn.Linear(4, 1)
optimizer = torch.optim.Adam(net.parameters(), lr=0.01)

def save(name="last.pt"):
    torch.save({"step": step, "net": net.state_dict(), "optimizer": optimizer.state_dict()}, name)

for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
    signal.signal(number, lambda *_: (save(), sys.exit()))
atexit.register(save)
try:
    for step in range(1, 41):
        room = torch.tensor([20.5 - step, 1.0])
        loss = net(torch.randn(16, 4)).square().mean() * room.sqrt().sum()  # here
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print(step)
        if step % 10 == 0:
            save(), save(f"step_{step}.pt")
            for old in sorted(glob.glob("step_*.pt"))[:-2]:
                os.remove(old)
finally:
    save()
"""


def test_stop_ends_it_before_the_step_with_its_checkpoints_good_and_the_last_good_state_saved(tmp_path):
    (tmp_path / "train.py").write_text(SAVES_WHENEVER_IT_CAN)
    done = nanbench("diagnose", "--out", "out", "--stop", "--", sys.executable, "train.py", cwd=tmp_path)
    diagnosis = strict_json(tmp_path / "out" / "diagnosis.json")
    assert (diagnosis["origin"]["line"], diagnosis["runs"]) == (line_of(SAVES_WHENEVER_IT_CAN), 1), done.stderr
    assert (done.stdout.split()[-1], diagnosis["saved"]) == ("20", ["last_good.pt", "inputs.pt"])
    assert (done.returncode, diagnosis["exit_code"], "Traceback" in done.stderr) == (1, None, False)
    assert sorted(file.name for file in tmp_path.glob("*.pt")) == ["last.pt", "step_10.pt", "step_20.pt"]

    own, ours = (torch.load(tmp_path / name, weights_only=True) for name in ("last.pt", "out/last_good.pt"))
    assert (own["step"], ours["update"]) == (21, 20)  # its `finally` block saved, in the step that was not taken
    torch.testing.assert_close(ours["models"]["Linear"], dict(own["net"]), rtol=0, atol=0)
    torch.testing.assert_close(ours["optimizers"]["Adam"]["state"], own["optimizer"]["state"], rtol=0, atol=0)
    net = torch.nn.Linear(4, 1)
    torch.optim.Adam(net.parameters()).load_state_dict(ours["optimizers"]["Adam"])
    (given,) = torch.load(tmp_path / "out" / "inputs.pt", weights_only=True).values()
    assert given.tolist() == [-0.5, 1.0]


@pytest.mark.parametrize("start", ["", BUSY_THREAD], ids=["searched in a copy", "searched at the end"])
def test_a_harmed_script_leaves_what_a_plain_run_does_and_still_gives_the_origin(tmp_path, start):
    source = start + SAVES_WHENEVER_IT_CAN
    (plain, plain_files), (diagnosed, files), diagnosis = plainly_and_diagnosed(tmp_path, source)
    assert (diagnosed.stdout, files, diagnosis["exit_code"]) == (plain.stdout, plain_files, 0)
    assert (diagnosis["origin"]["line"], diagnosis["runs"]) == (line_of(source), 1), diagnosed.stderr
    assert diagnosis["origin"]["update"] == diagnosis["harm"]["update"] == 21
    ours = torch.load(tmp_path / "out" / "last_good.pt", weights_only=True)
    assert (ours["update"], bool(ours["models"]["Linear"]["weight"].isfinite().all())) == (20, True)
    assert sorted(files_in(tmp_path / "out" / "kept")) == ["last.pt", "step_10.pt", "step_20.pt"]
    assert torch.load(diagnosis["resume_from"], weights_only=True)["step"] == 20


def test_exit_handlers_of_the_environments_sitecustomize_run_before_a_search_at_the_end(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import atexit, sys\nif 'train.py' in sys.orig_argv[1:2]: atexit.register(open, 'ended', 'w')"
    )
    _, diagnosis = diagnose(tmp_path, BUSY_THREAD + "train(5)", env={"PYTHONPATH": str(tmp_path)}, cold=True)
    assert (diagnosis["found_by"], (tmp_path / "ended").exists()) == ("redo", True)


def test_statistics_that_the_failing_batch_has_spoiled_are_left_out_of_what_is_saved(tmp_path):
    source = """
net = torch.nn.Sequential(torch.nn.BatchNorm1d(2), torch.nn.Linear(2, 1))
net.register_buffer("mask", torch.tensor([0, -torch.inf]))
optimizer = torch.optim.SGD(net.parameters(), lr=0.01)
for step in range(10):
    net(torch.rand(4, 2) / (step != 5)).sum().backward()
    optimizer.step()
"""
    done, diagnosis = diagnose(tmp_path, source, "--stop")
    saved = torch.load(tmp_path / "out" / "last_good.pt", weights_only=True)
    assert saved["left_out"] == ["Sequential.0.running_mean", "Sequential.0.running_var"], done.stderr
    assert [key for key, value in saved["models"]["Sequential"].items() if not value.isfinite().all()] == ["mask"]
    assert any("strict=False" in note for note in diagnosis["notes"])


def test_a_step_that_makes_its_own_poison_is_undone_in_what_is_saved(tmp_path):
    source = """
net = torch.nn.Linear(2, 1)
optimizer = torch.optim.Adam(net.parameters())
for step in range(20):
    optimizer.zero_grad()
    (net(torch.ones(2)).sum() * (1e30 if step == 9 else 1)).backward()
    optimizer.step()
    torch.save(optimizer.state_dict(), "own.pt")
"""
    _, diagnosis = diagnose(tmp_path, source, "--stop")
    assert (diagnosis["harm"]["kind"], diagnosis["origin"]["phase"]) == ("optimizer_state", "optimizer")
    own, ours = (torch.load(tmp_path / name, weights_only=True) for name in ("own.pt", "out/last_good.pt"))
    assert own["state"][0]["step"] == 9
    torch.testing.assert_close(ours["optimizers"]["Adam"]["state"], own["state"], rtol=0, atol=0)


@pytest.mark.parametrize(
    "save", ["torch.save(weights, 'last.pt')", "import numpy; numpy.save(open('last.pt', 'wb'), weights.detach())"]
)
@pytest.mark.parametrize(("option", "place"), [("--stop", "last.pt"), ("--keep-going", "out/kept/last.pt")])
def test_weights_that_a_hand_written_step_has_spoiled_cost_no_checkpoint(tmp_path, save, option, place):
    (tmp_path / "last.pt").write_bytes(b"good")
    _, diagnosis = diagnose(tmp_path, f"weights = train(9, steps=10)\n{save}", option)
    assert ((tmp_path / place).read_bytes(), diagnosis["origin"]["line"]) == (b"good", FAULTY_LINE)
    (weights,) = torch.load(tmp_path / "out" / "last_good.pt", weights_only=True)["other_parameters"]
    assert weights.isfinite().all()


@pytest.mark.parametrize("worker", ["threading.Thread", "multiprocessing.Process"])
def test_stop_lets_a_save_in_the_background_finish(tmp_path, worker):
    source = f"""
import multiprocessing, os, threading, time

def save():
    with open("big.pt", "wb", buffering=0) as file:
        for _ in range(30):
            file.write(b"x")
            time.sleep(0.1)

{worker}(target=save).start()
while not os.path.exists("big.pt"):
    time.sleep(0.01)
train(5)
"""
    _, diagnosis = diagnose(tmp_path, source, "--stop")
    assert ((tmp_path / "big.pt").read_bytes(), diagnosis["origin"]["line"]) == (b"x" * 30, FAULTY_LINE)


RECORDS = """
import gzip, sqlite3, zipfile
log, packed = open("log.txt", "w"), gzip.open("log.gz", "wt")
with packed, sqlite3.connect("log.db") as database, zipfile.ZipFile("log.zip", "w") as archive:
    for file in (log, packed, None):
        print("so far", file=file)
    database.execute("create table log (step)")
    database.execute("insert into log values (1)")
    archive.writestr("entry", "so far")
    try:
        train(5)
    except Exception:
        print("it was caught")
"""


@pytest.mark.parametrize("start", ["", BUSY_THREAD], ids=["searched in a copy", "searched at the end"])
def test_what_a_stopped_script_had_written_is_whole(tmp_path, start):
    done, diagnosis = diagnose(tmp_path, start + RECORDS, "--stop")
    packed = gzip.decompress((tmp_path / "log.gz").read_bytes()).decode()
    assert done.stdout == (tmp_path / "log.txt").read_text() == packed == "so far\n"
    with contextlib.closing(sqlite3.connect(tmp_path / "log.db")) as database:
        assert database.execute("select * from log").fetchall() == [(1,)]
    assert (zipfile.Path(tmp_path / "log.zip", "entry").read_text(), diagnosis["found_by"]) == ("so far", "redo")


def test_the_search_takes_nothing_from_the_files_and_pipes_that_the_script_goes_on_with(tmp_path):
    source = """
import os, subprocess, torch
open("data", "w").write("1 1 1 0 1 1 1 1".replace(" ", "\\n"))
data, log = open("data", "rb", buffering=0), open("log", "w")
helper = subprocess.Popen(["wc", "-l"], stdin=subprocess.PIPE, text=True)
weights = torch.ones(2, requires_grad=True)
for step in range(8):
    scale = float(data.readline())
    loss = (weights * scale).sqrt().sum() + (print(step, scale, file=log) or print(step, file=helper.stdin) or 0)
    loss.backward()
    weights.data += 0.01 * weights.grad
    weights.grad = None
helper.communicate()
try:
    print(os.wait())
except ChildProcessError:
    print("no other child")
"""
    (plain, plain_files), (diagnosed, files), diagnosis = plainly_and_diagnosed(tmp_path, source)
    assert (diagnosed.stdout, files, diagnosis["verdict"]) == ("8\nno other child\n", plain_files, "failed")
    assert plain.stdout == diagnosed.stdout


def test_a_file_that_is_edited_during_the_run_is_quoted_and_run_again_as_it_was(tmp_path):
    (tmp_path / "learner.py").write_text(TRAIN)
    source = "import learner\nopen('learner.py', 'w').write('raise SystemExit\\n' * 20)\nlearner.train(5)"
    _, diagnosis = diagnose(tmp_path, source, "--no-replay")
    origin = diagnosis["origin"]
    assert (origin["line"], diagnosis["found_by"]) == (FAULTY_LINE, "redo")
    assert diagnosis["root_cause"]["code"] == TRAIN.splitlines()[FAULTY_LINE - 1].strip()


def test_an_earlier_diagnosis_keeps_its_weights(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "last_good.pt").write_bytes(b"the only copy")
    diagnose(tmp_path, "train(5)")
    assert (tmp_path / "out" / "last_good.1.pt").read_bytes() == b"the only copy"
    assert torch.load(tmp_path / "out" / "last_good.pt", weights_only=True)["update"] == 5


def test_a_script_that_dies_of_its_nan_ends_as_it_would_have(tmp_path):
    source = TRAIN + (
        "try:\n"
        "    for step in range(9):\n"
        "        train(-1, steps=2)\n"
        "        torch.distributions.Normal(0, torch.tensor(5.5 - step).sqrt())  # here\n"
        "finally:\n"
        "    open('cleaned up', 'a').write('x')\n"
    )
    (plain, plain_files), (diagnosed, files), diagnosis = plainly_and_diagnosed(tmp_path, source)
    assert (files, diagnosis["exit_code"], plain.stderr in diagnosed.stderr) == (plain_files, 1, True)
    assert (diagnosis["origin"]["line"], diagnosis["runs"]) == (line_of(source), 1)
