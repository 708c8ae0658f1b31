"""A run's learning curves as an SVG picture. Plotly would need a browser to draw one."""

import math
from typing import Any

import jinja2
import numpy as np
from plotly.colors import qualitative

TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("recbole_cdsr", "."), autoescape=True, trim_blocks=True, lstrip_blocks=True
)
_WIDTH, _HEIGHT = 360, 220


def _ticks(low: float, high: float, smallest_step: float) -> np.ndarray:
    """Round numbers that enclose the range."""
    rough = max((high - low) / 5, smallest_step)
    step = next(
        factor * unit
        for unit in [10 ** math.floor(math.log10(rough))]
        for factor in (1, 2, 5, 10)
        if factor * unit >= rough
    )
    first = math.floor(low / step)
    return np.arange(first, max(math.ceil(high / step), first + 1) + 1) * step


def _panel(title: str, history: list[dict[str, Any]], group: str, best_epoch: int) -> dict[str, Any] | None:
    series: dict[str, list[tuple[int, float]]] = {}
    for record in history:
        for name, value in record.get(group, {}).items():
            if value is not None:
                series.setdefault(name, []).append((record["epoch"], value))
    if not series:
        return None
    values = [value for points in series.values() for _, value in points]
    across, up = _ticks(0, len(history), 1), _ticks(min(values), max(values), 1e-4)

    def x(epoch: float) -> float:
        return round(_WIDTH * epoch / across[-1], 1)

    def y(value: float) -> float:
        return round(_HEIGHT * (up[-1] - value) / (up[-1] - up[0]), 1)

    return {
        "title": title,
        "best": x(best_epoch),
        "x_ticks": [(x(tick), f"{tick:g}") for tick in across],
        "y_ticks": [(y(tick), f"{tick:g}") for tick in up],
        "lines": {name: [(x(epoch), y(value)) for epoch, value in points] for name, points in series.items()},
    }


def learning_curves(result: dict[str, Any], metric: str) -> str:
    titles = {"losses": "Training loss", "valid": f"Validation {metric}"}
    panels = [
        panel
        for group, title in titles.items()
        if (panel := _panel(title, result["history"], group, result["best_epoch"]))
    ]
    return TEMPLATES.get_template("runs/curves.svg.j2").render(
        result=result, panels=panels, width=_WIDTH, height=_HEIGHT, colours=qualitative.D3
    )
