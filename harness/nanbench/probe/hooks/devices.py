"""What a device's state allows the probe to do. Never imports torch."""

from __future__ import annotations

import re
import sys
from collections.abc import Sequence
from typing import Any


class Unsupported(Exception):
    """The run cannot be watched. The message says why, as a sentence."""


def is_capturing() -> bool:
    """Whether a CUDA graph is being captured. Fetching a value then fails the capture, and other work joins it."""
    cuda = sys.modules["torch"].cuda
    return bool(cuda.is_initialized() and cuda.is_current_stream_capturing())


def is_device_assert(error: BaseException) -> bool:
    """Whether the error says that a GPU kernel failed an assertion. Every later use of the device raises it again."""
    return isinstance(error, RuntimeError) and "device-side assert triggered" in str(error)


def follows_a_device_assert(error: BaseException) -> bool:
    """Whether the error is a failed assertion, or what cuBLAS or cuDNN says when it is the first to meet one."""
    is_a_librarys = isinstance(error, RuntimeError) and re.search("CUBLAS_STATUS|CUDNN_STATUS", str(error))
    return is_device_assert(error) or bool(is_a_librarys and has_failed_an_assertion())


def has_failed_an_assertion(gpu: Any = None) -> bool:
    """Whether a kernel has failed an assertion on this GPU, or else on the current one."""
    try:
        sys.modules["torch"].cuda.synchronize(gpu)
    except Exception as lasting:
        return is_device_assert(lasting)
    return False


def alike(tensors: Sequence[Any]) -> list[list[int]]:
    """Returns the tensors' positions, grouped by device and type. A foreach operator does such a group in one go."""
    groups: dict[tuple[Any, Any], list[int]] = {}
    for position, tensor in enumerate(tensors):
        groups.setdefault((tensor.device, tensor.dtype), []).append(position)
    return list(groups.values())
