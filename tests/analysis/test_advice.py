"""The kind of a fault in one operation, and the explanation and advice that it gets from a real run."""

import ast
import re
import runpy

import numpy as np
import pytest
import torch

import nanbench
from nanbench.analysis.causes.leads.constants import rounds_to
from nanbench.analysis.causes.operation_faults import fault_of
from nanbench.evidence.flow import Magnitude, Quantity
from nanbench.evidence.operations import family_of
from nanbench.evidence.origin import Excerpt, Operand, Origin

NORMAL = Excerpt("torch/distributions/normal.py", 1, "log_prob", 1, [])


@pytest.mark.parametrize(
    ("op", "fields", "fault"),
    [
        ("exp_", {"value": "inf"}, "exponential"),
        ("pow", {"value": "inf", "library": NORMAL}, "exponential"),
        ("numpy.log", {"value": "-inf"}, "logarithm"),
        ("sqrt", {"phase": "backward"}, "root"),
        ("pow", {"value": "inf", "inputs": [Operand("self", "float32", [], "0")]}, "root"),
        ("pow", {"value": "inf"}, "overflow"),
        ("_foreach_div_", {}, "division"),
        ("numpy.power", {"value": "inf", "detail": "divide by zero encountered in power"}, "division"),
        ("std", {}, "variance"),
        ("std", {"value": "inf"}, "overflow"),
        ("addcdiv_", {"dtype": "float16", "phase": "optimizer"}, "low_precision"),
        ("log", {"dtype": "float16"}, "logarithm"),
        ("mul", {"mask": NORMAL}, "mask"),
        ("atanh", {"value": "inf"}, "domain"),
        ("exp", {"cause": "entered"}, "data"),
        ("mm", {}, None),
    ],
)
def test_an_origin_has_its_kind_of_fault(op, fields, fault):
    assert fault_of(Origin(op, "train.py", 1, **{"phase": "forward"} | fields)) == fault


@pytest.fixture
def cause_of(tmp_path_factory):
    """Gives the root cause of training on the `y` that some statements compute. `w` is a weight of 1."""

    def run(statements):
        script = tmp_path_factory.mktemp("advice") / "train.py"
        script.write_text(START + statements.replace("; ", "\n") + END)
        with pytest.raises(nanbench.NonFiniteError) as raised, nanbench.watch(trace=True):
            runpy.run_path(str(script))
        return raised.value.root_cause

    return run


START = """import numpy as np, torch, torch as t
from torch import log as ln
w = torch.ones(2, requires_grad=True)
optimizer = torch.optim.SGD([w], lr=1e-3)
"""
END = "\n(torch.as_tensor(y) * w).sum().backward()\noptimizer.step()\n"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("statements", "explanation", "edit"),
    [
        ("squared = (w - 1) ** 2; y = squared.sqrt()", "`squared` was 0,", "epsilon inside the root"),
        ("a, b = np.ones(2), np.arange(2) * 3.0; y = np.sqrt(a - b)", "`a - b` was negative", "floor of 0"),
        ("a = w * 2; y = (1 - a).sqrt()", "`1 - a` was -1,", "would only hide it"),
        ("x, a, b = w - 1, w * 2, w * 2; y = x / (a - b)", "`a - b` was 0, and so", "`a - b` above 0"),
        ("n = w - 1; y = torch.div(w, n)", "`n` was 0.", "smallest value that makes sense"),
        ("n = w - 1; y = t.div(w - 1, other=n)", "`n` was 0", "`n` above 0"),
        ("n = torch.arange(2); y = 1.0 / n", "`n` was 0", "smallest value that makes sense"),
        ("y, n = w - 1, w - 1; y /= n", "`n` was 0, and so", "`n` above 0"),
        ("x = w * torch.tensor([0, 200]); y = x.softmax(-1).log()", "because softmax()", "`log_softmax`"),
        ("u = w * 10; y = torch.log(1 - u.tanh() ** 2)", "tanh() had rounded", "softplus(-2 * u)"),
        ("p = w * 1; y = torch.log1p(-p)", "`1 - p` was 0", "`1 - p` above 0"),
        ("p = w - 1; y = p.clamp(min=0).log()", "`p.clamp(min=0)` was 0", "raise the bound"),
        ("a = w * 2; y = torch.log(1 - a**2)", "`1 - a ** 2` was -3", "would only hide it"),
        ("a = w * 2; y = a.clamp(-1, 1).atanh()", "edge of atanh()", "Tighten"),
        ("gains = w[:1]; y = gains.std()", "`gains` had a single element", "`correction=0`"),
        ("a = np.ones(3); y = np.corrcoef(a, np.arange(3.0))[0]", "no spread", "constant"),
        ("returns = []; y = np.mean(returns)", "`returns` was empty", "Skip"),
        ("a = np.ones(1); y = a.std(ddof=1)", "`a` had a single element", "`ddof=0`"),
        ("p = w - 1; y = p / torch.sum(p)", "`p` was all 0", "equal shares"),
        ("p, q = w - 1, w - 1; y = p / q.sum()", "`q.sum()` was 0", "`q.sum()` above 0"),
        ("p = w - 1; y = t.log(p)", "`p` was 0", "`p` above 0"),
        ("p = w - 1; y = ln(p)", "`p` was 0", "`p` above 0"),
        ("q = w - 1; y = torch.special.xlogy(w, q)", "`q` was 0", "`q` above 0"),
        ("pair = w, w - 1; y = torch.div(*pair)", "A divisor in `torch.div(*pair)` was 0", "skip that case"),
        ("count = (w - 1).bfloat16(); y = 1 + 0.999 * w.bfloat16() / count", "`count` was 0", "as a floor"),
    ],
)
def test_advice_names_the_operand_and_suits_the_fault(cause_of, statements, explanation, edit):
    cause = cause_of(statements)
    assert (explanation in cause.explanation, edit in cause.edit) == (True, True), cause
    for code in re.findall("`(.*?)`", cause.edit):
        ast.parse(code)


@pytest.mark.parametrize(
    "ratio", ["y = (new.sum(-1) - old).exp()", "gap = new.sum(-1) - old; y = gap.exp()", "y = t.exp(new - old)"]
)
def test_a_ratio_of_probabilities_is_known_by_its_operations_however_it_is_spelled(cause_of, ratio):
    scores = "policy = t.distributions.Normal(w, 1); new = policy.log_prob(w); old = policy.log_prob(w + 15).sum()"
    cause = cause_of(f"{scores}; {ratio}")
    reasons = [cause.explanation, *(each.reason for each in cause.candidates)]
    assert any("their ratio" in each for each in reasons) and "softmax" not in cause.edit, cause


@pytest.mark.filterwarnings("ignore")
def test_infinity_over_infinity_is_not_called_a_division_by_zero(cause_of):
    cause = cause_of("top = np.exp(np.full(2, 800.0)); span = top * 2; y = top / span")
    assert "was 0" not in " ".join([cause.explanation, *(each.reason for each in cause.candidates)])
    assert cause.code.startswith("top = ")


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_a_guard_is_called_defeated_exactly_when_torch_rounds_it_away(cause_of, dtype):
    rng = np.random.default_rng(0)
    for digit, power in zip(rng.integers(1, 10, 8), rng.integers(2, 11, 8), strict=True):
        bound = f"1 - {digit}e-{power:02}"
        is_defeated = torch.tensor(eval(bound), dtype=getattr(torch, dtype)).item() == 1
        cause = cause_of(f"x = w.to(torch.{dtype}); y = (x.clamp(max={bound}) * (x - 1)).log()")
        assert (cause.fault == "low_precision") == is_defeated == ("guards nothing" in cause.explanation), bound


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize("guard", ["1 - {}", "1 + {}", "-1 + {}", "{}"])
def test_a_bound_rounds_to_what_torch_rounds_it_to(guard, dtype):
    rng, origin = np.random.default_rng(0), Origin("log", "train.py", 1, phase="forward", dtype=dtype)
    for digit, power in zip(rng.integers(1, 10, 60), rng.integers(2, 16, 60) ** rng.integers(1, 3, 60), strict=True):
        text = guard.format(f"{digit}e-{power}")
        if (value := eval(text)) in (-1, 1):  # Python has lost it already
            continue
        seen, rounded = Magnitude(value, value, "float64", 1), torch.tensor(value, dtype=getattr(torch, dtype)).item()
        bound = Quantity(None, text, "literal", frozenset(), kind="number", early=seen, late=seen)
        assert rounds_to(origin, bound) == (rounded if rounded in (-1, 0, 1) else None), text


def test_an_operations_family_has_no_library_and_no_marks():
    assert list(map(family_of, ["numpy.divide", "_foreach_div_", "_softmax"])) == ["divide", "div", "_softmax"]
