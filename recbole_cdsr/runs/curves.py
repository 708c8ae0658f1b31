"""A run's learning curves as an SVG picture."""

import io
import warnings
from typing import Any

from recbole_cdsr.errors import printable

_STYLE: Any = {
    "svg.fonttype": "none",  # text stays text
    "svg.hashsalt": "curves",  # equal runs give equal files
    "text.parse_math": False,
    "text.usetex": False,
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
# In inches. A layout engine would take longer than the drawing.
_PANEL_WIDTH, _PANEL_HEIGHT, _TITLES, _AXIS_LABELS, _LEGEND_ROW = 4.6, 2.4, 0.7, 0.6, 0.2
_LEGEND_COLUMNS, _LONGEST_NAME = 2, 24


def _series(history: list[dict[str, Any]], group: str) -> dict[str, dict[int, float]]:
    series: dict[str, dict[int, float]] = {}
    for record in history:
        for name, value in record.get(group, {}).items():
            if value is not None:
                series.setdefault(name, {})[record["epoch"]] = value
    return series


def _legend_entry(name: str) -> str:
    name = printable(name)
    return name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 1] + "…"


def _draw(axes: Any, title: str, series: dict[str, dict[int, float]], result: dict[str, Any]) -> None:
    lines = [axes.plot(list(points), list(points.values()), marker=".")[0] for points in series.values()]
    axes.axvline(result["best_epoch"], color="grey", linestyle="--", linewidth=1, zorder=1)
    axes.set_title(title, loc="left", y=1)
    axes.set(xlabel=f"epoch (dashed: the one kept, {result['best_epoch']})", xlim=(0, len(result["history"]) + 0.5))
    axes.locator_params("x", integer=True, nbins=6)
    axes.locator_params("y", nbins=5)
    axes.ticklabel_format(useOffset=False)
    axes.grid(axis="y", alpha=0.3)
    names = [_legend_entry(name) for name in series]
    axes.legend(lines, names, loc="upper left", bbox_to_anchor=(0, -0.19), ncols=_LEGEND_COLUMNS, frameon=False)


def learning_curves(result: dict[str, Any], metric: str) -> str:
    # Imported here, since most commands draw nothing.
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    groups = {"Training loss": "losses", f"Validation {metric}": "valid"}
    panels = {title: series for title, group in groups.items() if (series := _series(result["history"], group))}
    panels = panels or {"Training loss": {}}
    below = _AXIS_LABELS + _LEGEND_ROW * -(-max(map(len, panels.values())) // _LEGEND_COLUMNS)
    width, height = _PANEL_WIDTH * len(panels), below + _PANEL_HEIGHT + _TITLES
    frame = {"left": 0.7 / width, "right": 1 - 0.2 / width, "bottom": below / height, "top": 1 - _TITLES / height}
    with rc_context(_STYLE), warnings.catch_warnings(), io.StringIO() as picture:
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the viewer's fonts draw the text
        figure = Figure((width, height))
        title = printable(f"{result['model']} on {result['dataset']}")
        figure.suptitle(title, x=frame["left"], y=1 - 0.1 / height, ha="left", weight="bold")
        all_axes = figure.subplots(1, len(panels), squeeze=False, gridspec_kw=frame)[0]
        for axes, (title, series) in zip(all_axes, panels.items(), strict=True):
            _draw(axes, title, series, result)
        figure.savefig(picture, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))
        return picture.getvalue()
