"""The HTML report of a comparison or a backtest: one file that needs no network."""

import html
from collections.abc import Callable, Iterator
from itertools import cycle
from typing import Any

import jinja2
import numpy as np
import pandas as pd
import plotly.graph_objects as go
from plotly.colors import qualitative
from plotly.offline import get_plotlyjs
from plotly.subplots import make_subplots

from recbole_cdsr.errors import printable
from recbole_cdsr.experiments.report.statistics import Study, periods_table
from recbole_cdsr.experiments.report.tables import Table, name_cell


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
# A mean over fewer targets has a standard error of a fifth of a usual MRR, or more.
_FEW_TARGETS = 100
_COLOURS = qualitative.D3 + qualitative.Dark24

_HOUR, _DAY = 3600, 86_400
_AGES = {
    "under<br>an hour": _HOUR,
    "under<br>a day": _DAY,
    "1–7<br>days": 7 * _DAY,
    "7–30<br>days": 30 * _DAY,
    "30–365<br>days": 365 * _DAY,
    "over<br>a year": np.inf,
}
_NO_CANDIDATE = "not yet a<br>candidate"

_CONTROLS = {"displaylogo": False, "modeBarButtons": [["toImage", "zoom2d", "resetScale2d"]]}

Draw = Callable[[str, str], Iterator[Any]]


def _text(name: str) -> str:
    """Plotly reads a few HTML tags in its labels."""
    return html.escape(printable(name), quote=False)


def _figure(study: Study, draw: Draw, x_title: str, y_title: str, **x_axis: Any) -> str:
    """A panel for each domain, with what `draw(variant, domain)` yields in the variant's colour."""
    domains = [domain for domain in study.domains if study.in_domain(domain).any()]
    rows = -(-len(domains) // _PANELS_PER_ROW)
    figure = make_subplots(rows, _PANELS_PER_ROW, subplot_titles=[_text(domain) for domain in domains])
    for variant, colour in zip(study.ranks, cycle(_COLOURS)):
        in_legend = False
        name = _text(name_cell(variant, study.caveats(variant)).text)
        for index, domain in enumerate(domains):
            for trace in draw(variant, domain):
                trace.update(name=name, legendgroup=name, showlegend=not in_legend, marker_color=colour)
                figure.add_trace(trace, index // _PANELS_PER_ROW + 1, index % _PANELS_PER_ROW + 1)
                in_legend = True
    figure.update_xaxes(title_text=x_title, **x_axis).update_yaxes(title_text=y_title)
    height = max(340 * rows, 22 * len(study.ranks) + 130)
    figure.update_layout(template="plotly_white", height=height, margin={"t": 30, "b": 10}, hoverlabel_namelength=-1)
    figure.update_legends(tracegroupgap=0)  # or the last rows hide behind a scroll bar
    return figure.to_html(full_html=False, include_plotlyjs=False, config=_CONTROLS)


def _bands(values: pd.Series) -> pd.Series:
    """Whole numbers in up to five bands of about equal size."""
    bands = pd.qcut(values, 5, labels=False, duplicates="drop").fillna(0)
    ends = values.groupby(bands).agg(["min", "max"])
    labels = [str(low) if low == high else f"{low}–{high}" for low, high in ends.to_numpy()]
    return bands.map(dict(zip(ends.index, labels, strict=True))).astype(pd.CategoricalDtype(labels, ordered=True))


def _age_bands(seconds: pd.Series) -> pd.Series:
    return pd.cut(seconds.fillna(-1), [-1, 0, *_AGES.values()], labels=[_NO_CANDIDATE, *_AGES], right=False)


def _count(targets: int) -> str:
    return f"n = {targets:,}" + "<br><i>too few</i>" * (targets < _FEW_TARGETS)


def _by_period(study: Study) -> str:
    table = periods_table(study, ["MRR"])

    def draw(variant: str, domain: str) -> Iterator[Any]:
        own = table[(table["model"] == variant) & (table["domain"] == domain)]
        marker = {"size": 8, "symbol": np.where(own["targets"] < _FEW_TARGETS, "circle-open", "circle").tolist()}
        counts = [*map(_count, own["targets"])]
        yield go.Scatter(
            x=own["start"].tolist(), y=own["mean"].tolist(), text=counts, mode="lines+markers", marker=marker
        )

    return _figure(study, draw, "start of the period", "test MRR", type="date")


def _figures(study: Study, metric: str) -> Iterator[tuple[str, str]]:
    def curves(variant: str, domain: str) -> Iterator[Any]:
        for result in study.results[variant]:
            scored = [record for record in result["history"] if "valid" in record]
            epochs, scores = [record["epoch"] for record in scored], [record["valid"][domain] for record in scored]
            yield go.Scatter(x=epochs, y=scores, text=study.valid_metrics[variant], mode="lines+markers", marker_size=4)

    def cost(variant: str, domain: str) -> Iterator[Any]:
        scores = study.sample(variant, domain, metric).values.mean(1)
        seconds = [sum(result["epoch_seconds"]) for result in study.results[variant]]
        yield go.Scatter(x=seconds, y=scores.tolist(), mode="markers", marker_size=11)

    def sliced(column: str, group: Callable[[pd.Series], pd.Series]) -> Draw:
        def draw(variant: str, domain: str) -> Iterator[Any]:
            own = study.in_domain(domain)
            scores = pd.Series(study.sample(variant, domain, metric).values.mean(0), index=np.flatnonzero(own))
            slices = scores.groupby(group(study.targets[column][own])).agg(["mean", "size"])
            names = [f"{name}<br>{_count(size)}" for name, size in slices["size"].items()]
            opacities = np.where(slices["size"] < _FEW_TARGETS, 0.3, 1).tolist()
            yield go.Bar(x=names, y=slices["mean"].tolist(), marker_opacity=opacities)

        return draw

    def previous(values: pd.Series) -> pd.Series:
        return values.map({0: "same domain", 1: "another domain"}).fillna("no history")

    if study.edges:
        yield "MRR by period, with live events", _by_period(study)
        if study.refreshed:
            yield "MRR by period, with lists refreshed once a period", _by_period(study.refreshed)
        axis = "time since the item's launch or first event"
        yield "By item age", _figure(study, sliced("item_age", _age_bands), axis, f"test {metric}", type="category")
    yield (
        f"Learning curves{' up to the start' * bool(study.edges)}, one for each seed",
        _figure(study, curves, "epoch", "validation " + " or ".join(dict.fromkeys(study.valid_metrics.values()))),
    )
    yield (
        "Accuracy against training time",
        _figure(study, cost, "training seconds", f"test {metric}", rangemode="tozero"),
    )
    for title, column, group, axis in (
        ("By history length", "history_length", _bands, "events before the target"),
        ("By item popularity", "popularity", _bands, "training events of the target's item"),
        ("By the previous event's domain", "after_other_domain", previous, "previous event"),
    ):
        yield title, _figure(study, sliced(column, group), axis, f"test {metric}", type="category")


def html_report(sections: list[tuple[Study, list[Table]]], metric: str) -> str:
    rendered = [(study, tables, list(_figures(study, metric))) for study, tables in sections]
    kind = "backtest" if sections[0][0].edges else "comparison"
    page = _TEMPLATES.get_template("page.html.j2")
    return page.render(kind=kind, sections=rendered, few_targets=_FEW_TARGETS, plotly=get_plotlyjs())
