"""The parts that each signal of a run is made of."""

import numpy as np

from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.ranking.index import EventIndex
from recbole_cdsr.ranking.item_columns import codes_of, numbers_of
from recbole_cdsr.ranking.signals.evidence import FromBothHistories, Signal
from recbole_cdsr.ranking.signals.habits import CategoryHabits, CategoryTrend, NumberHabits
from recbole_cdsr.ranking.signals.model_score import ModelScore
from recbole_cdsr.ranking.signals.neighbours import Neighbours
from recbole_cdsr.ranking.signals.repeats import EventType, Repeats, RepeatTiming
from recbole_cdsr.ranking.signals.text import RareWords, TextCosines
from recbole_cdsr.ranking.signals.timing import ItemTiming
from recbole_cdsr.ranking.signals.trend import Trend
from recbole_cdsr.ranking.sources.leaders import Leaders
from recbole_cdsr.ranking.state import SignalState

_LEADING = np.array([1, 16])  # the half-lives at which trends propose, in those of the trending list


def parts_of(name: str, state: SignalState, dataset: CDSRDataset, index: EventIndex | None) -> list[Signal]:
    if name == "model":
        return [ModelScore()]
    if name == "repeats":
        return _of_repeats(state, dataset, index)
    if name == "columns":
        return _of_columns(state, dataset, index)
    if name == "text":
        return _from_each_history(_of_text(dataset), state)
    assert index
    if name == "neighbours":
        return _from_each_history([Neighbours(index)], state)
    return [Trend(index, Leaders(index, state.trend_half_life * _LEADING)), ItemTiming(index)]


def _from_each_history(parts: list[Signal], state: SignalState) -> list[Signal]:
    return [FromBothHistories(part) for part in parts] if state.both_histories else parts


def _of_repeats(state: SignalState, dataset: CDSRDataset, index: EventIndex | None) -> list[Signal]:
    targets = dataset.tables.manifest.get("target_events", ())
    types = [EventType(kind, dataset.event_types.index(kind), kind in targets) for kind in state.event_types]
    parts: list[Signal] = [Repeats(index, state.exclude_seen, types)]
    if index:
        parts.append(RepeatTiming(index, state.exclude_seen))
    return parts


def _of_text(dataset: CDSRDataset) -> list[Signal]:
    text = dataset.item_text
    assert text
    parts: list[Signal] = [TextCosines(text, dataset.catalogue, dataset.popularity)]
    if text.rare_words is not None:
        parts.append(RareWords(text, dataset.catalogue))
    return parts


def _of_columns(state: SignalState, dataset: CDSRDataset, index: EventIndex | None) -> list[Signal]:
    parts: list[Signal] = []
    for name, is_number in state.columns:
        if is_number:
            parts.append(NumberHabits(name, numbers_of(dataset.tables, name)))
            continue
        codes = codes_of(dataset.tables, name)
        parts.append(CategoryHabits(name, codes, index))
        if index:
            parts.append(CategoryTrend(name, codes, index, dataset.catalogue))
    return parts
