"""The kind of a local fault, and the explanation and edit that it gets."""

import ast
import re

import numpy as np
import pytest
import torch

from nanbench.analysis.causes.operations import fault_of
from nanbench.analysis.causes.root_cause import root_cause
from nanbench.evidence.operations import family_of
from nanbench.evidence.origin import Excerpt, Operand, Origin
from support import harm_at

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


def cause_of(code, op, expression="", **fields):
    user = Excerpt("train.py", 1, "train", 1, [code])
    origin = Origin(op, "train.py", 1, user=user, expression=expression, **{"phase": "forward"} | fields)
    return root_cause(harm_at(5), origin, [])


@pytest.mark.parametrize(
    ("op", "expression", "fields", "explanation", "edit"),
    [
        ("sqrt", "squared.sqrt()", {"phase": "backward"}, "`squared` was 0,", "`squared + 1e-8`"),
        ("numpy.sqrt", "np.sqrt(a - b)", {}, "`a - b` was negative", "`np.maximum(a - b, 0)`"),
        ("div", "x / (a - b)", {}, "`a - b` was 0, and so", "`(a - b).clamp_min(1e-8)`"),
        ("div", "torch.div(x, n)", {"value": "inf"}, "`n` was 0.", "`n.clamp_min(least)`"),
        ("div_", "x /= n", {"dtype": "float16"}, "`n` was 0", "`n.clamp_min(1e-4)`"),
        ("log", "x.softmax(-1).log()", {"value": "-inf"}, "because softmax()", "`log_softmax`"),
        ("log", "torch.log(1 - u.tanh() ** 2)", {"value": "-inf"}, "tanh() had rounded", "softplus(-2 * u)"),
        ("log1p", "torch.log1p(-p)", {"value": "-inf"}, "`1 - p` was 0", "`(1 - p).clamp_min(1e-8)`"),
        ("log", "p.clamp(min=0).log()", {"value": "-inf"}, "`p.clamp(min=0)` was 0", "raise the bound"),
        ("atanh", "a.clamp(-1, 1).atanh()", {"value": "inf"}, "edge of atanh()", "Tighten"),
        ("std", "advantages.std()", {}, "`advantages` had a single element", "`correction=0`"),
        ("div", "p / p.sum(1, keepdim=True)", {}, "`p` was all 0", "equal shares"),
        ("div", "p / torch.sum(p)", {}, "`p` was all 0", "equal shares"),
        ("div", "p / q.sum()", {}, "`q.sum()` was 0", "`q.sum().clamp_min(1e-8)`"),
        ("exp", "(logp - old_logp).exp()", {"value": "inf"}, "ratio overflowed", "`(logp - old_logp).clamp(max=20)`"),
        ("log", "T.log(p)", {"value": "-inf"}, "`p` was 0", "`p.clamp_min(1e-8)`"),
        ("xlogy", "torch.special.xlogy(p, q)", {"value": "-inf"}, "`q` was 0", "`q.clamp_min(1e-8)`"),
        ("div", "torch.div(x, other=n)", {}, "`n` was 0", "`n.clamp_min(1e-8)`"),
        ("div", "torch.div(*pair)", {}, "`torch.div(*pair)` divided by 0", "epsilon"),
    ],
)
def test_advice_names_the_operand_and_gives_the_edit(op, expression, fields, explanation, edit):
    cause = cause_of(expression, op, expression, **fields)
    assert explanation in cause.explanation
    assert edit in cause.edit
    for code in re.findall("`(.*?)`", cause.edit):
        ast.parse(code)


@pytest.mark.parametrize(
    ("code", "fields", "wanted"),
    [
        ("space = Box(0, np.inf, (1,))", {"cause": "constant"}, "finite bounds"),
        ("state = torch.load(path)", {}, "earlier checkpoint"),
        ("obs, reward, *_ = env.step(action)", {}, "inside the environment"),
        ("rows = np.load(path)", {}, "np.isfinite()"),
        ("buffer = torch.empty(8)", {"cause": "constant"}, "from zeros"),
        ("rows = fetch()  # env.step(), from torch.load()", {}, "np.isfinite()"),
    ],
)
def test_data_gets_the_advice_for_its_source(code, fields, wanted):
    cause = cause_of(code, "input", **{"cause": "entered"} | fields)
    assert wanted in cause.edit
    assert "dropna" not in cause.explanation + cause.edit


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize("guard", ["1 - {}", "1 + {}", "-1 + {}", "{}"])
def test_a_guard_is_called_defeated_exactly_when_torch_rounds_it_away(guard, dtype):
    rng = np.random.default_rng(0)
    for digit, power in zip(rng.integers(1, 10, 60), rng.integers(2, 16, 60) ** rng.integers(1, 3, 60), strict=True):
        text = guard.format(f"{digit}e-{power}")
        is_defeated = torch.tensor(eval(text), dtype=getattr(torch, dtype)).item() in (-1, 0, 1)
        cause = cause_of(f"y = x.clamp({text}).log()", "log", dtype=dtype, value="-inf")
        assert (cause.fault == "low_precision") == is_defeated == (f"`{text}` is" in cause.explanation), text


def test_an_operations_family_has_no_library_and_no_marks():
    assert list(map(family_of, ["numpy.divide", "_foreach_div_", "_softmax"])) == ["divide", "div", "_softmax"]


def test_a_ratio_of_probabilities_is_recognised_from_its_line_alone():
    cause = cause_of("ratio = (logp - old_logp).exp()", "exp", value="inf")
    assert "their ratio overflowed" in cause.explanation
    assert cause.edit.endswith("clamp their difference to at most 20.")
