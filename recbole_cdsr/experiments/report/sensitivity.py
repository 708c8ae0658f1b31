"""How a metric follows a setting: the figures and the chart of the variants that vary it."""

import re
from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from recbole_cdsr.experiments.report.charts import Chart
from recbole_cdsr.experiments.report.statistics import OWN_DOMAIN_SUFFIX, Curve, Study

_MOST_LEVEL_LINES = 3


def _curves(study: Study) -> Iterator[Curve]:
    """With those of the own-domain twins, and without the points that could not run."""
    for curve, suffix in product(study.curves, ("", OWN_DOMAIN_SUFFIX)):
        points = {label: name + suffix for label, name in curve.points.items() if name + suffix in study.ranks}
        if points:
            yield Curve(curve.name + suffix, curve.setting, points)


def plain_variants(study: Study) -> list[str]:
    """Those that are on no curve."""
    points = {variant for curve in _curves(study) for variant in curve.points.values()}
    return [variant for variant in study.ranks if variant not in points]


def _figures(study: Study, curve: Curve, metrics: list[str]) -> Iterator[dict[str, Any]]:
    for domain, metric, (label, variant) in product(study.tested_domains, metrics, curve.points.items()):
        by_seed = pd.Series(study.sample(variant, domain, metric).values.mean(1))
        point = {"setting": curve.setting, "value": label}
        figures = {"mean": by_seed.mean(), "std": by_seed.std(), "seeds": len(by_seed)}
        yield study.row(curve.name, domain, metric) | point | figures | study.caveats(variant)


def sensitivity_table(study: Study, metrics: list[str]) -> pd.DataFrame:
    """A row for each curve, domain, metric and value."""
    return pd.DataFrame([row for curve in _curves(study) for row in _figures(study, curve, metrics)])


def _in_order(labels: pd.Series) -> list[str]:
    """Numbers rise, and any others follow as they came."""
    distinct = labels.drop_duplicates()
    return distinct.iloc[np.argsort(pd.to_numeric(distinct, errors="coerce").to_numpy(), kind="stable")].tolist()


def _chart(study: Study, metric: str, setting: str, points: pd.DataFrame) -> Chart:
    labels = _in_order(points["value"])
    parts = [points.assign(varies=True)]
    if len(plain := plain_variants(study)) <= _MOST_LEVEL_LINES:
        for variant in plain:
            level = Curve(variant, setting, dict.fromkeys(labels, variant))
            parts.append(pd.DataFrame(_figures(study, level, [metric])).assign(varies=False))
    data = pd.concat(parts, ignore_index=True)
    data = data.sort_values("value", key=lambda values: values.map(labels.index), kind="stable")
    title = f"Sensitivity to {setting}"
    if data["std"].notna().any():
        title += ", as mean ± standard deviation over seeds"
    key = "vary-" + re.sub(r"\W", "_", setting)
    return Chart(key, title, "settings", "value", setting, "mean", f"test {metric}", data)


def sensitivity_charts(study: Study, metric: str) -> list[Chart]:
    """One for each setting. Where the study has only a few other variants, they are level lines in it."""
    table = sensitivity_table(study, [metric])
    if table.empty:
        return []
    return [_chart(study, metric, str(setting), points) for setting, points in table.groupby("setting", sort=False)]
