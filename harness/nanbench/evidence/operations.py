"""What is known of each operation, by the name of the function, operator or method that was really called."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

Fault = Literal[
    "exponential", "logarithm", "root", "division", "variance", "overflow", "low_precision", "mask", "domain", "data",
    "feedback", "moving_target", "coefficient", "growing_input", "simulator", "sentinel", "step_size",
    "unbounded_loss", "refused",
]  # fmt: skip
"""The kinds of fault. docs/root-causes.md describes each."""
Mechanism = Literal[
    "unbounded_scale", "network_feedback", "learned_temperature", "compiled_simulator", "infinity_in_a_table",
    "saturated_tanh", "slope_at_zero", "single_element", "negative_scale", "float16_weights",
]  # fmt: skip
"""The particular ways in which a kind of fault comes about, where a scenario shows one."""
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
Effect = Literal[
    "adds", "scales", "bounds", "saturates", "packs", "draws", "scores", "spreads", "loads",
    "receives", "allocates", "cleans", "simulates",
]  # fmt: skip
"""What an operation does, where that bears on which line to change.

adds, scales: a sum or a difference; a product, a quotient or a power.
bounds: holds its first operand within the others. saturates: rounds to its own bound on a large operand.
packs: puts values side by side.
draws: samples from a distribution. scores: gives its log-probability. spreads: gives its entropy.
loads, receives: gives what a file or another process held. allocates: gives memory that has not been written.
cleans: drops or fills a table's missing values. simulates: advances a compiled simulator.
"""
ARITHMETIC_EFFECTS: frozenset[Effect] = frozenset({"adds", "scales"})
BOUND, MARGIN, CONDITION, OTHER_CALL = "<bound>", "<margin>", "<condition>", "<call>"
"""These stand among the names of operations for being a limit of a clamp, being added to or taken from 1, deciding
a branch, and a call that the table does not have."""
_OF_ANY_LIBRARY = ("draws", "scores", "spreads", "loads", "receives", "simulates")


class Operation(NamedTuple):
    """What an operation does with its operands. A method's receiver is its first."""

    fault: Fault | None = None
    """The kind of fault that it is when this operation makes a non-finite value."""
    first: Uses = frozenset()
    others: Uses = frozenset()
    divisor: int | None = None
    """The position of the operand that it divides by."""
    effect: Effect | None = None
    keeps_the_size: bool = False
    """Whether the result is about as large as its operand, so that it cannot be a bound on it."""
    is_arithmetic: bool = False
    """Whether the operation can make a non-finite value, although that is no particular kind of fault."""
    gives_integers: bool = False
    """Whether the operation turns floats into integers with no complaint about NaN."""
    domain: tuple[float, float] | None = None
    """The ends of what the operation can take. Its value or its slope may be infinite at them."""
    logarithm: str = ""
    """The function of torch's that gives the logarithm of this one's result, without rounding it first."""

    @property
    def is_of_any_library(self) -> bool:
        """Whether any function of this name counts, as any `send` does. A logger's `log` is no logarithm."""
        return bool(self.first & {"loss", "sent"}) or self.effect in _OF_ANY_LIBRARY


def _uses(*uses: Use) -> Uses:
    return frozenset(uses)


_POSITIVE, _UNIT = (0.0, math.inf), (-1.0, 1.0)
_TABLE = {
    "exp expm1 exp2 cosh sinh": Operation("exponential", _uses("exponent")),
    "softmax": Operation(None, _uses("exponent", "bounded"), effect="saturates", logarithm="log_softmax"),
    "sigmoid": Operation(None, _uses("exponent", "bounded"), effect="saturates", logarithm="logsigmoid"),
    "log_softmax softplus": Operation(None, _uses("exponent", "bounded")),
    "tanh": Operation(effect="saturates"),
    "_softmax _log_softmax _safe_softmax logsumexp": Operation("mask"),
    "log log2 log10": Operation("logarithm", _uses("logarithm"), domain=_POSITIVE),
    "log1p xlog1py": Operation("logarithm", domain=(-1.0, math.inf)),
    "xlogy": Operation("logarithm", domain=_POSITIVE),
    "logit": Operation("logarithm", domain=(0.0, 1.0)),
    "kl_div binary_cross_entropy": Operation("logarithm"),
    "sqrt": Operation("root", keeps_the_size=True, domain=_POSITIVE),
    "rsqrt": Operation("root", divisor=0, domain=_POSITIVE),
    "cdist _cdist_forward": Operation("root"),
    "div divide true_divide": Operation("division", divisor=-1, effect="scales"),
    "reciprocal": Operation("division", divisor=0),
    "floor_divide addcdiv remainder fmod": Operation("division"),
    "batch_norm": Operation(divisor=2),
    "native_batch_norm": Operation(divisor=4),
    "std var": Operation("variance", _uses("spread")),
    "mean": Operation("variance", keeps_the_size=True),
    "std_mean var_mean corrcoef average": Operation("variance"),
    "norm": Operation(None, _uses("spread"), is_arithmetic=True),
    "vector_norm normalize layer_norm": Operation(None, _uses("spread")),
    "atanh arctanh": Operation("domain", _uses("edge"), domain=_UNIT),
    "acos asin arccos arcsin erfinv": Operation("domain", domain=_UNIT),
    "acosh arccosh": Operation("domain", domain=(1.0, math.inf)),
    "atan2 tan lgamma digamma linalg_cholesky_ex": Operation("domain"),
    "square pow power": Operation(None, _uses("squared"), effect="scales", is_arithmetic=True),
    "mul multiply matmul": Operation(effect="scales"),
    "add sub subtract lerp": Operation(effect="adds"),
    "clamp clip clamp_min clamp_max max min maximum minimum": Operation(effect="bounds"),
    "mse mse_loss": Operation(None, _uses("squared"), _uses("squared")),
    "Normal": Operation(others=_uses("divisor", "squared")),
    "sample rsample": Operation(effect="draws"),
    "log_prob": Operation(effect="scores"),
    "entropy": Operation(effect="spreads"),
    "prod cumprod astype float32": Operation(is_arithmetic=True),
    "float16": Operation(is_arithmetic=True),
    "half bfloat16": Operation(),
    "abs clone cpu expand expand_as flatten float reshape squeeze sum to unsqueeze view": Operation(
        keeps_the_size=True
    ),
    "as_tensor tensor": Operation(effect="packs", keeps_the_size=True),
    "array asarray stack cat concat concatenate hstack column_stack": Operation(effect="packs"),
    "empty empty_like new_empty": Operation(effect="allocates"),
    "gt lt ge le": Operation(None, _uses("compared"), _uses("compared")),
    "argmax argmin": Operation(None, _uses("compared"), _uses("compared"), gives_integers=True),
    "long argsort topk digitize searchsorted bucketize": Operation(gives_integers=True),
    "detach item numpy tolist": Operation(None, _uses("detached")),
    "backward": Operation(None, _uses("loss")),
    "send put put_nowait dump dumps save savez savez_compressed savetxt tofile to_csv to_parquet to_pickle": Operation(
        None, _uses("sent"), _uses("sent")
    ),
    "load loads load_state_dict loadtxt genfromtxt fromfile read_csv read_json read_parquet read_pickle": Operation(
        effect="loads"
    ),
    "dropna fillna ffill bfill interpolate": Operation(effect="cleans"),
    "recv get get_nowait": Operation(effect="receives"),
    "mj_step mj_step1 mj_step2 stepSimulation": Operation(effect="simulates"),
}
OPERATIONS = {name: operation for names, operation in _TABLE.items() for name in names.split()}
_UNKNOWN = Operation()


def family_of(name: str) -> str:
    """Returns an operation's name without its library, and without torch's in-place and foreach marks."""
    return name.rpartition(".")[2].removeprefix("_foreach_").removesuffix("_")


def operation_named(name: str) -> Operation:
    return OPERATIONS.get(family_of(name), _UNKNOWN)


def position_among(names: Sequence[str], operation: str) -> int | None:
    """Returns where the operation first comes among these, under any of its names."""
    known = OPERATIONS.get(family := family_of(operation))
    return next(
        (at for at, name in enumerate(names) if name == family or (known and OPERATIONS.get(name) is known)), None
    )


def effects_of(names: Iterable[str]) -> set[Effect]:
    return {effect for name in names if (effect := operation_named(name).effect)}
