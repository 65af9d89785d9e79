"""Running the failing code again inside the process: what it may touch, how long it may take, and what it proves."""

import socket
import sqlite3
import threading

import numpy as np
import pytest
import torch

from support import TRAIN, diagnose, line_of

pytestmark = pytest.mark.slow
STEP = "    weights.data -= 0.01 * weights.grad\n    weights.grad = None\n"

TOUCHES_EVERYTHING = """
import ctypes, os, socket, sqlite3, subprocess, sys
import numpy as np

log, database = open("log.txt", "w", buffering=1), sqlite3.connect("runs.db")
database.execute("create table steps (step)")
connection = socket.socket(socket.AF_UNIX)
connection.connect("server")
pipe = subprocess.Popen("cat > piped.txt", shell=True, stdin=subprocess.PIPE, bufsize=0).stdin
counter = np.memmap("counter", np.int64, "w+", shape=1)
weights = torch.ones(2, requires_grad=True)
for step in range(9):
    scale = torch.tensor(4.5 - step).sqrt()  # here
    counter += 1
    print(step, flush=True)
    print(step, file=log)
    connection.send(b"x")
    pipe.write(b"x")
    database.execute("insert into steps values (1)")
    database.commit()
    torch.save(int(counter[0]), "last.pt")
    os.mkdir(f"folder {len(os.listdir())}")
    ctypes.CDLL(None).system(b"echo >> shell.txt")
    (weights * scale).sum().backward()
"""


def test_a_redo_repeats_no_write_to_a_file_socket_pipe_database_or_mapping(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # a socket's path must be short
    received = []
    with socket.socket(socket.AF_UNIX) as server:
        server.bind("server")
        server.listen()
        reader = threading.Thread(target=lambda: received.append(server.accept()[0].makefile("rb").read()), daemon=True)
        reader.start()
        done, diagnosis = diagnose(tmp_path, TOUCHES_EVERYTHING + STEP)
        reader.join(30)
    # The origin comes before all those statements, so each of them was run again.
    assert (diagnosis["origin"]["line"], diagnosis["found_by"]) == (line_of(TRAIN + TOUCHES_EVERYTHING), "redo")
    steps = 9
    assert done.stdout == (tmp_path / "log.txt").read_text() == "".join(f"{step}\n" for step in range(steps))
    assert received == [b"x" * steps] == [(tmp_path / "piped.txt").read_bytes()]
    assert sqlite3.connect("runs.db").execute("select count(*) from steps").fetchone() == (steps,)
    assert np.fromfile("counter", np.int64).tolist() == [steps]
    assert (
        torch.load("last.pt") == len(list(tmp_path.glob("folder *"))) == len((tmp_path / "shell.txt").read_text()) == 9
    )


def test_random_numbers_are_drawn_again_as_they_were(tmp_path):
    source = """
import random
import numpy as np
weights, generator = torch.ones(2, requires_grad=True), np.random.default_rng()
for step in range(10**6):
    total = torch.rand(()) + random.random() + np.random.rand() + generator.random()
    (weights * (total - 0.45).sqrt()).sum().backward()  # here
"""
    _, diagnosis = diagnose(tmp_path, source + STEP, "--no-replay", "--stop", "--seed", "1")
    assert (diagnosis["origin"]["line"], diagnosis["found_by"]) == (line_of(TRAIN + source), "redo")


def test_a_redo_that_fails_in_another_way_gives_only_a_suspect(tmp_path):
    source = """
weights, other = torch.ones(2, requires_grad=True), torch.ones(2, requires_grad=True)
readings = iter([1.0] * 5 + [-1.0] + [0.0] * 1000)
def loss(reading):
    return (weights * torch.tensor(reading).sqrt() + other / reading).sum()
for step in range(9):
    loss(next(readings)).backward()
    other.grad = None
"""
    done, diagnosis = diagnose(tmp_path, source + STEP, "--no-replay")
    assert (diagnosis["origin"], [suspect["op"] for suspect in diagnosis["suspects"]]) == (None, ["div"]), done.stderr
    assert "It was not shown to have caused the harm" in " ".join(done.stderr.split())


def test_numpys_warning_is_only_a_suspect_unless_its_value_is_followed_into_the_harm(tmp_path):
    source = """
import numpy as np
weights, stored = torch.ones(2, requires_grad=True), [torch.ones(2)] * 99
steps = iter(range(99))
for step in steps:
    if step == 3:
        np.log(np.zeros(1))  # here
        stored[50] = torch.ones(2) / 0
    (weights * stored[step]).sum().backward()
"""
    _, diagnosis = diagnose(tmp_path, source + STEP, "--no-replay")
    assert (diagnosis["origin"], [each["line"] for each in diagnosis["suspects"]]) == (None, [line_of(TRAIN + source)])


@pytest.mark.parametrize(
    "wait", ["batches.get()", "next(x for x in itertools.count() if batches.qsize()); batches.get()"]
)
def test_a_statement_that_never_ends_the_second_time_is_given_up(tmp_path, wait):
    source = f"""
import itertools, queue
weights, batches = torch.ones(2, requires_grad=True), queue.Queue()
for value in (1.0, 2.0, torch.nan):
    batches.put(value)
    stored = torch.tensor(batches.queue[-1])
for step in range(3):
    {wait}
    (weights * (stored if step == 2 else 1.0)).sum().backward()
"""
    _, diagnosis = diagnose(tmp_path, source + STEP, "--no-replay", env={"NANBENCH_WAITS": "search=1"})
    assert (diagnosis["verdict"], diagnosis["origin"]) == ("failed", None)
    assert "The value is older than the code that could be run again" in diagnosis["why_no_origin"]


@pytest.mark.parametrize(
    "start",
    ["threading.Thread(target=learn).start()", "try:\n    learn()\nexcept ValueError:\n    os._exit(1)"],
    ids=["thread", "handler"],
)
def test_a_redo_while_the_real_exception_is_being_handled_is_judged_by_its_own(tmp_path, start):
    source = f"""
import os, threading
def learn():
    train(-1, steps=5)
    scale = torch.tensor(-1.0).sqrt()  # here
    torch.distributions.Normal(0, scale)
{start}
"""
    _, diagnosis = diagnose(tmp_path, source, "--no-replay")
    assert (diagnosis["found_by"], diagnosis["origin"]["line"]) == ("redo", line_of(TRAIN + source))


CHECKED_BY_A_LIBRARY = """
import numpy as np, pandas as pd

class Market:
    def reset(self):
        self.wealth = 4.5

    def step(self, action):
        self.wealth -= 1
        return np.zeros(1), np.log(self.wealth), False, False, {}  # here

env, buffer, weights = Market(), pd.Series(0.0, range(9)), torch.ones(2, requires_grad=True)
env.reset()
for step in range(9):
    buffer[step] = env.step(0)[1]
    if buffer.isnull().any():
        raise RuntimeError("There are NaNs in the buffer")
    weights.sum().backward()
"""


def test_a_nan_that_is_found_inside_a_librarys_buffer_is_led_back_to_the_environment(tmp_path):
    done, diagnosis = diagnose(tmp_path, CHECKED_BY_A_LIBRARY + STEP, "--no-replay")
    line = line_of(TRAIN + CHECKED_BY_A_LIBRARY)
    assert (done.returncode, diagnosis["origin"]["line"], diagnosis["root_cause"]["line"]) == (1, line, line), (
        done.stderr
    )
