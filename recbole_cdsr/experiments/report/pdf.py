"""A chart as a PDF that fits one column of a two-column paper, and can be read in black and white."""

import io
import math
import textwrap
import warnings
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import rc_context
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from recbole_cdsr.experiments.report.charts import BAND_OPACITY, FEW_TARGETS, Chart, Series, tick_lines
from recbole_cdsr.experiments.report.tables import one_line

_STYLE: Any = {
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "text.parse_math": False,
    "text.usetex": False,
    "savefig.bbox": "standard",
    "font.size": 7,
    "axes.titlesize": 7.5,
    "axes.titlepad": 3,
    "xtick.labelsize": 6,
    "ytick.labelsize": 6,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "lines.linewidth": 1,
    "lines.markersize": 3,
    "hatch.linewidth": 0.4,
    "legend.frameon": False,
    "legend.columnspacing": 1,
    "legend.handletextpad": 0.5,
    "legend.borderaxespad": 0,
}
# In inches. LaTeX's own column is 3.18 wide, and publishers' are wider.
WIDTH = 3.15
_PANEL_HEIGHT, _AXIS_TITLE, _LEGEND_LINE = 1.35, 0.25, 0.15
_PANELS_PER_PAGE = 4
# What a line holds, and what a legend's symbol takes of it.
_LINE_CHARACTERS, _SYMBOL_CHARACTERS = 54, 7
_MARKERS = "os^Dv<>PX*"
_HATCHES = ("", "////", "....", "\\\\\\\\", "xxxx", "----", "||||")
_LEVEL_LINES = ("--", ":", "-.")
_MOST_DATES = 4  # along an axis
_BARS_SHARE = 0.8  # of the distance between two ticks


def _look(series: Series) -> dict[str, Any]:
    return {"color": series.colour, "marker": _MARKERS[series.place % len(_MARKERS)]}


def _count(targets: int) -> str:
    """In words, since the pale bars of the web page would lose their hatching in print."""
    return f"({targets:,})\ntoo few" if targets < FEW_TARGETS else f"({targets:,})"


# Each of these draws one series, and returns its symbol for the legend.


def _epochs(axes: Any, chart: Chart, series: Series, ticks: list[str]) -> Any:
    for _, run in series.rows.groupby("run"):
        every = math.ceil(len(run) / 8)
        (line,) = axes.plot(run[chart.x], run[chart.y], linewidth=0.7, markevery=every, **_look(series))
    axes.locator_params("x", integer=True, min_n_ticks=1)
    return line


def _points(axes: Any, chart: Chart, series: Series, ticks: list[str]) -> Any:
    return axes.plot(series.rows[chart.x], series.rows[chart.y], linestyle="", markersize=4, **_look(series))[0]


def _agreement(axes: Any, chart: Chart, series: Series, ticks: list[str]) -> Any:
    axes.axline((0, 0), slope=1, color="grey", linewidth=0.5, linestyle="--")
    return _points(axes, chart, series, ticks)


def _periods(axes: Any, chart: Chart, series: Series, ticks: list[str]) -> Any:
    rows = series.rows
    # As the clock showed them: the offset may change with the season.
    starts = pd.to_datetime([pd.Timestamp(start).tz_localize(None) for start in rows[chart.x]])
    (line,) = axes.plot(starts, rows[chart.y], **_look(series))
    few = (rows["targets"] < FEW_TARGETS).to_numpy()
    axes.plot(starts[few], rows[chart.y][few], linestyle="", markerfacecolor="white", **_look(series))
    labelled = starts[:: math.ceil(len(starts) / _MOST_DATES)]
    axes.set_xticks(labelled, [date.replace(" ", "\n") for date in labelled.astype(str)])
    return line


def _bars(axes: Any, chart: Chart, series: Series, ticks: list[str]) -> Any:
    rows, width = series.rows, _BARS_SHARE / chart.data["model"].nunique()
    lefts = np.arange(len(rows)) - _BARS_SHARE / 2 + series.place * width
    hatch = _HATCHES[series.place % len(_HATCHES)]
    look: dict[str, Any] = {"facecolor": series.colour, "edgecolor": "white", "linewidth": 0, "hatch": hatch}
    axes.bar(lefts, rows[chart.y], width, align="edge", **look)
    labels = [[*tick_lines(tick), _count(targets)] for tick, targets in zip(ticks, rows["targets"], strict=True)]
    axes.set_xticks(range(len(ticks)), ["\n".join(lines) for lines in labels])
    return Patch(**look)


def _settings(axes: Any, chart: Chart, series: Series, ticks: list[str]) -> Any:
    rows = series.rows
    places, means = rows[chart.x].map(ticks.index).to_numpy(), rows[chart.y]
    look = _look(series)
    if not rows["varies"].all():
        look |= {"marker": "", "linestyle": _LEVEL_LINES[series.place % len(_LEVEL_LINES)]}
    low, high = means - rows["std"], means + rows["std"]
    axes.fill_between(places, low, high, color=series.colour, alpha=BAND_OPACITY, linewidth=0)
    labels = ["\n".join(tick_lines(tick)) for tick in ticks]
    axes.set_xticks(range(len(ticks)), labels)
    if len(ticks) * max(len(line) for label in labels for line in label.split("\n")) > _LINE_CHARACTERS:
        axes.tick_params("x", labelrotation=90)
    return axes.plot(places, means, **look)[0]


_DRAW = {
    "epochs": _epochs,
    "points": _points,
    "agreement": _agreement,
    "periods": _periods,
    "bars": _bars,
    "settings": _settings,
}


def _wrapped(text: str, characters: int = _LINE_CHARACTERS - _SYMBOL_CHARACTERS) -> str:
    return textwrap.fill(one_line(text), characters)


def _x_title(chart: Chart) -> str:
    if chart.kind == "bars":
        return f"{chart.x_title} (number of targets)"
    if chart.kind == "periods" and (chart.data["targets"] < FEW_TARGETS).any():
        return f"{chart.x_title} (hollow: under {FEW_TARGETS} targets)"
    return chart.x_title


def _page(chart: Chart, domains: list[str]) -> Figure:
    figure = Figure(layout="constrained")
    symbols = {}
    for axes, domain in zip(figure.subplots(len(domains), squeeze=False)[:, 0], domains, strict=True):
        for series in chart.series(domain):
            symbols[_wrapped(series.name)] = _DRAW[chart.kind](axes, chart, series, chart.ticks(domain))
        axes.set_title(_wrapped(domain, 40), loc="left")
        axes.set_ylabel(_wrapped(chart.y_title, 20))
        axes.locator_params("y", nbins=5)
        axes.grid(axis="y", linewidth=0.4, alpha=0.4)
    axes.set_xlabel(_wrapped(_x_title(chart), _LINE_CHARACTERS))

    legend_lines = 0
    if len(symbols) > 1 or chart.kind != "settings":  # a lone curve is named by its axis
        lines = [line for name in symbols for line in name.split("\n")]
        columns = max(1, _LINE_CHARACTERS // (max(map(len, lines), default=0) + _SYMBOL_CHARACTERS))
        legend_lines = math.ceil(len(lines) / columns)
        figure.legend(list(symbols.values()), list(symbols), loc="outside upper center", ncols=columns)
    figure.set_size_inches(WIDTH, len(domains) * _PANEL_HEIGHT + _AXIS_TITLE + legend_lines * _LEGEND_LINE)
    return figure


def chart_pdf(chart: Chart) -> bytes:
    """The panels stand one above the other, and go on over further pages."""
    file = io.BytesIO()
    with rc_context(_STYLE), warnings.catch_warnings(), PdfPages(file, metadata={"CreationDate": None}) as pages:
        warnings.filterwarnings("ignore", "Glyph .* missing")  # it is drawn as a box
        for start in range(0, len(chart.domains), _PANELS_PER_PAGE):
            pages.savefig(_page(chart, chart.domains[start : start + _PANELS_PER_PAGE]))
    return file.getvalue()
