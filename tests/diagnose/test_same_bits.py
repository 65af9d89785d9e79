"""Generated training loops end with the same bits, watched or not, in whichever Python runs the scripts."""

import os
import random
import subprocess
from textwrap import indent

import pytest

from support import ROOT, SCRIPT_PYTHON, nanbench, strict_json

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("same bits")]
PROGRAMS = 24
# Each changes `x`, a batch of shape (4, 2), and has something that a reader of frames or source could disturb.
PIECES = [
    "x = x * torch.tensor([\n    0.5 if {v} else 1.0\n    for {v} in flags\n    if step >= 0\n])[:, None]",
    "x = x + sum([\n    {v} * {w}\n    for {v} in range(3)\n    for {w} in [\n        0.1 * {v}\n    ]\n])",
    "x = x + sum({{\n    {v}: {v} * 0.1\n    for {v} in {{\n        1 + {w} for {w} in flags\n    }}\n}}.values())",
    "x = torch.stack([\n    {v} * random.random()\n    for {v} in x\n])",
    "{v} = 0.25\nx = x + sum([\n    {v}\n    for {v} in flags\n]) * {v}",
    "x = x + sum([\n    each() for each in [\n        lambda: {v} * 0.1\n        for {v} in range(3)\n    ]\n])",
    "x = x + sum(\n    {v} * np.random.rand()\n    for {v} in range(3)\n)",
    "x = x + next(stream) - table[next(counter) % 4]",
    "def noise():\n    for {v} in range(2):\n        yield torch.randn(2) * {v}\nfor {w} in noise():\n    x = x + {w}",
    "def make():\n    {v} = 0.0\n    def add({w}):\n        nonlocal {v}\n        {v} += {w}\n        return {v}\n"
    "    return add\nadd = make()\nx = x * (add(0.5) + add(random.random()))",
    "def outer({v}):\n    def inner():\n        scale = {v}\n        return scale + sum([\n            {v}\n"
    "            for {v} in range(2)\n        ]) + {v}\n    return inner()\nx = x * outer(0.1)",
    "class Settings:\n    {v} = 0.5\n    rates = [\n        0.1 * {w}\n        for {w} in range(3)\n    ]\n"
    "    total = sum(rates) + {v}\nx = x * Settings.total",
    "x = x + table[random.randrange(4)] + table[np.random.randint(4)] + table[torch.randint(4, ())]",
    "table[random.randrange(4)] += 0.01 * x[generator.integers(4)]",
    "x = x * lazy.value + lazy[step] + lazy.missing",
    "x = x + sum([\n    (last := 0.1 * {v})\n    for {v} in range(3)\n]) + last",
    "{v} = 1.0\ndel {v}\ntry:\n    x = x + {v}\nexcept NameError:\n    x = x * 0.9",
    "def settings({v}=0.1):\n    total = 0.0\n    for name, value in locals().items():\n        total += len(name)\n"
    "    return total\nx = x * settings() / 10",
    "x = x * sum([\n    0.5 if {v} else 1.0\n    for {v} in flags\n    if reads_its_caller()\n])",
    "class Rates:\n    total = sum([\n        0.5 if {v} else 1.0\n        for {v} in flags\n"
    "        if reads_its_caller()\n    ])\nx = x * Rates.total",
]
START = """
import itertools, random, sys
import numpy as np, torch

random.seed({seed}), np.random.seed({seed}), torch.manual_seed({seed})

class Lazy:
    value = property(lambda self: 0.5 + random.random())
    __getitem__ = lambda self, index: random.random()
    __getattr__ = lambda self, name: random.random()

def reads_its_caller():
    return sys._getframe(1).f_locals is not None

net, generator, lazy = torch.nn.Linear(2, 1), np.random.default_rng({seed}), Lazy()
optimizer = torch.optim.Adam(net.parameters(), lr=0.01)
flags, table, counter = [False, True, True, False], torch.rand(4, 2), itertools.count()
stream = (torch.randn(2) for _ in itertools.count())
"""
UPDATE = """
loss = net(x).square().mean()
optimizer.zero_grad()
loss.backward()
optimizer.step()
"""
PLACES = [
    "{loop}",
    "def train():\n{inside}\ntrain()",
    "def train():\n{inside}\n        yield\nlist(train())",
    "class Agent:\n    def learn(self):\n{deeper}\nAgent().learn()",
]
END = """
print([each.tolist() for each in (*net.parameters(), table)], next(counter))
print(random.random(), np.random.rand(), torch.rand(()).item(), generator.random(), flush=True)
"""
# Each program gets a process of its own, because the first updates of a process are the ones that are sampled.
DRIVER = """
import contextlib, os, runpy, sys, torch

torch.optim.Adam([torch.zeros(1, requires_grad=True)])
if sys.argv[1] != "plain":
    from nanbench import watch
    with watch(trace=True):  # or each process would import the probe
        pass
for file in sys.argv[2:]:
    if not os.fork():
        with contextlib.nullcontext() if sys.argv[1] == "plain" else watch(trace=sys.argv[1] == "trace"):
            runpy.run_path(file)
        os._exit(0)
    assert os.wait()[1] == 0, file
"""


def program(seed):
    chance = random.Random(seed)
    pieces = [PIECES[seed % len(PIECES)], *chance.sample(PIECES, 4)]
    chance.shuffle(pieces)
    names = (chance.sample(["i", "done", "row"], 2) for _ in pieces)
    lines = [piece.format(v=v, w=w) for piece, (v, w) in zip(pieces, names, strict=True)]
    loop = "for step in range(6):\n" + indent("\n".join(["x = torch.randn(4, 2)", *lines, UPDATE]), "    ")
    placed = PLACES[seed % len(PLACES)].format(loop=loop, inside=indent(loop, " " * 4), deeper=indent(loop, " " * 8))
    return START.format(seed=seed) + placed + END


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("loops")
    (folder / "driver.py").write_text(DRIVER)
    for seed in range(PROGRAMS):
        (folder / f"loop_{seed}.py").write_text(program(seed))
    return folder


def command(mode):
    return [SCRIPT_PYTHON, "driver.py", mode, *(f"loop_{seed}.py" for seed in range(PROGRAMS))]


def run(folder, mode):
    variables = {**os.environ, "PYTHONPATH": str(ROOT / "harness")}
    done = subprocess.run(command(mode), cwd=folder, env=variables, capture_output=True, text=True, check=False)
    assert (done.returncode, "WatchWarning" in done.stderr) == (0, False), done.stderr
    return done.stdout.splitlines()


@pytest.fixture(scope="module")
def plain(folder):
    lines = run(folder, "plain")
    assert len(set(lines)) == 2 * PROGRAMS
    return lines


@pytest.mark.parametrize("mode", ["watch", "trace"])
def test_under_watch(folder, plain, mode):
    assert run(folder, mode) == plain


def test_under_diagnose(folder, plain):
    done = nanbench("diagnose", "--out", "out", "--", *command("plain"), cwd=folder, cold=True)
    assert done.stdout.splitlines() == plain, done.stderr
    assert strict_json(folder / "out" / "diagnosis.json")["verdict"] == "healthy"
