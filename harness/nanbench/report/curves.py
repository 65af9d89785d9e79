"""The hazard, gradient norm and score of each variant over time."""

from __future__ import annotations

import statistics
from dataclasses import dataclass

from nanbench.report.charts import Chart, Panel, Points
from nanbench.report.wording import number
from nanbench.results.records import TrialRecord
from nanbench.results.verdicts import Arm, Study

MOST_SEEDS = 10


@dataclass(frozen=True)
class _Metric:
    curve: str
    title: str
    log: bool
    level: float | None


def curve_rows(study: Study) -> list[tuple[Arm, list[Chart]]]:
    """Returns the charts of the baseline, the recommended fix, then the other fixes and workarounds."""
    judged = [arm for arm in study.arms.values() if arm.verdict and arm.trials]
    judged.sort(key=lambda arm: (arm is not study.recommended, arm.variant.remedy is None))
    rows: list[tuple[Arm, list[Chart]]] = [(arm, []) for arm in [study.baseline, *judged]]
    for metric in _metrics(study):
        everything = [_points(trial, metric) for arm, _ in rows for trial in arm.trials[:MOST_SEEDS]]
        if any(everything):
            panel = Panel(everything, (0, study.scenario.budget), metric.log, metric.level)
            for arm, charts in rows:
                lines = [(_points(trial, metric), trial.status == "failed") for trial in arm.trials[:MOST_SEEDS]]
                charts.append(Chart(metric.title, panel.draw(lines), _figure(arm, metric)))
    return [(arm, charts) for arm, charts in rows if charts]


def _metrics(study: Study) -> list[_Metric]:
    scenario, hazard = study.scenario, study.scenario.hazard
    return [
        *([_Metric("hazard", hazard.name, hazard.log_scale, hazard.limit)] if hazard else []),
        _Metric("gradient_norm", "gradient norm", True, None),
        _Metric("score", scenario.score_name, False, scenario.learned_score),
    ]


def _points(trial: TrialRecord, metric: _Metric) -> Points:
    points = trial.curves.get(metric.curve, [])
    return [point for point in points if trial.failed_at is None or point[0] <= trial.failed_at]


def _figure(arm: Arm, metric: _Metric) -> str:
    curves = [[value for _, value in points] for trial in arm.trials if (points := _points(trial, metric))]
    if not curves:
        return "no finite value"
    if metric.curve == "score":
        return f"median {number(statistics.median(curve[-1] for curve in curves))} at the end"
    return f"median peak {number(statistics.median(map(max, curves)))}"
