"""Filling in the fields that earlier releases did not write, as a stored file is loaded."""

import contextlib
import itertools
import shlex
from collections.abc import Iterable
from typing import Any

from nanbench.names import canonical

_FIRST_DETECTORS = (
    "env_io", "policy_output", "numpy_warning", "loss", "gradients", "weights", "optimizer_state", "hazard", "crash",
)  # fmt: skip


def migrate(stored: dict[str, Any]) -> None:
    """Bring the JSON of a results.json, a journal entry or a diagnosis.json up to date, in place.

    The JSON has not been validated yet, so a value of the wrong type is passed over and left for that to refuse.
    """
    trials = [stored.get("trial"), *_items(stored.get("trials"), dict)]
    origins = [stored.get("origin"), *_items(stored.get("suspects"), dict)]
    for trial in _items(trials, dict):
        origins.append(trial.get("origin"))
        match trial:
            case {"messages": {"numpy_warning": str(located)}}:
                trial.setdefault("numpy_warning", located.rpartition(" (")[0] or located)

    for origin in _items(origins, dict):
        match origin:
            case {"phase": "backward", "detail": str(detail)} if origin.get("derivative_op", "") == "":
                origin["derivative_op"] = detail.partition(" ")[0]

    commands = _commands_by_scenario(_items(stored.get("commands"), str))
    for scenario in _items(stored.get("scenarios"), dict):
        match scenario:
            case {"name": str(name), "config": dict(config), "detectors": dict(detectors)}:
                if "options" not in scenario:
                    scenario.setdefault("own_detectors", [each for each in detectors if each not in _FIRST_DETECTORS])
                if scenario.get("options") is None:
                    scenario["options"] = _options_in(commands.get(canonical(name)) or commands.get("all", []), config)


def _items(value: object, kind: type) -> list[Any]:
    """Returns a list's items of one type, and no items for a value that is not a list."""
    return [item for item in value if isinstance(item, kind)] if isinstance(value, list) else []


def _commands_by_scenario(commands: Iterable[str]) -> dict[str, list[str]]:
    """Returns the arguments of the last stored command that named each scenario, or `all`."""
    by_name: dict[str, list[str]] = {}
    for command in commands:
        with contextlib.suppress(ValueError):  # an open quote
            words = shlex.split(command)[2:]
            names = itertools.takewhile(lambda word: not word.startswith("--"), words)
            by_name |= dict.fromkeys(map(canonical, names), words)
    return by_name


def _options_in(arguments: list[str], settings: Iterable[str]) -> list[str]:
    """Returns the options among a command's arguments that found a scenario or changed one of its settings."""
    keys, options = set(map(canonical, settings)), []
    for option, value in itertools.pairwise(arguments):
        if option == "--scenario-path" or (option == "--set" and canonical(value.partition("=")[0]) in keys):
            options += [option, value]
    return options
