"""Line charts as inline SVG. They hold numbers only: labels are HTML, where they are escaped."""

from __future__ import annotations

import functools
import io
import math
import os
import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from unittest import mock

from markupsafe import Markup

from nanbench.report.wording import number

Points = Sequence[tuple[float, float]]
# From the Okabe-Ito palette.
BLUE, VERMILLION, GREY = "#0072b2", "#d55e00", "#6b7280"
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "nanbench",
    "font.size": 8,
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans"],
    "axes.edgecolor": "#c5cad3",
    "xtick.color": GREY,
    "ytick.color": GREY,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


@dataclass(frozen=True)
class Chart:
    title: str
    svg: Markup
    figure: str


class Panel:
    """Draws any number of charts on the same axes, so that they compare at a glance."""

    def __init__(
        self, everything: Sequence[Points], x_range: tuple[float, float], log: bool, level: float | None
    ) -> None:
        self._log = log
        positive = [y for points in everything for _, y in points if y > 0]
        # A log axis has no 0, so zeros are drawn a decade under everything else.
        self._floor = math.log10(min(positive, default=1.0)) - 1
        heights = [y for points in everything for _, y in self._scaled(points)]
        levels = [y for _, y in self._scaled([(0, level)])] if level is not None else []
        low, high = min([*heights, *levels], default=0.0), max([*heights, *levels], default=1.0)
        if log and high - low < 2:  # so that there are powers of ten to label
            low, high = math.floor(low), max(math.ceil(high), math.floor(low) + 1)
        margin = 0.08 * (high - low) or max(1.0, 0.1 * abs(high))
        matplotlib = load_matplotlib()
        with matplotlib.rc_context(_STYLE):
            self._figure = matplotlib.figure.Figure(figsize=(3.6, 1.25))
            self._axes = axes = self._figure.add_axes((0.14, 0.17, 0.82, 0.8))
            axes.set(xlim=(x_range[0], max(x_range[1], x_range[0] + 1)), ylim=(low - margin, high + margin))
            axes.xaxis.set_major_locator(matplotlib.ticker.MaxNLocator(4, integer=True))
            axes.yaxis.set_major_locator(matplotlib.ticker.MaxNLocator(4, integer=log))
            axes.xaxis.set_major_formatter(lambda x, _: f"{x:,.0f}")
            axes.yaxis.set_major_formatter(lambda y, _: number(10.0 ** min(y, 300) if log else round(float(y), 9)))
            for y in levels:
                axes.axhline(y, color=GREY, linewidth=0.8, linestyle=(0, (4, 3)))

    def draw(self, lines: Sequence[tuple[Points, bool]]) -> Markup:
        """Draw one chart.

        Each line comes with whether its run failed, which shows in its colour and a cross at its end.
        """
        matplotlib, drawn, svg = load_matplotlib(), [], io.StringIO()
        with matplotlib.rc_context(_STYLE):
            for points, failed in lines:
                if scaled := self._scaled(points):
                    style = {"color": VERMILLION, "marker": "x", "markersize": 5} if failed else {"color": BLUE}
                    drawn += self._axes.plot(*zip(*scaled, strict=True), linewidth=0.8, markevery=[-1], **style)
            self._figure.savefig(svg, format="svg", transparent=True, metadata={"Date": None})
        for line in drawn:
            line.remove()
        return Markup(_compact(svg.getvalue()))

    def _scaled(self, points: Points) -> list[tuple[float, float]]:
        if self._log:
            return [(x, math.log10(y) if y > 0 else self._floor) for x, y in points]
        return [(x, max(-1e300, min(y, 1e300))) for x, y in points]


def _compact(svg: str) -> str:
    body = re.sub(r"<metadata>.*?</metadata>|<style.*?</style>", "", svg[svg.index("<svg") :], flags=re.S)
    body = re.sub(r' xmlns(:xlink)?="[^"]*"| (width|height)="[\d.]+pt"|(?<=<g) id="[^"]*"', "", body)
    body = re.sub(r' d="[^"]*"', lambda path: re.sub(r"(\.\d)\d+", r"\1", path[0]).replace("L ", ""), body)
    body = re.sub(r"font(-\w+)?: [^;\"]*;? ?", "", body)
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
