"""A variant's `vary`, which makes a row of each value of a setting, and a curve of those rows.

ABXI: {model: ABXI, vary: {domain_rank: [4, 16]}}       "ABXI domain_rank=4" and "ABXI domain_rank=16"
r={}: {model: ABXI, vary: {domain_rank: {low: 4}}}      "r=low", on the curve "r"
"""

from collections.abc import Mapping
from typing import Any

from recbole_cdsr.errors import CDSRError
from recbole_cdsr.experiments.report.statistics import Curve
from recbole_cdsr.experiments.settings import plain

Entries = dict[str, dict[str, Any]]

_PLACEHOLDER = "{}"
_NOT_VARIED = ("model", "config_files", "dataset", "seed", "run_dir")


def _label(value: Any) -> str:
    """As it is written in YAML."""
    if value is None:
        return "null"
    return str(value).lower() if isinstance(value, bool) else str(value)


def _setting_and_values(name: str, vary: Any) -> tuple[str, dict[str, Any]]:
    """The values are keyed by their labels."""
    example = "as in vary: {domain_rank: [4, 16, 64]}"
    if not isinstance(vary, Mapping) or len(vary) != 1:
        raise CDSRError(f"The variant '{name}' must vary one setting, {example}. Give each setting a variant.")
    ((setting, values),) = plain(vary).items()
    if setting in _NOT_VARIED:
        raise CDSRError(f"The variant '{name}' cannot vary {setting}, which is no setting of a model.")
    if not isinstance(values, list | dict) or len(values) < 2:
        raise CDSRError(f"The variant '{name}' needs a list of two or more values to vary, {example}.")
    labelled = values if isinstance(values, dict) else {_label(value): value for value in values}
    if len(labelled) < len(values):
        raise CDSRError(f"The variant '{name}' has a value of {setting} twice.")
    return setting, labelled


def _rows_and_curve(name: str, entry: dict[str, Any]) -> tuple[Entries, Curve]:
    fixed = dict(entry)
    setting, values = _setting_and_values(name, fixed.pop("vary"))
    template = name if _PLACEHOLDER in name else f"{name} {setting}={_PLACEHOLDER}"
    points = {label: template.replace(_PLACEHOLDER, label) for label in values}
    rows = {points[label]: fixed | {setting: value} for label, value in values.items()}
    return rows, Curve(name.replace(_PLACEHOLDER, "").strip(" =×") or setting, setting, points)


def unfolded(variants: Entries) -> tuple[Entries, dict[str, Curve]]:
    """The variants with rows in the place of each that varies, and the curves under those variants' names."""
    found: Entries = {}
    curves: dict[str, Curve] = {}
    for name, entry in variants.items():
        rows = {name: entry}
        if "vary" in entry:
            rows, curves[name] = _rows_and_curve(name, entry)
        if twice := rows.keys() & found.keys():
            raise CDSRError(f"Two variants give a row the name '{min(twice)}'. Rename one.")
        found |= rows
    if len({(curve.name, curve.setting) for curve in curves.values()}) < len(curves):
        raise CDSRError("Two variants that vary the same setting give their curves one name. Rename one.")
    return found, curves
