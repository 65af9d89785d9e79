"""Reading what one of torch's distributions has rejected, from the frames that raised the error."""

from __future__ import annotations

from collections.abc import Sequence
from types import FrameType

from nanbench.evidence.flow import Refusal
from nanbench.probe.introspect.values import is_tensor
from nanbench.probe.introspect.variables import variables_of
from nanbench.probe.source.statements import file_of


def refusal_in(stack: Sequence[FrameType]) -> Refusal | None:
    """Returns the parameter that failed its check, if these frames begin in the constructor of one of torch's own."""
    if len(stack) < 2 or not all("torch/distributions/" in file_of(frame).replace("\\", "/") for frame in stack[:2]):
        return None
    checking, given = variables_of(stack[0]), variables_of(stack[1])
    name, value = checking.get("param"), checking.get("value")
    if not isinstance(name, str) or value is None or not is_tensor(value):
        return None
    miss = None
    if "Simplex" in type(checking.get("constraint")).__name__ and bool((value >= 0).all()):
        miss = float((value.detach().sum(-1) - 1).abs().max())
    is_left_over = name in given and given[name] is None
    return Refusal(
        name, str(value.dtype).removeprefix("torch."), value.shape[-1] if value.dim() else 1, miss, is_left_over
    )
