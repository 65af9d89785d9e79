"""Prints the extras that the named scenarios lack, for the Makefile. Run as `python -m nanbench.cli.needed_extras`."""

import sys
from collections.abc import Sequence

from nanbench.names import canonical
from nanbench.plugin import extras
from nanbench.plugin.registry import Registry


def needed_extras(names: Sequence[str]) -> list[str]:
    """Returns the extras that these scenarios lack. An unknown name is left for the next command to refuse."""
    registry, wanted = Registry(), set(map(canonical, names))
    found = (registry.find(name) for name in registry.names if wanted & {"all", canonical(name)})
    absent = (name for each in found if each.scenario for name in extras.missing(each.scenario.requires))
    return sorted(set(filter(None, map(extras.extra_with, absent))))


if __name__ == "__main__":
    print(",".join(needed_extras(sys.argv[1:])))
