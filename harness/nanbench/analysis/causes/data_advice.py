"""The explanation and the edit for a non-finite value that came with the data, by where it came from."""

from __future__ import annotations

import re

from nanbench.analysis.causes.local_advice import Advice
from nanbench.evidence.flow import Line
from nanbench.evidence.origin import Origin

_BOUND = re.compile(r"\bBox\(|_space\.(high|low|sample)")
_CHECKPOINT = re.compile(r"load_state_dict|(torch|th|jit|[A-Z]\w+)\.load\(|from_checkpoint|load_checkpoint|restore\(")
_UNWRITTEN = re.compile(r"\b(new_)?empty(_like)?\(")
_FILE = re.compile(r"\b(load|loads|loadtxt|genfromtxt|fromfile|read_\w+)\(")
_PIPE = re.compile(r"\.(recv|get|get_nowait)\(")
OF_A_BOUND = Advice("A space's bound is infinite, and was used as a number.", "Give the space finite bounds.")


def of_a_simulator(origin: Origin, name: str) -> Advice:
    value = "NaN" if origin.value == "nan" else "an infinity"
    return Advice(
        f"`{name}` held {value} as soon as it was taken from the compiled simulator that this statement steps.",
        "Take smaller or implicit steps here. Ending the episode is not enough, unless that step's reward and "
        "observation are replaced too.",
    )


def of_none(name: str, conversion: Line) -> Advice:
    return Advice(
        "`{}` held None, which became NaN when {}:{} made floats of it.".format(name, *conversion.place),
        "Give a number here in place of None, or leave those entries out before they are converted.",
    )


def of_data(origin: Origin, code: str, name: str, is_table: bool, is_weights: bool) -> Advice:
    """`code` is the first line to hold the value, and `name` what held it there, if that is known."""
    value, subject = "NaN" if origin.value == "nan" else "an infinity", f"`{name}`" if name else "The data"
    held = f"{subject} first held {value} after this statement"
    if is_table:
        if origin.value == "nan":
            return Advice(
                f"{held}, and no later one removed it.", "Fill those rows with `fillna()`, or drop them, here."
            )
        return Advice(
            f"{held}, and no later one removed it. pandas counts inf as a value, so `dropna()` and `fillna()` keep it.",
            "Turn it into NaN here, with `.replace([np.inf, -np.inf], np.nan)`, and then drop or fill those rows.",
        )
    if _BOUND.search(code):
        return OF_A_BOUND
    if is_weights or _CHECKPOINT.search(code):
        return Advice(
            f"The weights already held {value} when they were loaded.",
            "Load an earlier checkpoint. `nanbench inspect` on their folder names the last good one.",
        )
    if _UNWRITTEN.search(code):
        return Advice(
            "Memory was read that had never been written.", "Start it from zeros, and read only written rows."
        )
    if origin.cause == "constant":
        return Advice(
            f"This statement writes {value}, which then went into training.",
            "Write a finite value of the data's own scale, or leave those entries out of the batch.",
        )
    if origin.phase == "env" or re.search(r"\.(step|reset)\(", code):
        return Advice(
            f"The environment returned {value}.",
            "Mend it inside the environment, or end the episode and leave that transition out.",
        )
    source = "file" if _FILE.search(code) else "other process" if _PIPE.search(code) else "code that supplies it"
    return Advice(
        f"{held}. It came from the {source}.", "Check it with `np.isfinite()` here, and leave the bad rows out."
    )
