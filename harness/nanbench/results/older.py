"""Filling in fields that version 0.1.0 did not write."""

import contextlib
import itertools
import shlex
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from nanbench.evidence.origin import Origin
from nanbench.names import canonical

_FIRST_DETECTORS = (
    "env_io", "policy_output", "numpy_warning", "loss", "gradients", "weights", "optimizer_state", "hazard", "crash",
)  # fmt: skip


def with_numpy_warning(trial: Any) -> Any:
    match trial:
        case {"messages": {"numpy_warning": str(located)}} if "numpy_warning" not in trial:
            return {**trial, "numpy_warning": located.rpartition(" (")[0] or located}
    return trial


def with_own_detectors(scenario: Any) -> Any:
    match scenario:
        case {"detectors": dict(detectors)} if not {"options", "own_detectors"} & scenario.keys():
            return {**scenario, "own_detectors": [name for name in detectors if name not in _FIRST_DETECTORS]}
    return scenario


def options_from(commands: Sequence[str], scenario: str, settings: Collection[str]) -> list[str]:
    """Returns the options that found a scenario and set its config, from the stored command that ran it."""
    by_name: dict[str, list[str]] = {}
    for command in commands:
        with contextlib.suppress(ValueError):  # an open quote
            words = shlex.split(command)[2:]
            names = itertools.takewhile(lambda word: not word.startswith("--"), words)
            by_name |= dict.fromkeys(map(canonical, names), words)
    keys, options = set(map(canonical, settings)), []
    for option, value in itertools.pairwise(by_name.get(canonical(scenario)) or by_name.get("all", [])):
        if option == "--scenario-path" or (option == "--set" and canonical(value.partition("=")[0]) in keys):
            options += [option, value]
    return options


def with_derivative_op(origin: Origin) -> Origin:
    if origin.phase == "backward" and not origin.derivative_op:
        return replace(origin, derivative_op=origin.detail.partition(" ")[0])
    return origin
