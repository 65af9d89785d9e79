"""A run that is left alone: the diagnosis so far, notices, the checkpoints that are kept, and where to resume."""

import os
import signal
import subprocess
import time
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from nanbench.analysis.conclusion import last_update_before_the_drift
from nanbench.diagnose.notifier import Notifier
from nanbench.evidence.causes import History
from nanbench.evidence.plans import RunPlan
from nanbench.probe.agent.checkpoints import Checkpoints
from nanbench.probe.agent.reporter import Reporter
from nanbench.probe.steps.ledger import Ledger
from nanbench.process.attaching import shared_folder
from process_support import contained
from support import (
    BUSY_THREAD,
    FAULTY_LINE,
    NANBENCH,
    SCRIPT_PYTHON,
    TRAIN,
    diagnose,
    line_of,
    strict_json,
    wait_for,
)

DRIFTS = """
import os, time, torch

torch.manual_seed(0)
policy = torch.nn.Sequential(torch.nn.Linear(1, 32), torch.nn.ReLU(), torch.nn.Linear(32, 4))
optimizer = torch.optim.Adam(policy.parameters(), lr=3e-3)
for step in range(900):
    goal = 2 * torch.rand(64, 1) - 1
    mean, log_std = policy(goal).chunk(2, dim=1)  # here
    normal = torch.distributions.Normal(mean, log_std.exp())
    action = normal.sample()
    reward = -(action[:, :1] - goal).abs()
    loss = -(normal.log_prob(action) * (reward - reward.mean()) + 0.05 * normal.entropy()).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 50 == 49:
        torch.save({"policy": policy.state_dict(), "log_std": log_std.max().item()}, f"step_{step + 1}.pt")
    while step == 425 and not os.path.exists("go on"):
        time.sleep(0.05)
"""


def start(folder, source, *options):
    (folder / "train.py").write_text(source)
    command = [*NANBENCH, "diagnose", "--out", "out", *options, "--", SCRIPT_PYTHON, "train.py"]
    streams = {"stdin": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, cwd=folder, start_new_session=True, **streams)


def so_far(folder):
    return strict_json(folder / "out" / "diagnosis.json") if (folder / "out" / "index.html").exists() else {}


@pytest.mark.slow
def test_a_drift_is_told_of_at_once_and_the_checkpoint_to_resume_from_is_from_before_it(tmp_path):
    with start(tmp_path, DRIFTS, "--notify", "cat >> notices; exit 4  # hook-address") as run:
        try:
            wait_for((tmp_path / "notices").exists)
            early, page = so_far(tmp_path), (tmp_path / "out" / "index.html").read_text()
        finally:
            (tmp_path / "go on").touch()
        errors = run.stderr.read()
    assert (early["running"], early["verdict"], early["warnings"][0]["line"]) == (True, "inconclusive", line_of(DRIFTS))
    assert ("This diagnosis has not ended" in page, "Clamp" in page) == (True, True)

    diagnosis, page = so_far(tmp_path), (tmp_path / "out" / "index.html").read_text()
    assert (run.returncode, diagnosis["running"], "has not ended" in page) == (1, False, False)
    assert torch.load(diagnosis["resume_from"], weights_only=True)["log_std"] < 5
    assert Path(diagnosis["resume_from"]).stem == f"step_{diagnosis['resume_update']}"
    assert diagnosis["drift_began"] - 50 < diagnosis["resume_update"] <= diagnosis["drift_began"]
    assert all("last_good.pt is from after it" in text for text in (errors, page))

    _, warning, harm, end = (tmp_path / "notices").read_text().split("nanbench: ")
    assert (warning[:8], harm[:9], "verdict is failed" in end) == ("Warning:", "At update", True)
    assert (errors.count("--notify command exited with 4"), "hook-address" in f"{diagnosis}{page}") == (1, False)


FOR_EVER = "import time\ntrain(5)\nwhile True:\n    time.sleep(0.01)"


@pytest.mark.slow
def test_the_origin_comes_while_the_script_goes_on(tmp_path):
    with start(tmp_path, TRAIN + FOR_EVER) as run:
        try:
            origin = wait_for(lambda: so_far(tmp_path).get("origin"))
            early, saved = so_far(tmp_path), torch.load(tmp_path / "out" / "last_good.pt", weights_only=True)
        finally:
            os.killpg(run.pid, signal.SIGINT)
        errors = run.stderr.read()
    assert (early["running"], early["verdict"], origin["line"], saved["update"]) == (True, "failed", FAULTY_LINE, 5)
    assert errors.index("Ctrl-C still gets you") < errors.index("KeyboardInterrupt")
    assert (run.returncode, so_far(tmp_path)["origin"]) == (130, origin)


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
def test_in_a_process_that_cannot_be_forked_it_comes_at_the_interruption(tmp_path, number):
    with start(tmp_path, TRAIN + BUSY_THREAD + FOR_EVER) as run:
        try:
            wait_for(lambda: so_far(tmp_path).get("saved"))
            early = so_far(tmp_path)
        finally:
            os.killpg(run.pid, number)
        errors = run.stderr.read()
    diagnosis = so_far(tmp_path)
    assert (early["verdict"], early["origin"], diagnosis["exit_code"]) == ("failed", None, -number), errors
    assert (diagnosis["origin"]["line"], diagnosis["runs"]) == (FAULTY_LINE, 1)


def test_a_slow_notice_holds_up_neither_the_run_nor_the_next_notice(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    notifier = Notifier("cat >> heard; until [ -e released ]; do sleep 0.05; done", pytest.fail, 0.2)
    hostile = "$(touch x) é"
    try:
        notifier.send(hostile), notifier.send("second"), notifier.flush()
        heard = tmp_path / "heard"
        assert wait_for(lambda: heard.exists() and sorted(heard.read_text().splitlines()) == [hostile, "second"])
    finally:
        (tmp_path / "released").touch()
    assert not (tmp_path / "x").exists()


def test_slow_notices_that_were_flushed_outlive_a_contained_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "train.py").touch()
    notifier = Notifier("until [ -e released ]; do sleep 0.05; done; cat >> heard", pytest.fail, 0.3)
    heard = Path("heard")
    try:
        notifier.send("first"), notifier.send("second"), notifier.flush()
        contained(tmp_path, "sleep", "0.5")
    finally:
        (tmp_path / "released").touch()
    assert wait_for(lambda: heard.exists() and sorted(heard.read_text().split()) == ["first", "second"])


def test_an_empty_notify_command_is_refused(cli):
    code, _, errors = cli("diagnose", "--notify", " ", "--", "true")
    assert (code, "--notify needs a command" in errors) == (2, True)


DESTROYS = """
import os, shutil
from pathlib import Path

weights = train(-1, steps=10)
Path("epoch_1").mkdir()
Path("epoch_1/config.json").write_text("{}")
for name in ("overwritten.pt", "renamed_over.pt", "removed.pt", "left.pt", "epoch_1/model.pt", "no_suffix", "log.txt"):
    torch.save({"weight": weights}, name) if name != "log.txt" else Path(name).write_text("a log")
train(0, weights, steps=10)
for _ in range(2):
    for name in ("overwritten.pt", "temporary", "poisoned.pt", "no_suffix", "from_yesterday.pt"):
        torch.save({"weight": weights}, name)
    os.replace("temporary", "renamed_over.pt")
for name in ("removed.pt", "poisoned.pt", "log.txt"):
    os.remove(name)
shutil.rmtree("epoch_1")
"""


@pytest.mark.slow
def test_good_checkpoints_that_a_poisoned_run_destroys_are_kept(tmp_path):
    torch.save({"weight": torch.ones(2)}, tmp_path / "from_yesterday.pt")
    done, diagnosis = diagnose(tmp_path, DESTROYS)
    kept = tmp_path / "out" / "kept"
    models = ["epoch_1/model.pt", "from_yesterday.pt", "no_suffix", "overwritten.pt", "removed.pt", "renamed_over.pt"]
    files = {kept / name for name in (*models, "epoch_1/config.json")}
    assert set(map(Path, diagnosis["kept"])) == set(filter(Path.is_file, kept.rglob("*"))) == files, done.stderr
    assert all(torch.load(kept / name, weights_only=True)["weight"].isfinite().all() for name in models)
    assert torch.load(tmp_path / "overwritten.pt", weights_only=True)["weight"].isnan().all()
    assert "Kept: The poisoned run replaced" in done.stderr
    assert torch.load(diagnosis["resume_from"], weights_only=True)["weight"].equal(
        torch.load(tmp_path / "left.pt", weights_only=True)["weight"]
    )


SCRIPTED = """
net = torch.nn.Linear(2, 1, bias=False)
torch.nn.init.ones_(net.weight)
for bad_step in (-1, 0):
    train(bad_step, net.weight, steps=5)
    torch.jit.trace(net, torch.ones(2), check_trace=False).save("traced.pt")
    torch.jit.save(torch.jit.script(net), "scripted.pt")
"""


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this torch has no TorchScript")
def test_so_are_those_of_torchscript(tmp_path):
    done, diagnosis = diagnose(tmp_path, SCRIPTED, "--no-replay")
    assert sorted(Path(file).name for file in diagnosis["kept"]) == ["scripted.pt", "traced.pt"], done.stderr
    assert all(torch.jit.load(file).weight.isfinite().all() for file in diagnosis["kept"])


SAVES = """
import numpy as np

def learn(name, batches, guards=False):
    net = torch.nn.Linear(2, 1)
    optimizer = torch.optim.Adam(net.parameters())
    for step, batch in enumerate(batches, 1):
        optimizer.zero_grad()
        net(torch.as_tensor(batch).float()).square().sum().backward()  # here
        if not guards or net.weight.grad.isfinite().all():
            optimizer.step()
        if step % 10 == 0:
            torch.save(net.state_dict(), name.format(step=step))
            torch.save(optimizer.state_dict(), f"optimizer_{step}.pt")
        if step % 10 == 2:
            torch.save({"state": torch.rand(100)}, f"collected_{step}.pt")

def batch(is_bad):
    return np.log(np.full(2, -1.0 if is_bad else 2.0))
"""
FROM_A_WORKER = """
import multiprocessing

def serve():
    while True:
        theirs.send(batch(theirs.recv()))

ours, theirs = multiprocessing.Pipe()
multiprocessing.get_context("fork").Process(target=serve, daemon=True).start()
learn("model_{step}.pt", (ours.send(step == 25) or ours.recv() for step in range(40)))
"""
TWO_SEEDS = """
learn("seed_0.pt", (batch(False) for step in range(20)))
learn("seed_1.pt", (batch(step == 5) for step in range(20)))
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "name", "is_doubted"),
    [(FROM_A_WORKER, "model_20.pt", False), (TWO_SEEDS, "seed_0.pt", True)],
    ids=["born in a worker", "another seed"],
)
def test_the_checkpoint_to_resume_from_is_the_model_among_a_scripts_files(tmp_path, source, name, is_doubted):
    done, diagnosis = diagnose(tmp_path, SAVES + source)
    assert (diagnosis["origin"]["op"], diagnosis["resume_from"]) == ("numpy.log", str(tmp_path / name)), done.stderr
    assert ("an earlier stage, seed or trial" in done.stderr) == is_doubted


@pytest.mark.slow
def test_a_run_that_skips_every_step_is_told_of_before_its_end_and_its_checkpoint_is_kept(tmp_path):
    source = SAVES + "torch.save({'weight': torch.ones(2)}, 'model_60.pt')\n"
    source += "learn('model_{step}.pt', (batch(step >= 15) for step in range(70)), guards=True)"
    done, diagnosis = diagnose(tmp_path, source, "--no-replay")
    (warning,) = diagnosis["warnings"]
    assert (warning["kind"], warning["line"], warning["update"]) == ("skipping", line_of(TRAIN + SAVES), 47)
    assert (diagnosis["harm"]["kind"], diagnosis["harm"]["update"]) == ("skipped", 16), done.stderr
    assert diagnosis["kept"] == [str(tmp_path / "out" / "kept" / "model_60.pt")]


@pytest.mark.parametrize(
    ("saves", "kept"),
    [
        ([(1, 100), (2, 100), (3, 100), (4, 300)], ["1.pt", "2.pt"]),
        ([(1, 50), (2, 150), (2, 150)], ["0.pt", "1.pt"]),  # dropping the first would not make room for the last
    ],
)
def test_the_newest_are_kept_where_not_all_fit(tmp_path, monkeypatch, saves, kept):
    monkeypatch.setattr("nanbench.probe.agent.checkpoints.MOST_BYTES_KEPT", 250)
    (tmp_path / "out").mkdir()
    plan, ledger = RunPlan(0, tmp_path / "out", working_folder=tmp_path), Ledger()
    with shared_folder(plan, tmp_path) as shared:
        reporter = Reporter(shared, ledger.observation, {})
        checkpoints = Checkpoints(shared, plan, ledger, reporter)
        files = [tmp_path / f"{number}.pt" for number in range(len(saves))]
        for (update, size), file in zip(saves, files, strict=True):
            reporter.write_status(update)
            checkpoints.before_change("save", [file])
            file.write_bytes(bytes(size))
        shared.mark_poisoned("main", time.time())
        for file in files:
            checkpoints.before_change("remove", [file])
            file.unlink()
    assert sorted(file.name for file in (tmp_path / "out" / "kept").iterdir()) == kept
    assert ["were not kept" in note for note in ledger.observation.notes] == [True]


@given(st.integers(2, 30), st.integers(3, 9), st.sampled_from([(0.1, 45.0), (1.0, -90.0), (2.0, 1e19), (0.5, 1e-20)]))
def test_a_drift_begins_where_the_value_leaves_its_level(steady, drifting, ends):
    first, last = ends
    shares = [step / drifting for step in range(1, drifting + 1)]
    is_geometric = not 1e-3 < abs(last) < 1e3
    values = [first * (last / first) ** share if is_geometric else first + (last - first) * share for share in shares]
    points = [(10 * index, value) for index, value in enumerate([first] * steady + values, 1)]
    assert last_update_before_the_drift(History("x", points)) == 10 * steady


@pytest.mark.parametrize("target", ["'average.pt'", "open('average.pt', 'wb')"])
def test_the_last_good_save_of_an_average_is_kept(tmp_path, target):
    source = f"""
net, average = torch.nn.Linear(2, 1), torch.nn.Linear(2, 1)
optimizer = torch.optim.SGD(net.parameters(), lr=0.01)
for step in range(1, 31):
    net(torch.ones(2)).sum().backward()
    optimizer.step()
    average.weight.data.lerp_(net.weight.data, torch.tensor(24.5 - step).sqrt() / 100)
    if step % 10 == 0:
        torch.save(average.state_dict(), {target})
"""
    _, diagnosis = diagnose(tmp_path, source, "--no-replay")
    assert (diagnosis["harm"]["kind"], diagnosis["resume_update"]) == ("other_weights", 20)
    assert torch.load(diagnosis["resume_from"])["weight"].isfinite().all()
