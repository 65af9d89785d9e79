"""Reading the user's source, and looking at its values without running any of it."""

import ast
import logging
import sys
import textwrap

import numpy as np
import pytest
import torch

from nanbench.probe.introspect.callees import resolve
from nanbench.probe.introspect.frames import Site
from nanbench.probe.introspect.loops import runs_to_its_end
from nanbench.probe.introspect.variables import MISSING, evaluate, peek
from nanbench.probe.source.index import statement_in


@pytest.fixture
def written(tmp_path):
    """Writes source, and returns its file and the line that ends in `# here`."""

    def write(source):
        lines = textwrap.dedent(source).splitlines()
        (tmp_path / "script.py").write_text("\n".join(lines))
        return str(tmp_path / "script.py"), next(n for n, line in enumerate(lines, 1) if line.endswith("# here"))

    return write


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (
            "y = a.b[i] / c.sqrt()  # here",
            {"reads": ["a.b[i]", "c"], "writes": ["y"], "divisors": ["c", "c.sqrt()"]},
        ),
        ("total /= count  # here", {"reads": ["count", "total"], "divisors": ["count"], "arithmetic": "divide"}),
        ("t.div(a, other=b) * var**-0.5 * c.rsqrt() / len(d)  # here", {"divisors": ["b", "var", "c", "len(d)"]}),
        ("y = a.div(b).sub(c.mul_(d))  # here", {"operations": {"divide", "multiply", "subtract"}}),
        ("y = x.to(checkpoint_device, dtype=self.point_dtype)  # here", {"is_cast": False}),
        ("y = x.astype('uint8')  # here", {"is_cast": True}),
        ("np.exp(x, out=y)  # here", {"writes": ["y"], "arithmetic": "exp"}),
        ("memory.append(\n    item,  # here\n)", {"line": 1, "receivers": ["memory"], "reads": ["memory", "item"]}),
        ("for row in rows:  # here\n    x = 1 / row", {"reads": ["rows"], "writes": ["row"], "arithmetic": None}),
        ("x = float('-inf')  # here", {"has_constant": True, "reads": []}),
        (
            "a /= n; b = f(a,\n  c); go(d)  # here",
            {"line": 1, "reads": ["n", "f", "a", "c", "go", "d", "a"], "writes": ["a", "b"]},
        ),
        ("if bad: x = y / z; return x  # here", {"conditions": ["bad"], "divisors": ["z"], "is_a_return": True}),
        ("x = info.inference  # here", {"has_constant": False}),
        ("if bad(x):\n    raise Stop  # here", {"conditions": ["bad(x)"], "stops": True}),
        ("if a:\n    if b:\n        sys.exit()  # here", {"conditions": ["b"], "stops": True}),
        ("assert x > 0  # here", {"conditions": ["not x > 0"], "stops": True}),
        ("if not ok:\n    pass\nelse:\n    go()  # here", {"conditions": ["ok"]}),
    ],
)
def test_a_statement_is_summarised(written, source, expected):
    statement = statement_in(*written(source))
    fields = {key: getattr(statement, key) for key in expected}
    shown = {
        key: list(map(ast.unparse, value)) if isinstance(value, tuple | list) else value
        for key, value in fields.items()
    }
    assert shown == expected


@pytest.mark.parametrize(
    ("call", "operation", "operand"),
    [
        ("anything.log(p)", "log", "p"),
        ("ln(p)", "log", "p"),
        ("p.log()", "log", "p"),
        ("np.linalg.norm(p)", "norm", "p"),
        ("squash(p)", "softmax", "p"),
        ("logger.log(p)", "<call>", "logger"),
        ("exp(p)", "<call>", "p"),
    ],
)
def test_an_operation_is_known_by_what_is_really_called(written, call, operation, operand):
    statement = statement_in(*written(f"{call}  # here"))
    variables = {"anything": torch, "ln": np.log, "np": np, "p": torch.ones(1), "squash": torch.nn.Softmax(0)}
    variables |= {"logger": logging.getLogger(), "exp": lambda p: p, "sys": sys}
    resolve(statement, eval("sys._getframe()", variables))
    assert statement.operations == {operation}
    assert ast.unparse(statement.operand_of(statement.node.value, operation)) == operand


def test_a_file_that_does_not_parse_has_no_statements(written):
    assert statement_in(*written("def (  # here")) is None


class Touchy:
    def __init__(self):
        self.rows = {"a": [1.5, 2.5]}

    @property
    def computed(self):
        raise AssertionError("user code was run")

    def __getitem__(self, key):
        raise AssertionError("user code was run")


def test_values_are_read_without_running_user_code():
    touchy, index, array = Touchy(), 3, np.arange(4.0)
    frame = sys._getframe()

    def node(text):
        return ast.parse(text, mode="eval").body

    assert evaluate(node("touchy.rows['a'][index - 2]"), frame) == touchy.rows["a"][index - 2]
    assert evaluate(node("array[-1]"), frame).base is array
    for text in ("touchy.computed", "touchy[0]", "touchy.computed.deeper[1]"):
        assert (evaluate(node(text), frame), peek(node(text), frame)) == (MISSING, touchy)
    assert evaluate(node("array[[0, 1]]"), frame) is MISSING


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("for b in data:\n    go()  # here\n    if bad: continue", True),
        ("for e in epochs:\n    for s in steps:\n        if done: break\n    go()  # here", True),
        ("def f():\n    for b in data:\n        go()  # here\n    return 1", True),
        ("for b in data:\n    go()  # here\n    if bad: break", False),
        ("for e in epochs:\n    for b in data:\n        go()  # here\n    if bad: break", False),
        ("def f():\n    for b in data:\n        go()  # here\n        for p in ps:\n            if bad: return", False),
        ("for b in data:\n    go()  # here\n    if bad: sys.exit()", False),
        ("try:\n    for b in data:\n        go()  # here\nexcept Diverged: pass", False),
        ("while step < 9:\n    step += 1\n    go()  # here\n    if bad: continue", True),
        ("while bad < 9:\n    go()  # here\n    if nan: bad += 1", False),
        ("while going:\n    go()  # here", False),
        ("for x in xs:\n    def f():\n        go()  # here", False),
    ],
)
def test_whether_a_loop_must_have_run_to_its_end(written, source, expected):
    assert runs_to_its_end([Site(*written(source), "f")]) is expected
