"""What kind of fault an origin is by its operation alone, and which of the user's expressions went into it."""

from __future__ import annotations

import ast
import contextlib

from nanbench.evidence.causes import Fault
from nanbench.evidence.operations import receiver_in
from nanbench.evidence.origin import DIVISIONS, Origin, family_of

_OPERATIONS: dict[Fault, str] = {
    "exponential": "exp expm1 exp2 cosh sinh",
    "logarithm": "log log2 log10 log1p xlogy xlog1py logit kl_div binary_cross_entropy",
    "root": "sqrt rsqrt cdist _cdist_forward",
    "division": " ".join(DIVISIONS),
    "variance": "std var std_mean var_mean mean corrcoef average",
    "mask": "_softmax _log_softmax _safe_softmax logsumexp",
    "domain": "acos asin atanh acosh arccos arcsin arctanh arccosh atan2 tan lgamma digamma erfinv linalg_cholesky_ex",
}


def fault_of(origin: Origin) -> Fault | None:
    op = family_of(origin.op)
    named = next((fault for fault, names in _OPERATIONS.items() if op in names.split()), None)
    in_file = origin.library.file if origin.library else ""
    if origin.cause in ("entered", "constant"):
        return "data"
    if origin.mask:
        return "mask"
    if origin.dtype == "float16" and (origin.phase == "optimizer" or named is None):
        return "low_precision"
    if in_file.endswith("distributions/normal.py") and op in ("pow", "div"):
        return "exponential"  # the scale is nearly always an exp()
    if named == "variance" and origin.value != "nan":
        return "overflow"
    if op == "addcdiv" and origin.value != "nan" and "0" not in (operand.value for operand in origin.inputs):
        return "overflow"
    if named:
        return named
    if origin.detail.startswith("divide by zero"):
        return "division"
    if op in ("pow", "power") and (origin.value == "nan" or origin.phase == "backward" or _has_zero_base(origin)):
        return "root"
    return "overflow" if origin.value != "nan" else None


def operand_of(origin: Origin) -> str:
    """Returns the user's text for the argument at fault, or "" if the operation is not the user's own."""
    with contextlib.suppress(SyntaxError, IndexError):
        node: ast.AST = ast.parse(origin.expression).body[0]
        node = node.value if isinstance(node, ast.Expr) else node
        is_division = family_of(origin.op) in DIVISIONS or origin.detail.startswith("divide by zero encountered in div")
        if isinstance(node, ast.AugAssign):
            return ast.unparse(node.value if is_division else node.target)
        if isinstance(node, ast.BinOp):
            return ast.unparse(node.right if is_division else node.left)
        if isinstance(node, ast.Call) and not origin.library:
            keywords = [each.value for each in node.keywords if each.arg in ("input", "other", "tensor1", "tensor2")]
            given = [*filter(None, [receiver_in(node)]), *node.args, *keywords]
            is_last = is_division or family_of(origin.op) in ("xlogy", "xlog1py")
            operand = given[-1] if is_last else given[0]
            return "" if isinstance(operand, ast.Starred) else ast.unparse(operand)
    return ""


def _has_zero_base(origin: Origin) -> bool:
    return bool(origin.inputs) and origin.inputs[0].value in ("0", "-0")
