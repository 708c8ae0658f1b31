"""A study's charts as numbers, which the page and the PDF files then draw in their own ways."""

import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import cycle, product
from typing import Literal

import numpy as np
import pandas as pd
from plotly.colors import qualitative

from recbole_cdsr.experiments.report.statistics import Study, periods_table
from recbole_cdsr.experiments.report.tables import name_cell, one_line

# A mean over fewer targets has a standard error of a fifth of a usual MRR, or more.
FEW_TARGETS = 100
BAND_OPACITY = 0.18
_COLOURS = qualitative.D3 + qualitative.Dark24
_TICK_CHARACTERS = 9

_HOUR, _DAY = 3600, 86_400
_AGES = {
    "under an hour": _HOUR,
    "under a day": _DAY,
    "1–7 days": 7 * _DAY,
    "7–30 days": 30 * _DAY,
    "30–365 days": 365 * _DAY,
    "over a year": np.inf,
}
_NO_CANDIDATE = "not yet a candidate"


@dataclass(frozen=True)
class Series:
    name: str  # in the legend
    place: int  # among the chart's series, the same in every panel
    colour: str
    rows: pd.DataFrame


@dataclass(frozen=True)
class Chart:
    """It has a panel for each `domain` of the data, and a series for each `model`.

    The data has the columns `x` and `y`. By kind, it also has:

        epochs, points, agreement   `run`, which numbers the seeds
        periods, bars               `targets`
        settings                    `std`, and `varies`, which is false for a level line
    """

    key: str  # for the names of its files
    title: str
    kind: Literal["epochs", "points", "agreement", "periods", "bars", "settings"]
    x: str
    x_title: str
    y: str
    y_title: str
    data: pd.DataFrame

    @property
    def domains(self) -> list[str]:
        return list(self.data["domain"].unique())

    def ticks(self, domain: str) -> list[str]:
        """Of a panel whose axis has labels in place of numbers, in their order."""
        return list(self.data[self.x][self.data["domain"] == domain].unique())

    def series(self, domain: str) -> Iterator[Series]:
        by_model = zip(self.data.groupby("model", sort=False), cycle(_COLOURS))
        for place, ((model, rows), colour) in enumerate(by_model):
            name = one_line(name_cell(str(model), rows.iloc[0]).text)
            if len(own := rows[rows["domain"] == domain]):
                yield Series(name, place, colour, own)


def tick_lines(label: str) -> list[str]:
    return textwrap.wrap(one_line(label), _TICK_CHARACTERS, break_long_words=False, break_on_hyphens=False)


def _gathered(study: Study, figures: Callable[[str, str], pd.DataFrame]) -> pd.DataFrame:
    """What `figures(variant, domain)` gives for each variant, in each domain that has targets."""
    frames = []
    for variant, domain in product(study.ranks, study.tested_domains):
        own = figures(variant, domain)
        about = pd.DataFrame({"model": variant, "domain": domain}, index=own.index)
        frames.append(about.join(own).assign(**study.caveats(variant)))
    return pd.concat(frames, ignore_index=True)


def _learning_curves(study: Study) -> Chart:
    def figures(variant: str, domain: str) -> pd.DataFrame:
        rows = [
            (run, record["epoch"], study.valid_metrics[variant], record["valid"][domain])
            for run, result in enumerate(study.results[variant], 1)
            for record in result["history"]
            if record.get("valid", {}).get(domain) is not None
        ]
        return pd.DataFrame(rows, columns=["run", "epoch", "metric", "value"])

    title = "Learning curves up to the start" if study.edges else "Learning curves"
    y_title = "validation " + " or ".join(dict.fromkeys(study.valid_metrics[variant] for variant in study.ranks))
    data = _gathered(study, figures)
    return Chart("learning", f"{title}, one for each seed", "epochs", "epoch", "epoch", "value", y_title, data)


def _cost(study: Study, metric: str) -> Chart:
    def figures(variant: str, domain: str) -> pd.DataFrame:
        scores = study.sample(variant, domain, metric).values.mean(1)
        seconds = [sum(result["epoch_seconds"]) for result in study.results[variant]]
        runs = range(1, len(scores) + 1)
        return pd.DataFrame({"run": runs, "training_seconds": seconds, "metric": metric, "value": scores})

    title, data = "Accuracy against training time", _gathered(study, figures)
    return Chart("cost", title, "points", "training_seconds", "training seconds", "value", f"test {metric}", data)


def _probabilities(study: Study) -> Chart:
    """A point for each tenth of the listed items, by score. Those of a true probability lie on the diagonal."""

    def figures(variant: str, domain: str) -> pd.DataFrame:
        rows = [
            (run, band["expected"] / band["pairs"], band["observed"] / band["pairs"], band["pairs"])
            for run, result in enumerate(study.results[variant], 1)
            for band in result.get("probabilities", {}).get("bands", {}).get(domain, [])
            if band["pairs"]
        ]
        return pd.DataFrame(rows, columns=["run", "expected", "observed", "pairs"])

    title, data = "Expected against observed, in tenths of the listed items by score", _gathered(study, figures)
    return Chart(
        "probabilities", title, "agreement", "expected", "mean score", "observed", "share that was taken", data
    )


def _by_period(study: Study, key: str, title: str, metric: str = "MRR") -> Chart:
    table = periods_table(study, [metric])
    data = table[table["domain"].isin(study.tested_domains)]
    return Chart(key, title, "periods", "start", "start of the period", "mean", f"test {metric}", data)


def _bands(values: pd.Series) -> pd.Series:
    """Whole numbers in up to five bands of about equal size."""
    bands = pd.qcut(values, 5, labels=False, duplicates="drop").fillna(0)
    ends = values.groupby(bands).agg(["min", "max"])
    labels = [str(low) if low == high else f"{low}–{high}" for low, high in ends.to_numpy()]
    return bands.map(dict(zip(ends.index, labels, strict=True))).astype(pd.CategoricalDtype(labels, ordered=True))


def _age_bands(seconds: pd.Series) -> pd.Series:
    return pd.cut(seconds.fillna(-1), [-1, 0, *_AGES.values()], labels=[_NO_CANDIDATE, *_AGES], right=False)


def _previous_domain(after_other_domain: pd.Series) -> pd.Series:
    return after_other_domain.map({0: "same domain", 1: "another domain"}).fillna("no history")


# By the column of the targets: the chart's title, that of its axis, and what puts the targets into groups.
_SLICES = {
    "item_age": ("By item age", "time since the item's launch or first event", _age_bands),
    "history_length": ("By history length", "events before the target", _bands),
    "popularity": ("By item popularity", "training events of the target's item", _bands),
    "after_other_domain": ("By the previous event's domain", "previous event", _previous_domain),
}


def _sliced(study: Study, metric: str, column: str) -> Chart:
    title, x_title, grouped = _SLICES[column]
    groups = {domain: grouped(study.targets[column][study.in_domain(domain)]) for domain in study.tested_domains}

    def figures(variant: str, domain: str) -> pd.DataFrame:
        scores = pd.Series(study.sample(variant, domain, metric).values.mean(0), index=groups[domain].index)
        slices = scores.groupby(groups[domain]).agg(["mean", "size"])
        labels = slices.index.astype(str)
        return pd.DataFrame({"slice": labels, "metric": metric, "mean": slices["mean"], "targets": slices["size"]})

    key = "by-" + column.replace("_", "-")
    return Chart(key, title, "bars", "slice", x_title, "mean", f"test {metric}", _gathered(study, figures))


def charts_of(study: Study, metric: str) -> list[Chart]:
    charts = []
    if study.lists is not None:
        charts.append(
            _by_period(study, "by-period", f"{metric} by period", metric) if study.edges else _probabilities(study)
        )
    elif study.edges:
        charts.append(_by_period(study, "by-period", "MRR by period, with live events"))
    if study.refreshed:
        title = "MRR by period, with lists refreshed once a period"
        charts.append(_by_period(study.refreshed, "by-period-refreshed", title))
    charts += [_learning_curves(study), _cost(study, metric)]
    charts += [_sliced(study, metric, column) for column in _SLICES if column in study.targets]
    return [chart for chart in charts if len(chart.data)]
