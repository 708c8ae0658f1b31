"""Search spaces: YAML that gives each setting a list of values or a range."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from ray import tune

from recbole_cdsr.config.settings import INCIDENTAL_SETTINGS
from recbole_cdsr.config.text_encoder import with_absolute_path
from recbole_cdsr.errors import CDSRError, option, unknown

MAX_TRIALS = 10_000
_KINDS = ("choice", "uniform", "loguniform", "randint")
# Trials that differ in these would be scored by different rules, or are the same trial.
_NOT_SEARCHABLE = (
    "eval_args",
    "exclude_seen",
    "protocol",
    "horizon",
    "cart_completion",
    "bound_users",
    "metrics",
    "topk",
    "valid_metric",
    *INCIDENTAL_SETTINGS,
)

Point = dict[str, Any]


@dataclass(frozen=True)
class Dimension:
    kind: str
    values: list[Any]  # the choices, or the two ends of a range

    @staticmethod
    def parse(key: str, entry: Any) -> "Dimension":
        if key.split(".")[0] in _NOT_SEARCHABLE:
            raise CDSRError(f"{key} cannot be searched. Set it for the whole sweep.")
        kind, values = next(iter(entry.items())) if isinstance(entry, dict) and len(entry) == 1 else ("choice", entry)
        if kind not in _KINDS:
            raise unknown(f"kind of range for {key}", str(kind), _KINDS)
        if not isinstance(values, list) or not values:
            raise CDSRError(f"The space must give {key} a list of values, or a range such as {{uniform: [0, 1]}}.")
        if kind == "choice":
            if key == "text_encoder":  # a trial has another working folder
                values = [with_absolute_path(value) if value and isinstance(value, str) else value for value in values]
            return Dimension(kind, [value for index, value in enumerate(values) if value not in values[:index]])
        try:
            low, high = (int(str(end)) if kind == "randint" else float(end) for end in values)
        except (TypeError, ValueError):
            low = high = 0
        if not low < high or (kind == "loguniform" and low <= 0):
            raise CDSRError(
                f"The {kind} range of {key} must be [LOW, HIGH] with LOW below HIGH, above 0 for loguniform "
                f"and whole for randint. It is {values}."
            )
        return Dimension(kind, [low, high])

    def domain(self) -> Any:
        """Tune's distribution. A choice is drawn as an index, since Optuna cannot hold lists or mixed types."""
        if self.kind == "choice":
            return tune.choice(list(range(len(self.values))))
        return getattr(tune, self.kind)(self.values[0], self.values[1] + (self.kind == "randint"))


class Space:
    """A point is in Tune's terms, with choices as indices. `settings` turns it into settings."""

    def __init__(self, entries: Mapping[str, Any]) -> None:
        if not entries:
            raise CDSRError("The search space is empty.")
        self.dimensions = {key: Dimension.parse(key, entry) for key, entry in entries.items()}
        self.is_grid = all(dimension.kind == "choice" for dimension in self.dimensions.values())
        self.size = math.prod(len(d.values) for d in self.dimensions.values()) if self.is_grid else math.inf

    def settings(self, point: Point) -> dict[str, Any]:
        return {key: d.values[point[key]] if d.kind == "choice" else point[key] for key, d in self.dimensions.items()}

    def domains(self) -> dict[str, Any]:
        return {key: dimension.domain() for key, dimension in self.dimensions.items()}

    def corners(self) -> Iterator[dict[str, Any]]:
        """Settings that between them hold every choice, and both ends and the inside of every range."""
        first = {key: dimension.values[0] for key, dimension in self.dimensions.items()}
        for key, dimension in self.dimensions.items():
            values = dimension.values
            inside = [values[0] + (values[1] - values[0]) / math.pi] if "uniform" in dimension.kind else []
            yield from (first | {key: value} for value in values + inside)

    def grid(self) -> list[Point]:
        if not self.is_grid:
            raise CDSRError(
                f"A grid needs a list of values for every setting. Use {option('search', 'random')} for ranges."
            )
        if self.size > MAX_TRIALS:
            raise CDSRError(
                f"The grid has {self.size:,} points, and the limit is {MAX_TRIALS:,}. Give {option('num_samples')}."
            )
        indices = product(*(range(len(dimension.values)) for dimension in self.dimensions.values()))
        return [dict(zip(self.dimensions, point, strict=True)) for point in indices]

    def sample(self, count: int, seed: int) -> list[Point]:
        """Distinct random points: `count` of them, unless the space has fewer."""
        random, domains, points = np.random.default_rng(seed), self.domains(), {}
        for _ in range(50 * count):
            point = {key: np.asarray(domain.sample(random_state=random)).item() for key, domain in domains.items()}
            points[tuple(point.values())] = point
            if len(points) == min(count, self.size):
                break
        return list(points.values())
