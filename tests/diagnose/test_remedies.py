from typing import get_args

import pytest

from nanbench.diagnose import remedies
from nanbench.probe.data.origin import Excerpt, Operand, Origin, family_of
from nanbench.terms import Fault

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
    assert remedies.fault_of(Origin(op, "train.py", 1, **{"phase": "forward"} | fields)) == fault


def test_each_kind_of_fault_has_advice_of_its_own():
    faults = [*get_args(Fault), None]
    assert len({remedies.advice(fault) for fault in faults}) == len(faults)


def test_an_operations_family_has_no_library_and_no_marks():
    assert list(map(family_of, ["numpy.divide", "_foreach_div_", "_softmax"])) == ["divide", "div", "_softmax"]
