"""Prints what the named scenarios lack, for the Makefile: `python -m nanbench.cli.needed extras|pins NAME...`."""

import sys
from collections.abc import Sequence

from nanbench.names import canonical
from nanbench.plugin import extras, pins
from nanbench.plugin.registry import Registry
from nanbench.plugin.scenario import Scenario


def needed_extras(names: Sequence[str]) -> list[str]:
    absent = (name for scenario in _scenarios(names) for name in extras.missing(scenario.requires))
    return sorted(set(filter(None, map(extras.extra_with, absent))))


def needed_pins(names: Sequence[str]) -> list[str]:
    return list(map(str, pins.not_installed(pin for scenario in _scenarios(names) for pin in scenario.pins)))


def _scenarios(names: Sequence[str]) -> list[Scenario]:
    """Returns the scenarios of these names. An unknown name is left for the next command to refuse."""
    registry, wanted = Registry(), set(map(canonical, names))
    found = (registry.find(name) for name in registry.names if wanted & {"all", canonical(name)})
    return [each.scenario for each in found if each.scenario]


if __name__ == "__main__":
    _, kind, *asked = sys.argv
    print(",".join(needed_extras(asked)) if kind == "extras" else " ".join(needed_pins(asked)))
