"""What differs between the releases of Python, torch and numpy that the probe runs on. Never imports torch.

Python 3.10 records no columns, so an origin has no `expression` there. `agent/startup.py` leaves older ones alone.
"""

from __future__ import annotations

import re
import sys
from typing import Any

OLDEST_TORCH = (2, 3)
LOCALS_ARE_A_COPY = sys.version_info < (3, 13)
"""Whether `f_locals` is a copy, which Python writes back into the frame after each call of a trace function."""
WRITE_BACK_HARMS_COMPREHENSIONS = sys.implementation.name == "cpython" and sys.version_info[:2] == (3, 12)
"""Whether that write-back can overwrite the variable of a comprehension."""


def torch_release() -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", sys.modules["torch"].__version__)[:2]))


def foreach_norm_takes_a_dtype() -> bool:
    return torch_release() >= (2, 4)


def kernels_can_pass_a_call_on() -> bool:
    """Whether a kernel that is written in Python is told which kernels are left to run."""
    return torch_release() >= (2, 4)


def compiler_has_stances() -> bool:
    """Whether torch has `compiler.set_stance`, and runs compiled code as it is under any dispatch mode."""
    return torch_release() >= (2, 6)


def names_no_operation(function: str) -> bool:
    """Whether a warning of numpy's says "double_scalars" or the like, where numpy 1.24 says "scalar divide"."""
    return function.endswith("_scalars")


def global_bit_generator(numpy: Any) -> Any:
    """Returns the generator behind `np.random.rand`, as `np.random.get_bit_generator` does from numpy 1.24 on."""
    return numpy.random.rand.__self__._bit_generator
