"""Line charts as inline SVG. They hold numbers only: labels and legends are HTML, where they are escaped."""

from __future__ import annotations

import functools
import io
import math
import os
import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, get_args
from unittest import mock

import numpy as np
from markupsafe import Markup

from nanbench.evidence.text import figure

Points = Sequence[tuple[float, float]]
Colour = Literal["ink", "soft", "rule", "blue", "red", "green", "purple", "amber", "sky"]
"""A variable of the style sheet, so that charts follow the reader's dark mode."""
Dashes = Literal["solid", "dashed", "dotted", "none"]
_STAND_INS = {colour: f"#0000{index:02x}" for index, colour in enumerate(get_args(Colour), 1)}
_STYLE = {
    "svg.fonttype": "none",
    "font.size": 8,
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans"],
    "axes.edgecolor": _STAND_INS["soft"],
    "axes.linewidth": 0.5,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "grid.color": _STAND_INS["rule"],
    "grid.linewidth": 0.5,
    "xtick.color": _STAND_INS["soft"],
    "ytick.color": _STAND_INS["soft"],
    "ytick.major.size": 0,
}


class Pen(NamedTuple):
    """How a line is drawn, and what the legend calls it."""

    label: str
    colour: Colour
    dashes: Dashes = "solid"
    marker: Literal["", "x", "o"] = ""
    """The marker: a cross at the series's failure, or a dot on every point."""
    width: float = 0.8


class Series(NamedTuple):
    points: Points
    pen: Pen
    failed_at: int | None = None


@dataclass(frozen=True)
class Chart:
    y_label: str
    svg: Markup
    legend: list[Pen]
    caption: str = ""


class Panel:
    """Draws any number of charts of a value by update on the same axes, so that they compare at a glance."""

    def __init__(
        self, y_label: str, everything: Sequence[Series], x_range: tuple[float, float], log: bool, height: float = 1.3
    ) -> None:
        self._y_label, self._log = f"{y_label}, log scale" if log else y_label, log
        values = [y for line in everything for _, y in line.points]
        self._is_negative = log and max(values, default=1.0) <= 0
        # A log axis has no 0, so zeros are drawn a decade under everything else.
        self._floor = math.log10(min((abs(y) for y in values if y), default=1.0)) - 1
        heights = [y for line in everything for _, y in self._scaled(line.points)]
        low, high = min(heights, default=0.0), max(heights, default=1.0)
        if log and high - low < 2:  # so that there are powers of ten to label
            low, high = math.floor(low), max(math.ceil(high), math.floor(low) + 1)
        margin = 0.08 * (high - low) or max(1.0, 0.1 * abs(high))
        limits = (high + margin, low - margin) if self._is_negative else (low - margin, high + margin)
        matplotlib = load_matplotlib()
        with matplotlib.rc_context(_STYLE):
            self._figure = matplotlib.figure.Figure(figsize=(3.2, height))
            self._axes = axes = self._figure.add_axes((0.14, 0.23 / height, 0.8, 1 - 0.3 / height))
            axes.set(xlim=(x_range[0], max(x_range[1], x_range[0] + 1)), ylim=limits)
            axes.xaxis.set_major_locator(matplotlib.ticker.MaxNLocator(4, integer=True, steps=[1, 2, 4, 5, 10]))
            axes.yaxis.set_major_locator(
                matplotlib.ticker.MaxNLocator(round(3.5 * height), integer=log, steps=[1, 2, 5, 10])
            )
            axes.xaxis.set_major_formatter(lambda x, _: f"{x:,.0f}")
            axes.yaxis.set_major_formatter(lambda y, _: figure(self._unscaled(float(y))))

    def draw(self, name: str, lines: Sequence[Series], caption: str = "") -> Chart:
        """Draws one chart. The ids inside it come from `name`, which no other chart of the page may have."""
        matplotlib, drawn, svg = load_matplotlib(), [], io.StringIO()
        lines = [line for line in lines if line.points]
        with matplotlib.rc_context(_STYLE | {"svg.hashsalt": ascii(name)}):
            for points, pen, failed_at in lines:
                style = {"color": _STAND_INS[pen.colour], "linewidth": pen.width, "clip_on": False}
                updates, heights = zip(*self._scaled(points), strict=True)
                dots = pen.marker.replace("x", "")
                drawn += self._axes.plot(updates, heights, linestyle=pen.dashes, marker=dots, markersize=1.8, **style)
                if failed_at is not None:
                    height = np.interp(failed_at, updates, heights)
                    drawn += self._axes.plot(failed_at, height, marker="x", markersize=5, **style)
            self._figure.savefig(svg, format="svg", transparent=True, metadata={"Date": None})
        for each in drawn:
            each.remove()
        legend = list(dict.fromkeys(line.pen for line in lines))
        return Chart(self._y_label, Markup(_compact(svg.getvalue())), legend, caption)

    def _scaled(self, points: Points) -> list[tuple[float, float]]:
        if self._log:
            sizes = [(x, -y if self._is_negative else y) for x, y in points]
            return [(x, math.log10(size) if size > 0 else self._floor) for x, size in sizes]
        return [(x, max(-1e300, min(y, 1e300))) for x, y in points]

    def _unscaled(self, height: float) -> float:
        return (-1 if self._is_negative else 1) * 10.0 ** min(height, 308) if self._log else round(height, 9)


def suits_a_log_axis(points: Points) -> bool:
    """Whether the values have one sign, and span more than three decades."""
    values = [value for _, value in points if value]
    has_one_sign = len({value > 0 for value in values}) == 1
    return has_one_sign and max(map(abs, values)) > 1000 * min(map(abs, values))


def _compact(svg: str) -> str:
    body = re.sub(r"<metadata>.*?</metadata>|<style.*?</style>", "", svg[svg.index("<svg") :], flags=re.S)
    body = re.sub(r' xmlns(:xlink)?="[^"]*"| (width|height)="[\d.]+pt"|(?<=<g) id="[^"]*"', "", body)
    body = re.sub(r' d="[^"]*"', lambda path: re.sub(r"(\.\d)\d+", r"\1", path[0]).replace("L ", ""), body)
    body = re.sub(r"font(-\w+)?: [^;\"]*;? ?", "", body)
    for colour, stand_in in _STAND_INS.items():
        body = body.replace(stand_in, f"var(--{colour})")
    return re.sub(r"> <", "><", " ".join(body.split()))


@functools.cache
def load_matplotlib() -> Any:
    # Importing it writes a font cache, and nanbench writes only to its output folder and a temporary one.
    # The charts use the font that it comes with, and listing the system's would take long.
    with (
        tempfile.TemporaryDirectory() as cache,
        mock.patch.dict(os.environ, MPLCONFIGDIR=cache, MPL_IGNORE_SYSTEM_FONTS="1"),
    ):
        import matplotlib.backends.backend_svg
        import matplotlib.figure
        import matplotlib.ticker
    return matplotlib
