"""What kind of fault an origin is, and what removes faults of that kind."""

from __future__ import annotations

from nanbench.probe.data.origin import DIVISIONS, Origin, family_of
from nanbench.terms import Fault

_OPERATIONS: dict[Fault, str] = {
    "exponential": "exp expm1 exp2 cosh sinh",
    "logarithm": "log log2 log10 log1p xlogy xlog1py logit kl_div binary_cross_entropy",
    "root": "sqrt rsqrt cdist _cdist_forward",
    "division": " ".join(DIVISIONS),
    "variance": "std var std_mean var_mean mean corrcoef average",
    "mask": "_softmax _log_softmax _safe_softmax logsumexp",
    "domain": "acos asin atanh acosh arccos arcsin arctanh arccosh atan2 tan lgamma digamma erfinv linalg_cholesky_ex",
}
_ADVICE: dict[Fault, str] = {
    "exponential": "Bound the exponent where it is made. Pass a log_std through tanh or clamp it to about [-20, 2], "
    "clamp a log-ratio before exp(), and write a softmax as log_softmax or logsumexp. In float32, exp() overflows "
    "at 88.7 and its square at 44.4.",
    "logarithm": "The log's argument reached 0 or went below it. Keep it positive where it is made, or floor it. "
    "For a probability, stay in log space: use log_softmax, logsigmoid, or "
    "2 * (log 2 - u - softplus(-2u)) for a tanh's correction. Clamp an action strictly inside its distribution's "
    "support before log_prob(). Masking the result with where() does not protect the gradient; mask the argument.",
    "root": "A root is NaN below 0 and has an infinite slope at 0. Put the epsilon inside, as sqrt(x + eps), or use "
    "torch.linalg.vector_norm or layer_norm. If the argument can be negative, clamp it at 0 first.",
    "division": "The divisor reached 0. Decide what the result should be then and write that case out, or floor the "
    "divisor with clamp_min(eps) or np.maximum. Masking the result with where() does not protect the gradient; "
    "replace the divisor.",
    "variance": "A mean of no samples, or an unbiased std of one, is NaN. Skip the normalisation when there are fewer "
    "than two, drop the last short minibatch, or pass correction=0.",
    "overflow": "Finite values grew past what their type holds, so the fault is whatever made them so large. Bound "
    "that quantity where it is made: replace a huge sentinel, scale the reward, or squash a value that is fed back "
    "into itself. A wider type or tighter gradient clipping only postpones it.",
    "low_precision": "float16 holds nothing above 65,504 or below 6e-8, so Adam's eps of 1e-8 is 0 there. Keep weights "
    "and optimizer state in float32 and use autocast with a GradScaler, or move to bfloat16.",
    "mask": "A deliberate infinity met 0, another infinity, or a row with nothing left unmasked. Mask with "
    "torch.finfo(dtype).min, zero the masked log-probabilities before multiplying, and always leave one legal entry.",
    "domain": "The argument reached the edge of this function's domain, where the value or its slope is not finite. "
    "Clamp it strictly inside, such as to [-1 + 1e-6, 1 - 1e-6] for acos and atanh.",
    "data": "The value came in with the data, or was never written. Check np.isfinite() where the data is made and "
    "drop or mend those rows: dropna() and fillna() keep inf. Start buffers from zeros, and read only written rows.",
}
_UNKNOWN = (
    "Its inputs, shown in the report, were outside what this operation can take. Keep them inside where they are made."
)


def fault_of(origin: Origin) -> Fault | None:
    op = family_of(origin.op)
    named = next((fault for fault, names in _OPERATIONS.items() if op in names.split()), None)
    in_file = origin.library.file if origin.library else ""
    if origin.cause in ("entered", "constant"):
        return "data"
    if origin.mask:
        return "mask"
    if origin.dtype == "float16" and (origin.phase == "optimizer" or named in (None, "division")):
        return "low_precision"
    if in_file.endswith("distributions/normal.py") and op in ("pow", "div"):
        return "exponential"  # the scale is nearly always an exp()
    if named == "variance" and origin.value != "nan":
        return "overflow"
    if named:
        return named
    if origin.detail.startswith("divide by zero"):
        return "division"
    if op in ("pow", "power") and (origin.value == "nan" or origin.phase == "backward" or _has_zero_base(origin)):
        return "root"
    return "overflow" if origin.value != "nan" else None


def advice(fault: Fault | None) -> str:
    return _ADVICE[fault] if fault else _UNKNOWN


def _has_zero_base(origin: Origin) -> bool:
    return bool(origin.inputs) and origin.inputs[0].value in ("0", "-0")
