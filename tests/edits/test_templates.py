"""The edits for a failing operation, made from a real run, applied and run again."""

import runpy
import subprocess

import numpy as np
import pytest
import torch

import nanbench
from nanbench.analysis.causes import root_cause
from nanbench.analysis.causes.backward_slice import slice_from
from nanbench.analysis.causes.ranking import ranked
from nanbench.edits.candidates import candidate_edits
from nanbench.edits.numbers import finite_mask, margin
from nanbench.edits.proposal import Project

pytestmark = pytest.mark.filterwarnings("ignore")
START = """import torch
from numpy import array as arr
from torch import log as ln
w = torch.ones(2, requires_grad=True)
optimizer = torch.optim.SGD([w], lr=1e-3)
"""
END = "\n(torch.as_tensor(y) * w).sum().backward()\noptimizer.step()\n"


@pytest.fixture
def edits_for(tmp_path, monkeypatch):
    """Gives the edits for training on the `y` that some statements compute. `w` is a weight of 1."""
    slices = []
    monkeypatch.setattr(root_cause, "root_cause", lambda *evidence: slices.append(slice_from(*evidence)))

    def run(statements, edit_meanwhile=str):
        script = tmp_path / "train.py"
        script.write_text(START + statements.replace("; ", "\n") + END)
        with pytest.raises(nanbench.NonFiniteError), nanbench.watch(trace=True):
            runpy.run_path(str(script))
        script.write_text(edit_meanwhile(script.read_text()))
        return candidate_edits(slices[-1], ranked(slices[-1]), Project(tmp_path, []), str)

    return run


def run_with(edit, folder):
    subprocess.run(["git", "apply"], cwd=folder, input=edit.patch.encode(), check=True)
    variables = runpy.run_path(str(folder / "train.py"))
    assert torch.isfinite(variables["w"]).all()
    return (folder / "train.py").read_text(), torch.as_tensor(variables["y"]).detach()


@pytest.mark.parametrize(
    ("statements", "exact"),
    [
        ("x = w * torch.tensor([0, 200]); y = x.softmax(-1).log()", [-200, 0]),
        ("x = w * torch.tensor([0, 200]); y = ln(torch.softmax(x, dim=0))", [-200, 0]),
        ("x = w * torch.tensor([0, 200]); x = x.softmax(0); y = x.gather(0, torch.tensor([0, 0])).log()", [-200, -200]),
        ("x = w * torch.tensor([0, 200]); p = x.softmax(0); x = x * 0; y = p[0].log()", -200),
        ("x = w * torch.tensor([0, 200]); p = x.softmax(0); x /= 2; y = p[0].log()", -200),
        ("p = (w * torch.tensor([-200, 200])).sigmoid(); y = p.log() + (1 - p).log()", [-200, -200]),
        ("y = torch.sigmoid(w * -200).log()", [-200, -200]),
        ("p = (w * 100 + 100).sigmoid(); y = torch.log(1 - p)", [-200, -200]),
        ("u = w * 10; y = torch.log(1 - u.tanh() ** 2)", [2 * np.log(2) - 20] * 2),
        ("a = torch.tanh(w * -20); y = torch.log1p(-a.pow(2))", [2 * np.log(2) - 40] * 2),
        ("x = w * 200; y = torch.log(1 + x.exp())", [200, 200]),
        ("import numpy; x = arr([800.0, 0]); y = numpy.log1p(numpy.exp(x))", [800, np.log(2)]),
        ("x = w * 200; y = x.exp().sum(dim=0, keepdim=True).log()", [200 + np.log(2)]),
        ("x = w * 200; e = x.exp(); y = e / e.sum(-1, keepdim=True)", [0.5, 0.5]),
        ("import numpy; x = arr([800.0, 800]); y = numpy.exp(x) / numpy.exp(x).sum()", [0.5, 0.5]),
        ("gains = w[:1]; y = gains.std()", 0),
        ("gains = w[:1]; y = (gains - 1) / torch.std(gains, unbiased=True)", [0]),
        ("a = arr([1.0]); y = a.var(ddof=1)", 0),
        ("y, gains = w * 3, w[w > 5]; y = 0.9 * y + 0.1 * gains.mean()", [3, 3]),
        ("gains = w[w > 5]; y = gains.mean()", 0),
    ],
)
def test_a_rewrite_comes_first_and_gives_the_exact_value(edits_for, tmp_path, statements, exact):
    source, y = run_with(edits_for(statements)[0], tmp_path)
    assert y.tolist() == pytest.approx(exact, rel=1e-5), source


@pytest.mark.parametrize(
    ("statements", "written"),
    [
        ("squared = (w - 1) ** 2; y = squared.sqrt()", "y = (squared + 1e-8).sqrt()"),
        ("y = ((w - 1) ** 2) ** 0.5", "y = ((w - 1) ** 2 + 1e-8) ** 0.5"),
        ("x, a, b = w - 1, w * 2, w * 2; y = x / (a - b)  # a note", "y = x / (a - b + 1e-8)  # a note"),
        ("n = w - 1; y = torch.div(w - 1, other=n)", "y = torch.div(w - 1, other=n + 1e-8)"),
        ("y, n = torch.zeros(2).half(), torch.zeros(2).half(); y /= n", "y /= n + 1e-4"),
        ("n = torch.arange(2); y = w / n", "y = w / n.clamp(min=1)"),
        ("n = torch.arange(2); y = 1.0 / n", "y = 1.0 / n.clamp(min=1)"),
        ("chosen = []; y = w / len(chosen)", "y = w / max(len(chosen), 1)"),
        ("max, chosen = 3, []; y = w / len(chosen)", "y = w / builtins.max(len(chosen), 1)"),
        ("n = arr([0, 1]); y = arr([1.0, 1.0]) / n", "y = arr([1.0, 1.0]) / np.maximum(n, 1)"),
        ("np, n = 5, arr([0, 1]); y = arr([1.0, 1.0]) / n", "import numpy as np2"),
        ("p = w - 1; y = ln(p)", "y = ln(p.clamp(min=1e-8))"),
        ("p = w - 1; y = p.log() * 2 + p.log()", "y = p.clamp(min=1e-8).log() * 2 + p.clamp(min=1e-8).log()"),
        (
            "p = w - 1; é = 'é'; y = (é and 1) * torch.log(\n    p\n)",
            "(é and 1) * torch.log(\n    p.clamp(min=1e-8)\n)",
        ),
        ("x = w - 2; y = torch.where(x > 0, x.sqrt(), 0.0)", "x.clamp(min=1e-8).sqrt()"),
        ("xp, p = torch, w - 1; y = xp.log(p)", "y = xp.log(p.clamp(min=1e-8))"),
        (
            "m = torch.nn.Module(); m.softmax = torch.nn.Softmax(0); y = m.softmax(w * torch.tensor([0, 200])).log()",
            "clamp",
        ),
        ("y = sum([ln(1 - u.mul(20).tanh() ** 2) for u in w])", "ln((1 - u.mul(20).tanh() ** 2).clamp(min=1e-8))"),
        ("p = w.sigmoid(); y = sum([ln(p) for p in w - 1])", "ln(p.clamp(min=1e-8))"),
        ("a = w * torch.tensor([1, -1]); y = a.log1p() - torch.log1p(-a)", "log1p((-a).clamp(min=-1 + 1e-6))"),
        (
            "x = w.half().masked_fill((w > torch.arange(2)), -torch.inf); "
            "x = x.float().log_softmax(0); y = x.exp() * x",
            "-1e4",
        ),
        ("y = w.atanh()", "y = w.clamp(-1 + 1e-6, 1 - 1e-6).atanh()"),
        ("a = w.bfloat16(); y = a.atanh()", "y = a.clamp(-1 + 0.01, 1 - 0.01).atanh()"),
        ("a = w.half(); y = a.clamp(-1 + 1e-7, 1 - 1e-7).atanh()", "y = a.clamp(-1 + 0.001, 1 - 0.001).atanh()"),
        ("LIMIT = 0.99999999; y = w.clamp(-LIMIT, LIMIT).atanh()", ", 0.999999).atanh()"),
        ("y = torch.distributions.Beta(w + 1, w + 1).log_prob(w.detach())", "w.detach().clamp(1e-6, 1 - 1e-6)"),
        ("x = w.masked_fill(torch.tensor([True, False]), -torch.inf).log_softmax(0); y = x.exp() * x", "-1e9"),
    ],
)
def test_a_guard_suits_the_operands_type_and_uses_only_names_in_scope(edits_for, tmp_path, statements, written):
    source, y = run_with(edits_for(statements)[0], tmp_path)
    assert (written in source, bool(y.isfinite().all())) == (True, True), source


@pytest.mark.parametrize(
    "statements",
    [
        "a = w * 2; y = (1 - a).sqrt()",
        "a = w * 2; y = a.acos()",
        "p = w - 1; y = p / torch.sum(p)",
        "import numpy; returns = []; y = numpy.mean(returns)",
        "y = (w - torch.inf).softmax(0)",
        "pair = w, w - 1; y = torch.div(*pair)",
    ],
)
def test_there_is_no_edit_that_would_hide_a_wrong_value_or_has_no_place(edits_for, statements):
    assert edits_for(statements) == []


def test_a_line_that_was_edited_since_it_ran_gets_no_edit(edits_for):
    assert edits_for("p = w - 1; y = ln(p)", lambda text: text.replace("ln(p)", "ln(p) * 2")) == []


def test_nothing_that_is_installed_or_outside_the_working_folder_is_patched(tmp_path):
    folder = tmp_path / "project"
    for name in ("project/own.py", "project/.venv/site-packages/library.py", "outside.py"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("x = 1\n")
    (folder / "link.py").symlink_to(tmp_path / "outside.py")
    names = ("own.py", ".venv/site-packages/library.py", "../outside.py", "link.py")
    assert [name for name in names if Project(folder, []).read(name)] == ["own.py"]


@pytest.mark.parametrize("name", ["float16", "bfloat16", "float32", "float64"])
def test_every_constant_survives_its_type(name):
    zero = torch.zeros((), dtype=getattr(torch, name))
    small, near_one = zero + margin(name), zero + (1 - margin(name, beside=1))
    assert all(each.isfinite() for each in (small.log(), 1 / small, near_one.atanh(), zero + finite_mask(name)))
    assert (zero + finite_mask(name)).exp() == 0
