"""The signals of one run: what it stores of them, and the lists and the blend that follow from that."""

from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from pydantic import TypeAdapter
from torch import Tensor

from recbole_cdsr.config.settings import SIGNALS
from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.signals.base import Requests, Signal
from recbole_cdsr.signals.blend import Blend
from recbole_cdsr.signals.clock import Clock
from recbole_cdsr.signals.facts import Facts
from recbole_cdsr.signals.lists import TrendingList, with_own_items_first
from recbole_cdsr.signals.model_score import ModelScore
from recbole_cdsr.signals.neighbours import Neighbours
from recbole_cdsr.signals.repeats import Repeats
from recbole_cdsr.signals.text import TextLikeness
from recbole_cdsr.signals.timeline import Timeline
from recbole_cdsr.signals.trend import Trend
from recbole_cdsr.signals.weights import Weights

NEED_A_CALENDAR = ("trend", "neighbours")
_MOST_TYPES = 4
_TIMELINES: WeakKeyDictionary[CDSRDataset, dict[tuple[Clock, bool], Timeline]] = WeakKeyDictionary()


def signals_asked(blend: bool | list[str]) -> list[str]:
    return [name for name in SIGNALS if blend is True or name in (blend or [])]


def _types_told_apart(dataset: CDSRDataset) -> tuple[str, ...]:
    """The commonest, but for a sole target type, which is what repeats are anyway."""
    if dataset.train.types is None:
        return ()
    counts, targets = np.bincount(dataset.train.types), dataset.tables.manifest["target_events"]
    names = [dataset.event_types[kind] for kind in np.argsort(-counts, kind="stable") if counts[kind]]
    if len([name for name in names if name in targets]) == 1:
        names = [name for name in names if name not in targets]
    return tuple(names[:_MOST_TYPES])


@dataclass(frozen=True)
class SignalState:
    """All that is chosen or fitted. Counts are not stored: they follow from the events."""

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
    weights: Weights | None = None
    """None stands for the defaults."""

    @staticmethod
    def unfitted(dataset: CDSRDataset, blend: bool | list[str], with_model: bool) -> "SignalState":
        clock = Clock.of(dataset.train.times)
        event_types, off = _types_told_apart(dataset), [] if clock else [*NEED_A_CALENDAR]
        off += ["text"] * (not dataset.uses_text) + ["repeats"] * (all(dataset.exclude_seen) and not event_types)
        usable = [name for name in signals_asked(blend) if name not in off]
        return SignalState(
            clock=clock,
            trend_half_life=float(clock.half_lives(4)[1]) if clock else 0.0,
            repeat_half_life=16.0,
            signals=(*["model"] * with_model, *usable) if usable else (),
            exclude_seen=tuple(dataset.exclude_seen),
            event_types=event_types,
        )

    def as_json(self) -> dict[str, Any]:
        return TypeAdapter(SignalState).dump_python(self, mode="json")

    @staticmethod
    def from_json(content: Any) -> "SignalState":
        return TypeAdapter(SignalState).validate_python(content)


def _timeline(dataset: CDSRDataset, clock: Clock, all_events: bool) -> Timeline:
    built = _TIMELINES.setdefault(dataset, {})
    if (clock, all_events) not in built:
        built[clock, all_events] = Timeline(
            dataset.sequences if all_events else dataset.train, dataset.catalogue, clock
        )
    return built[clock, all_events]


class Live:
    """Signals count training events alone, or with `all_events` the held-out ones too."""

    def __init__(self, dataset: CDSRDataset, state: SignalState, all_events: bool) -> None:
        self.state, self.dataset = state, dataset
        self.timeline = _timeline(dataset, state.clock, all_events) if state.clock else None
        self.trending = self.trending_list(state.trend_half_life)
        self.blend = None
        if state.signals:
            trained, until = dataset.popularity > 0, int(dataset.train.times.max())
            facts = Facts(self.timeline, len(dataset.catalogue.domains), trained, until)
            self.blend = Blend({name: self._signal(name) for name in state.signals}, facts)

    def trending_list(self, half_life: float) -> TrendingList:
        return TrendingList(self.timeline, half_life, self.dataset.popularity)

    def _signal(self, name: str) -> Signal:
        if name == "model":
            return ModelScore()
        if name == "text":
            catalogue = self.dataset.catalogue
            assert self.dataset.item_text
            return TextLikeness(self.dataset.item_text, [*map(catalogue.span, range(len(catalogue.domains)))])
        if name == "repeats":
            targets = self.dataset.tables.manifest.get("target_events", ())
            types = {self.dataset.event_types.index(kind): kind in targets for kind in self.state.event_types}
            return Repeats(self.timeline, self.state.exclude_seen, types)
        assert self.timeline
        return Trend(self.timeline) if name == "trend" else Neighbours(self.timeline)

    def scores(self, requests: Requests, own_items_first: bool) -> Tensor:
        """The blend's, or with no blend a list's."""
        if self.blend:
            return self.blend.scores(requests, self.state.weights or self.blend.default_weights)
        trending = self.trending(requests)
        return with_own_items_first(trending, requests, self.state.repeat_half_life) if own_items_first else trending

    def unmet(self, items: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Whether the signals know of no event with an item before a time, for items [B or 1, n] and B times."""
        if not self.timeline:
            return np.ones((len(times), items.shape[1]), dtype=bool)
        return self.timeline.first_times[items] >= times[:, None]
