"""The HTML report of a comparison or a backtest: one file that needs no network."""

import html
from collections.abc import Iterator
from typing import Any, NamedTuple

import jinja2
import numpy as np
import plotly.graph_objects as go
from plotly.offline import get_plotlyjs
from plotly.subplots import make_subplots

from recbole_cdsr.errors import printable
from recbole_cdsr.experiments.report.charts import BAND_OPACITY, FEW_TARGETS, Chart, Series, tick_lines
from recbole_cdsr.experiments.report.statistics import Study
from recbole_cdsr.experiments.report.tables import Table


class Section(NamedTuple):
    study: Study
    tables: list[Table]
    charts: list[Chart]


def _shown(value: Any) -> Any:
    """What the template marks as safe, such as Plotly's script, stays as it is."""
    return value if hasattr(value, "__html__") else printable(str(value))


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__, "."),
    autoescape=True,
    finalize=_shown,
    trim_blocks=True,
    lstrip_blocks=True,
)
_PANELS_PER_ROW = 2
_PALE = 0.3  # the opacity of a bar that stands on too few targets
_CONTROLS = {"displaylogo": False, "modeBarButtons": [["toImage", "zoom2d", "resetScale2d"]]}


def _text(name: str) -> str:
    """Plotly reads a few HTML tags in its labels."""
    return html.escape(printable(name), quote=False)


def _tick(label: str) -> str:
    return "<br>".join(map(_text, tick_lines(label)))


def _count(targets: int) -> str:
    return f"n = {targets:,}<br><i>too few</i>" if targets < FEW_TARGETS else f"n = {targets:,}"


def _epochs(chart: Chart, series: Series) -> Iterator[Any]:
    for _, run in series.rows.groupby("run"):
        x, y = run[chart.x].tolist(), run[chart.y].tolist()
        yield go.Scatter(x=x, y=y, text=run["metric"].iloc[0], mode="lines+markers", marker_size=4)


def _points(chart: Chart, series: Series) -> Iterator[Any]:
    yield go.Scatter(x=series.rows[chart.x].tolist(), y=series.rows[chart.y].tolist(), mode="markers", marker_size=11)


def _agreement(chart: Chart, series: Series) -> Iterator[Any]:
    yield from _points(chart, series)
    ends = [0, series.rows[[chart.x, chart.y]].to_numpy().max()]
    yield go.Scatter(x=ends, y=ends, mode="lines", line={"color": "grey", "dash": "dash", "width": 1}, hoverinfo="skip")


def _periods(chart: Chart, series: Series) -> Iterator[Any]:
    rows = series.rows
    marker = {"size": 8, "symbol": np.where(rows["targets"] < FEW_TARGETS, "circle-open", "circle").tolist()}
    counts = [*map(_count, rows["targets"])]
    yield go.Scatter(
        x=rows[chart.x].tolist(), y=rows[chart.y].tolist(), text=counts, mode="lines+markers", marker=marker
    )


def _bars(chart: Chart, series: Series) -> Iterator[Any]:
    rows = series.rows
    names = [f"{_tick(name)}<br>{_count(size)}" for name, size in zip(rows[chart.x], rows["targets"], strict=True)]
    opacities = np.where(rows["targets"] < FEW_TARGETS, _PALE, 1).tolist()
    yield go.Bar(x=names, y=rows[chart.y].tolist(), marker_opacity=opacities)


def _settings(chart: Chart, series: Series) -> Iterator[Any]:
    rows = series.rows
    x, means = [*map(_tick, rows[chart.x])], rows[chart.y]
    look = {"mode": "lines+markers"} if rows["varies"].all() else {"mode": "lines", "line_dash": "dash"}
    yield go.Scatter(x=x, y=means.tolist(), **look)
    if rows["std"].notna().all():
        outline = [*(means + rows["std"]), *(means - rows["std"])[::-1]]
        band = {"fill": "toself", "fillcolor": series.colour, "opacity": BAND_OPACITY}
        yield go.Scatter(x=x + x[::-1], y=outline, mode="none", hoverinfo="skip", **band)


# For each kind of chart, what gives a series' traces, and its x axis.
_KINDS: dict[str, tuple[Any, dict[str, str]]] = {
    "epochs": (_epochs, {}),
    "points": (_points, {"rangemode": "tozero"}),
    "agreement": (_agreement, {"rangemode": "tozero"}),
    "periods": (_periods, {"type": "date"}),
    "bars": (_bars, {"type": "category"}),
    "settings": (_settings, {"type": "category"}),
}


def _figure(chart: Chart) -> str:
    traces_of, x_axis = _KINDS[chart.kind]
    rows = -(-len(chart.domains) // _PANELS_PER_ROW)
    figure = make_subplots(rows, _PANELS_PER_ROW, subplot_titles=[_text(domain) for domain in chart.domains])
    in_legend = set()
    for index, domain in enumerate(chart.domains):
        panel = {"row": index // _PANELS_PER_ROW + 1, "col": index % _PANELS_PER_ROW + 1}
        for series in chart.series(domain):
            name = _text(series.name)
            for trace in traces_of(chart, series):
                trace.update(name=name, legendgroup=name, showlegend=name not in in_legend, marker_color=series.colour)
                figure.add_trace(trace, **panel)
                in_legend.add(name)
        if chart.kind == "settings":  # curves may have different values
            figure.update_xaxes(categoryarray=[*map(_tick, chart.ticks(domain))], **panel)
    figure.update_xaxes(title_text=_text(chart.x_title), **x_axis).update_yaxes(title_text=chart.y_title)
    height = max(340 * rows, 22 * len(in_legend) + 130)
    figure.update_layout(template="plotly_white", height=height, margin={"t": 30, "b": 10}, hoverlabel_namelength=-1)
    figure.update_legends(tracegroupgap=0)  # or the last rows hide behind a scroll bar
    return figure.to_html(full_html=False, include_plotlyjs=False, config=_CONTROLS)


def html_report(sections: list[Section]) -> str:
    rendered = [
        (study, tables, [(chart.title, _figure(chart)) for chart in charts]) for study, tables, charts in sections
    ]
    kind = "backtest" if sections[0].study.edges else "comparison"
    page = _TEMPLATES.get_template("page.html.j2")
    return page.render(kind=kind, sections=rendered, few_targets=FEW_TARGETS, plotly=get_plotlyjs())
