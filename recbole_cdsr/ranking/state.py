"""What a run stores of its signals. Counts are not stored, since they follow from the events."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from recbole_cdsr.config.settings import SIGNALS
from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.ranking.clock import Clock
from recbole_cdsr.ranking.horizon import Horizon
from recbole_cdsr.ranking.item_columns import ItemColumn, columns_of
from recbole_cdsr.ranking.ranker import Ranker

NEED_A_CALENDAR = ("trend", "neighbours")
_MOST_TYPES = 4


@dataclass(frozen=True)
class SignalState:
    clock: Clock | None
    trend_half_life: float
    """In the clock's steps."""
    repeat_half_life: float
    """In events."""
    signals: tuple[str, ...]
    """Those of the blend, if there is one."""
    exclude_seen: tuple[bool, ...]
    """For each domain, the rule under which the blend was fitted."""
    event_types: tuple[str, ...]
    """Those that have weights of their own."""
    columns: tuple[ItemColumn, ...]
    """Those of the item file in which users' habits count."""
    both_histories: bool
    """Whether signals also come from the events of the request's domain alone."""
    horizon: Horizon | None
    ranker: Ranker | None = None
    """None stands for the defaults."""

    @staticmethod
    def derived(dataset: CDSRDataset, blend: bool | list[str], with_model: bool) -> "SignalState":
        """What follows from the training events, before anything is fitted."""
        clock = Clock.of(dataset.train.times)
        event_types = _types_told_apart(dataset)
        columns = (
            columns_of(dataset.tables, dataset.config["blend_columns"]) if "columns" in signals_asked(blend) else ()
        )
        has_data = {
            "trend": clock is not None,
            "neighbours": clock is not None,
            "repeats": not all(dataset.exclude_seen) or bool(event_types),
            "text": dataset.uses_text,
            "columns": bool(columns),
        }
        signals = [name for name in signals_asked(blend) if has_data[name]]
        if signals and with_model:
            signals.insert(0, "model")
        return SignalState(
            clock=clock,
            trend_half_life=float(clock.half_lives(4)[1]) if clock else 0.0,
            repeat_half_life=16.0,
            signals=tuple(signals),
            exclude_seen=tuple(dataset.exclude_seen),
            event_types=event_types,
            columns=columns,
            both_histories=len(dataset.catalogue.domains) > 1 and dataset.config["history"] == "merged",
            horizon=Horizon(dataset.horizon, int(np.count_nonzero(dataset.train.lengths))) if dataset.horizon else None,
        )

    def is_like(self, other: "SignalState") -> bool:
        """Whether both have the same features with about the same meaning, so that weights fit either."""
        like_clocks = self.clock.is_like(other.clock) if self.clock and other.clock else self.clock == other.clock
        same_rules = self.signals == other.signals and self.exclude_seen == other.exclude_seen
        same_inputs = self.columns == other.columns and self.both_histories == other.both_histories
        return like_clocks and same_rules and same_inputs and set(self.event_types) == set(other.event_types)

    def as_json(self) -> dict[str, Any]:
        return TypeAdapter(SignalState).dump_python(self, mode="json")

    @staticmethod
    def from_json(content: Any) -> "SignalState":
        return TypeAdapter(SignalState).validate_python(content)


def signals_asked(blend: bool | list[str]) -> list[str]:
    if isinstance(blend, list):
        return [name for name in SIGNALS if name in blend]
    return list(SIGNALS) if blend else []


def _types_told_apart(dataset: CDSRDataset) -> tuple[str, ...]:
    """The commonest, but for a sole target type, which is what repeats are anyway."""
    if dataset.train.types is None:
        return ()
    counts = np.bincount(dataset.train.types)
    names = [dataset.event_types[kind] for kind in np.argsort(-counts, kind="stable") if counts[kind]]
    targets = [name for name in names if name in dataset.tables.manifest["target_events"]]
    if len(targets) == 1:
        names.remove(targets[0])
    return tuple(names[:_MOST_TYPES])
