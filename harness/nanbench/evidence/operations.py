"""What is known of each operation, by the name that it has in source code, in torch's operators and in numpy."""

from __future__ import annotations

import ast
from typing import Literal, NamedTuple

Fault = Literal[
    "exponential", "logarithm", "root", "division", "variance", "overflow", "low_precision", "mask", "domain", "data",
    "feedback", "moving_target", "coefficient", "growing_input", "simulator", "sentinel", "step_size",
    "unbounded_loss", "refused",
]  # fmt: skip
"""The kinds of fault. docs/root-causes.md describes each."""
Use = Literal[
    "exponent", "divisor", "logarithm", "edge", "saturates", "squared", "spread", "bounded", "compared", "detached",
    "loss", "network_input", "sent", "handed_over",
]  # fmt: skip
"""What a statement does with a value, directly or after other arithmetic.

exponent: takes exp() of it, or a softmax, softplus or sigmoid, which count as bounded.
divisor, logarithm: divides by it or takes its logarithm, so it must stay away from 0.
edge: does either with its distance from 1, as atanh does. saturates: the same with its tanh or sigmoid.
squared: squares it. spread: takes its standard deviation, variance or norm.
bounded: may bound it, or adds something to it, before any of the above.
compared: orders it against another value. detached: cuts it from the graph.
loss: calls backward() on it. network_input: gives it to a module that has weights.
sent: gives it to a file or another process. handed_over: returns it to code that is not followed.
"""
Uses = frozenset[Use]
ARITHMETIC_USES: Uses = frozenset({"exponent", "divisor", "logarithm", "edge", "saturates", "squared", "bounded"})


class Operation(NamedTuple):
    """What an operation does with its operands. A method's receiver is its first."""

    fault: Fault | None = None
    """The kind of fault that it is when this operation makes a non-finite value."""
    first: Uses = frozenset()
    others: Uses = frozenset()
    divisor: int | None = None
    """The position of the operand that it divides by."""
    keeps_the_size: bool = False
    """Whether the result is about as large as its operand, so that it cannot be a bound on it."""
    is_arithmetic: bool = False
    """Whether the operation can make a non-finite value, although that is no particular kind of fault."""
    gives_integers: bool = False
    """Whether the operation turns floats into integers with no complaint about NaN."""


def _uses(*uses: Use) -> Uses:
    return frozenset(uses)


_TABLE = {
    "exp expm1 exp2 cosh sinh": Operation("exponential", _uses("exponent")),
    "softmax log_softmax softplus sigmoid": Operation(None, _uses("exponent", "bounded")),
    "_softmax _log_softmax _safe_softmax logsumexp": Operation("mask"),
    "log log2 log10": Operation("logarithm", _uses("logarithm")),
    "log1p xlogy xlog1py logit kl_div binary_cross_entropy": Operation("logarithm"),
    "sqrt": Operation("root", keeps_the_size=True),
    "rsqrt": Operation("root", divisor=0),
    "cdist _cdist_forward": Operation("root"),
    "div divide true_divide": Operation("division", divisor=-1),
    "reciprocal": Operation("division", divisor=0),
    "floor_divide addcdiv remainder fmod": Operation("division"),
    "batch_norm": Operation(divisor=2),
    "native_batch_norm": Operation(divisor=4),
    "std var": Operation("variance", _uses("spread")),
    "mean": Operation("variance", keeps_the_size=True),
    "std_mean var_mean corrcoef average": Operation("variance"),
    "norm": Operation(None, _uses("spread"), is_arithmetic=True),
    "vector_norm normalize layer_norm": Operation(None, _uses("spread")),
    "atanh arctanh": Operation("domain", _uses("edge")),
    "acos asin acosh arccos arcsin arccosh atan2 tan lgamma digamma erfinv linalg_cholesky_ex": Operation("domain"),
    "square pow power": Operation(None, _uses("squared"), is_arithmetic=True),
    "mse mse_loss": Operation(None, _uses("squared"), _uses("squared")),
    "Normal": Operation(others=_uses("divisor", "squared")),
    "prod cumprod astype float32 float16": Operation(is_arithmetic=True),
    "abs as_tensor clone cpu expand expand_as flatten float reshape squeeze sum tensor to unsqueeze view": Operation(
        keeps_the_size=True
    ),
    "gt lt ge le": Operation(None, _uses("compared"), _uses("compared")),
    "argmax argmin": Operation(None, _uses("compared"), _uses("compared"), gives_integers=True),
    "long argsort topk digitize searchsorted bucketize": Operation(gives_integers=True),
    "detach item numpy tolist": Operation(None, _uses("detached")),
    "backward": Operation(None, _uses("loss")),
    "send put put_nowait dump dumps save savez savez_compressed savetxt tofile to_csv to_parquet to_pickle": Operation(
        None, _uses("sent"), _uses("sent")
    ),
}
OPERATIONS = {name: operation for names, operation in _TABLE.items() for name in names.split()}
_UNKNOWN = Operation()
_MODULES = frozenset(
    {"torch", "th", "T", "np", "numpy", "math", "F", "functional", "nn", "linalg", "random", "special", "scipy"}
)


def family_of(name: str) -> str:
    """Returns an operation's name without its library, and without torch's in-place and foreach marks."""
    return name.rpartition(".")[2].removeprefix("_foreach_").removesuffix("_")


def operation_named(name: str) -> Operation:
    return OPERATIONS.get(family_of(name), _UNKNOWN)


def called_name(call: ast.Call) -> str:
    return str(getattr(call.func, "attr", None) or getattr(call.func, "id", ""))


def receiver_in(call: ast.Call) -> ast.expr | None:
    """Returns the `x` of `x.log()`, and None for `torch.log(x)` or `log(x)`."""
    if not isinstance(call.func, ast.Attribute):
        return None
    owner = call.func.value
    return None if getattr(owner, "id", getattr(owner, "attr", "")) in _MODULES else owner
