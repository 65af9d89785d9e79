"""Matching a value that arrived from untraced code to one that was seen to leave an environment, dataset or process."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from nanbench.evidence.origin import Origin, PathStep

HABITUAL = 3
"""A line that has exported this many values, with no harm for long after, is taken to do so as a habit."""


def possible_sources(arrival: Origin, exports: Iterable[Origin], before: float) -> list[Origin]:
    """Returns the exports that could have become this value, the oldest first. NaN never turns into an infinity."""
    fitting = (each for each in exports if each.clock <= before and (arrival.value == "nan" or each.value != "nan"))
    return sorted(fitting, key=lambda export: export.clock)


def continued(source: Origin, arrival: Origin, how: str) -> Origin:
    """Returns the source, with a path that goes on from where the value arrived."""
    where = arrival.file, arrival.line, arrival.code, arrival.phase
    step = PathStep(how, *where, arrival.update, arrival.value, inferred=True)
    return replace(source, path=[*source.path, step, *arrival.path])
