"""The share of each variant's seeds that has not failed yet, by update."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from typing import NamedTuple

from nanbench.report.charts import Chart, Colour, Dashes, Line, Panel, Pen
from nanbench.results.verdicts import Arm, Study

_COLOURS: tuple[Colour, ...] = ("red", "blue", "purple", "amber", "sky")
_DASHES: tuple[Dashes, ...] = ("dashed", "dotted", "solid")


class Survival(NamedTuple):
    chart: Chart
    groups: list[tuple[Pen, list[Arm]]]
    """Variants with the very same curve share one line, since each would hide the last."""


def survival(study: Study) -> Survival | None:
    """Returns the curves of the baseline and of the fixes and workarounds, or None if none has a usable trial."""
    by_curve: dict[tuple[tuple[int, float], ...], list[Arm]] = defaultdict(list)
    for arm in study.arms.values():
        if arm.trials and ((arm.verdict and not arm.ends_too_soon) or arm is study.baseline):
            by_curve[tuple(steps(arm))].append(arm)
    if not by_curve:
        return None
    styles, lines = zip(itertools.cycle(_COLOURS), itertools.cycle(_DASHES)), []
    for points, arms in by_curve.items():
        label = ", ".join(arm.variant.name for arm in arms)
        if study.baseline in arms or not arms[0].failed:
            lines.append(Line(points, Pen(label, "ink" if study.baseline in arms else "green", width=1.6)))
        else:
            lines.append(Line(points, Pen(label, *next(styles), width=1.2)))
    budget = study.scenario.budget
    whole_range = Line([(0, 0), (budget, 100)], lines[0].pen)
    panel = Panel("seeds that have not failed, in %", [whole_range], (0, budget), log=False, height=1.9)
    chart = panel.draw(f"{study.scenario.name} {study.device} survival", lines)
    return Survival(chart, list(zip(chart.legend, by_curve.values(), strict=True)))


def steps(arm: Arm) -> list[tuple[int, float]]:
    """Returns the corners of the Kaplan-Meier curve, in percent. Survivors are all censored at the budget."""
    budget, left = arm.study.scenario.budget, len(arm.trials)
    points = [(0, 100.0)]
    for update, count in sorted(Counter(min(trial.failed_at or 0, budget) for trial in arm.failed).items()):
        left -= count
        points += [(update, points[-1][1]), (update, 100 * left / len(arm.trials))]
    return [*points, (budget, points[-1][1])]
