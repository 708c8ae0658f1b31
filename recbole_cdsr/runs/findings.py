"""What a run says of its data and its signals: in result.json, and in words."""

from typing import Any

import numpy as np
import pandas as pd

from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.datasets.atomic import NANOSECONDS
from recbole_cdsr.errors import ON_COMMAND_LINE
from recbole_cdsr.ingest.times import are_calendar_times
from recbole_cdsr.ranking.pipeline import Pipeline
from recbole_cdsr.ranking.state import NEED_A_CALENDAR, SignalState, signals_asked

_NO_CALENDAR = "The times of this data set are counters, or have too few distinct values"
_MOST_NAMED = 5
_MANY_NEAR_TIES = 0.2


def signal_summary(pipeline: Pipeline) -> dict[str, Any]:
    if not (pipeline.state and pipeline.clock):
        return {"knows_request_time": False}
    seconds = pipeline.clock.step / NANOSECONDS
    clock = {"step_seconds": seconds, "trend_half_life_seconds": pipeline.state.trend_half_life * seconds}
    return {"knows_request_time": True, "clock": clock}


def signals_in_words(pipeline: Pipeline) -> list[str]:
    state, clock = pipeline.state, pipeline.clock
    if state and clock:
        half_life = clock.in_words(state.trend_half_life)
        return [f"Trends move in steps of {clock.in_words(1)}. The trending list's half-life is {half_life}."]
    off = [name for name in signals_asked(pipeline.config["blend"]) if name in NEED_A_CALENDAR]
    if off:
        return [f"{_NO_CALENDAR}, so these signals are off: {', '.join(off)}."]
    if state and not pipeline.blend:
        return [f"{_NO_CALENDAR}, so the trend is a plain count of training events."]
    return []


def outliers_among(dataset: CDSRDataset, events: np.ndarray | slice = slice(None)) -> dict[str, int]:
    """The users of whose events some do not count, with how many those are. The largest comes first."""
    sequences = dataset.sequences
    users = sequences.users[sequences.rows[events]][~dataset.outliers.counted[events]]
    counts = pd.Series(dataset.user_ids[users], dtype=object).value_counts()
    return {str(user): int(count) for user, count in counts.items()}


def outliers_in_words(outliers: dict[str, int]) -> list[str]:
    if not outliers:
        return []
    named = [f"{count:,} of {user!r}" for user, count in list(outliers.items())[:_MOST_NAMED]]
    if len(outliers) > _MOST_NAMED:
        named.append(f"and some of {len(outliers) - _MOST_NAMED:,} more users")
    return [
        "A user with far more events than a busy person, in all or with one item, may be a bot. "
        f"These events are therefore not trained on or counted: {', '.join(named)}."
    ]


def strays_in_words(dataset: CDSRDataset) -> list[str]:
    count = int((dataset.sequences.times > dataset.last_time).sum())
    if not count:
        return []
    events = "1 event is" if count == 1 else f"{count:,} events are"
    last = pd.Timestamp(dataset.last_time).floor("s")
    return [f"{events} dated long after all others. The present is taken to be {last} UTC, where the others end."]


def near_ties_in_words(dataset: CDSRDataset) -> list[str]:
    """Lines of one order whose times differ by a moment are taken to have that order, and predict each other."""
    train = dataset.train
    if not (dataset.whole_orders and len(train.times) and are_calendar_times(train.times)):
        return []
    gaps = np.diff(train.times)[(np.diff(train.rows) == 0) & train.can_be_target[1:]]
    share = ((gaps > 0) & (gaps < NANOSECONDS)).sum() / max(len(gaps), 1)
    if share < _MANY_NEAR_TIES:
        return []
    return [
        f"{share:.0%} of the targets come less than a second after their user's event before. If those are lines of "
        "one order, they predict each other, and the figures will be far too high. Give each order's lines one time."
    ]


def overruled_repeats_in_words(dataset: CDSRDataset) -> list[str]:
    """A rule that was chosen for a small start can cost most of a run's accuracy later."""
    derived = dataset.exclude_seen_under(None)
    rules = zip(dataset.catalogue.domains, dataset.exclude_seen, derived, dataset.repeat_shares, strict=True)
    domains = [f"{name} ({share:.0%})" for name, excluded, would, share in rules if excluded and not would]
    if not domains:
        return []
    return [
        f"Seen items stay excluded where many events are repeats: {', '.join(domains)}. To let the data decide, "
        f"refit the run with {'--exclude_seen=null' if ON_COMMAND_LINE.get() else 'exclude_seen=None'}."
    ]


def changes_in_words(
    old_rule: list[bool], old: SignalState | None, new: SignalState | None, dataset: CDSRDataset
) -> list[str]:
    """What is derived otherwise from `dataset` than it was from an earlier run's."""
    changes = []
    for domain, name in enumerate(dataset.catalogue.domains):
        if dataset.exclude_seen[domain] != old_rule[domain]:
            rule = "excluded" if dataset.exclude_seen[domain] else "candidates"
            share = dataset.repeat_shares[domain]
            changes.append(f"Seen items are now {rule} in {name}, where {share:.1%} of the events are repeats.")
    old_signals, new_signals = (state.signals if state else () for state in (old, new))
    changes += [f"The signal '{name}' is now on." for name in new_signals if name not in (*old_signals, "model")]
    changes += [f"The signal '{name}' is now off." for name in old_signals if name not in (*new_signals, "model")]
    if old and new and old.signals and set(old.event_types) != set(new.event_types):
        changes.append(f"The event types with weights of their own are now: {', '.join(new.event_types) or 'none'}.")
    if _is_fitted(new) and not _is_fitted(old):
        changes.append("The blend now has fitted weights, in place of its defaults.")
    if new and new.clock and not (old and old.clock == new.clock):
        before = f" They were {_half_lives_in_words(old)}." if old and old.clock else ""
        changes.append(f"Half-lives are now {_half_lives_in_words(new)}.{before}")
    return changes


def _is_fitted(state: SignalState | None) -> bool:
    return bool(state and state.ranker and state.ranker.is_fitted)


def _half_lives_in_words(state: SignalState) -> str:
    assert state.clock
    shortest, longest = state.clock.half_lives(2)
    return f"from {state.clock.in_words(shortest)} to {state.clock.in_words(longest)}"
