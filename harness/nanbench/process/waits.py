"""Reading from the environment how long nanbench is to wait for each thing."""

import math
import os
import re
from dataclasses import asdict

from nanbench.errors import InputError
from nanbench.evidence.plans import Waits
from nanbench.names import resolve

VARIABLE = "NANBENCH_WAITS"
_LONGEST = 86_400


def read_waits() -> Waits:
    """Returns the waits, with any that the variable sets, as in "search=60,leftovers=300"."""
    seconds = {}
    for assignment in filter(str.strip, re.split("[,;]", os.environ.get(VARIABLE, ""))):
        name, _, text = map(str.strip, assignment.partition("="))
        try:
            value = float(text.removesuffix("s"))
        except ValueError:
            value = math.nan
        if not 0 < value <= _LONGEST:
            raise InputError(
                f"{VARIABLE} has {assignment.strip()!r}, and needs NAME=SECONDS, above 0 and up to {_LONGEST}"
            )
        seconds[resolve(name, list(asdict(Waits())), f"wait in {VARIABLE}")] = value
    return Waits(**seconds)
