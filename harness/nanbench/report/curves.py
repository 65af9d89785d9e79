"""The charts of a study: each variant's hazard, gradient norm, score and survival, and a value that drifted."""

from __future__ import annotations

import itertools
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from nanbench.evidence.causes import History
from nanbench.evidence.flow import FORMATS
from nanbench.evidence.origin import Origin
from nanbench.report.cautions import lost_updates
from nanbench.report.charts import Chart, Colour, Dashes, Panel, Pen, Series, suits_a_log_axis
from nanbench.report.wording import number
from nanbench.results.records import Device
from nanbench.results.verdicts import Arm, Study

MOST_SEEDS = 10
_FAILED, _SURVIVED = Pen("failed, at the cross", "red", marker="x"), Pen("survived", "blue")
_FINAL = Pen("final score", "ink", "none", "o")
_COLOURS: tuple[Colour, ...] = ("red", "blue", "purple", "amber", "sky")
_DASHES: tuple[Dashes, ...] = ("dashed", "dotted", "solid")


@dataclass(frozen=True)
class _Metric:
    curve: str
    title: str
    log: bool


def by_device(studies: Iterable[Study]) -> dict[Device, list[tuple[Arm, list[Chart]]]]:
    """Returns the rows of charts of each device that has any."""
    return {study.device: rows for study in studies if (rows := _rows(study))}


def leaves_out_seeds(studies: Iterable[Study]) -> bool:
    return any(len(arm.trials) > MOST_SEEDS for study in studies for arm in study.arms.values())


def _rows(study: Study) -> list[tuple[Arm, list[Chart]]]:
    """Returns the charts of the baseline, the recommended fix, then the other fixes and workarounds.

    A chart with no line to draw is left out, and so is a variant with no chart.
    """
    judged, recommended = [arm for arm in study.arms.values() if arm.verdict], study.recommended
    judged.sort(key=lambda arm: (arm is not recommended, arm.variant.remedy is None))
    rows: dict[Arm, list[Chart]] = {arm: [] for arm in [study.baseline, *judged]}
    for metric in _metrics(study):
        by_arm = {arm: [*lines, *_guides(arm, metric)] for arm in rows if (lines := _lines(arm, metric))}
        if by_arm:
            everything = [line for lines in by_arm.values() for line in lines]
            end = max(study.scenario.budget, *(max(line.points[-1][0], line.failed_at or 0) for line in everything))
            panel = Panel(metric.title, everything, (0, end), metric.log)
            for arm, lines in by_arm.items():
                name = f"{study.scenario.name} {study.device} {arm.variant.name} {metric.curve}"
                rows[arm].append(panel.draw(name, lines, _caption(arm, metric)))
    return [(arm, charts) for arm, charts in rows.items() if charts]


def history_chart(name: str, history: History | None, events: Iterable[tuple[str, int]] = ()) -> Chart | None:
    """Returns the chart of a value that drifted, with an upright line for each labelled event."""
    if history is None or len({update for update, _ in history.points}) < 2:
        return None
    points, title = history.points, history.name
    sizes = [(update, abs(value)) for update, value in points]
    if suits_a_log_axis(sizes) and sizes != list(points):  # so that growth of either sign goes up
        points, title = sizes, f"absolute value of {title}"
    values = [value for _, value in points]
    low, high = min(values), max(values)
    lines = [Series(points, Pen("its most extreme finite element, in each sample", "red", marker="o"))]
    for (label, update), dashes in zip(events, _DASHES, strict=False):
        lines.append(Series([(update, low), (update, high)], Pen(f"{label}, at update {update:,}", "soft", dashes)))
    end = max(update for line in lines for update, _ in line.points)
    return Panel(title, lines, (0, end), suits_a_log_axis(points), height=1.6).draw(name, lines)


def with_the_birth(label: str, update: int, origin: Origin | None) -> list[tuple[str, int]]:
    """Returns a failure or a harm as an event for a chart, and the birth of its value if that came sooner."""
    is_sooner = origin and 0 < origin.update < update
    return [(label, update), *([("the bad value's birth", origin.update)] if origin and is_sooner else [])]


def _metrics(study: Study) -> list[_Metric]:
    metrics = [
        _Metric("gradient_norm", "raw gradient norm", True),
        _Metric("score", f"{study.scenario.score_name} in training", False),
    ]
    if hazard := study.scenario.hazard:
        metrics.insert(0, _Metric("hazard", hazard.name, hazard.log_scale))
    return metrics


def _lines(arm: Arm, metric: _Metric) -> list[Series]:
    """Returns each trial's whole curve. A point can stand for updates on both sides of the failure, so none is cut."""
    lines = [
        Series(points, _FAILED if trial.status == "failed" else _SURVIVED, trial.failed_at)
        for trial in arm.trials[:MOST_SEEDS]
        if (points := trial.curves.get(metric.curve))
    ]
    return lines if any(len(line.points) > 1 for line in lines) else []


def _guides(arm: Arm, metric: _Metric) -> list[Series]:
    """Returns the levels that a metric is judged against, and the final scores."""
    scenario, hazard = arm.study.scenario, arm.study.scenario.hazard

    def level(label: str, value: float, dashes: Dashes) -> Series:
        return Series([(0, value), (scenario.budget, value)], Pen(f"{label} ({number(value)})", "soft", dashes))

    guides = []
    if metric.curve == "hazard" and hazard:
        if arm.variant.hazard_is_harmless:
            return [level("the baseline's limit, harmless here", hazard.limit, "dashed")]
        guides.append(level("limit", hazard.limit, "dashed"))
        if hazard.alarm != hazard.limit:
            guides.append(level("alarm", hazard.alarm, "dotted"))
    if metric.curve == "score":
        finals = [t.score for t in arm.trials[:MOST_SEEDS] if t.status != "failed" and t.score is not None]
        guides += [Series([(scenario.budget, score)], _FINAL) for score in finals]
        if (needed := arm.needed_score) is not None:
            guides.append(level("a cure needs" if scenario.learned_score is None else "learned", needed, "dashed"))
        if scenario.random_score is not None:
            guides.append(level("random policy", scenario.random_score, "dotted"))
    return guides


def _caption(arm: Arm, metric: _Metric) -> str:
    if metric.curve == "hazard" and (peaks := [t.hazard_peak for t in arm.trials if t.hazard_peak is not None]):
        # A record has the largest float32 for any peak beyond that, infinity included.
        is_beyond = statistics.median_high(peaks) >= FORMATS["float32"].largest
        return f"The median peak is {'over ' if is_beyond else ''}{number(statistics.median(peaks))}."
    if metric.curve != "score":
        peaks = [max(value for _, value in points) for t in arm.trials if (points := t.curves.get(metric.curve))]
        return f"The median of the finite peaks is {number(statistics.median(peaks))}. {lost_updates(arm)}".strip()
    if arm.median_score is None:
        return "No run has a final score."
    return f"The median final score, which the verdict uses, is {number(arm.median_score)}."


class Survival(NamedTuple):
    chart: Chart
    groups: list[tuple[Pen, list[Arm]]]
    """Each line's pen and variants. Variants with the same curve share a line, since each would hide the last."""


def survival(study: Study) -> Survival | None:
    """Returns the curves of the baseline and of the fixes and workarounds, or None if none has a usable trial."""
    by_curve: dict[tuple[tuple[int, float], ...], list[Arm]] = defaultdict(list)
    for arm in study.arms.values():
        if arm.trials and ((arm.verdict and not arm.ends_too_soon) or arm is study.baseline):
            by_curve[tuple(survival_steps(arm))].append(arm)
    if not by_curve:
        return None
    styles, lines = zip(itertools.cycle(_COLOURS), itertools.cycle(_DASHES)), []
    for points, arms in by_curve.items():
        label = ", ".join(arm.variant.name for arm in arms)
        if study.baseline in arms or not arms[0].failed:
            lines.append(Series(points, Pen(label, "ink" if study.baseline in arms else "green", width=1.6)))
        else:
            lines.append(Series(points, Pen(label, *next(styles), width=1.2)))
    budget = study.scenario.budget
    whole_range = Series([(0, 0), (budget, 100)], lines[0].pen)
    panel = Panel("seeds that have not failed, in %", [whole_range], (0, budget), log=False, height=1.9)
    chart = panel.draw(f"{study.scenario.name} {study.device} survival", lines)
    return Survival(chart, list(zip(chart.legend, by_curve.values(), strict=True)))


def survival_steps(arm: Arm) -> list[tuple[int, float]]:
    """Returns the corners of the Kaplan-Meier curve, in percent. Survivors are all censored at the budget."""
    budget, left = arm.study.scenario.budget, len(arm.trials)
    points = [(0, 100.0)]
    for update, count in sorted(Counter(min(trial.failed_at or 0, budget) for trial in arm.failed).items()):
        left -= count
        points += [(update, points[-1][1]), (update, 100 * left / len(arm.trials))]
    return [*points, (budget, points[-1][1])]
