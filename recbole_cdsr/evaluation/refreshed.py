"""Ranks in lists that are made now and then, and know nothing that has happened since."""

import numpy as np
import pandas as pd

from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.data.targets import Targets
from recbole_cdsr.evaluation.ranks import evaluate_targets
from recbole_cdsr.ingest.times import are_calendar_times
from recbole_cdsr.ranking.pipeline import Pipeline


def daily_refreshes(dataset: CDSRDataset, times: np.ndarray, first_served: int) -> np.ndarray | None:
    """The last refresh up to each time, or None where times are counters, which have no days.

    Lists are made when the run is first served, and then at each midnight of the data set's zone.
    """
    if not are_calendar_times(dataset.last_time):
        return None
    zone = dataset.tables.manifest.get("choices", {}).get("timezone") or "UTC"
    local = pd.to_datetime(times, unit="ns", utc=True).tz_convert(zone)
    # Where the clocks change at midnight, a day has two of them or none.
    midnights = local.floor("D", ambiguous=np.ones(len(times), dtype=bool), nonexistent="shift_forward").asi8
    return np.where(times >= first_served, np.maximum(midnights, first_served), midnights)


def refreshed_ranks(pipeline: Pipeline, live: Targets, live_ranks: np.ndarray, refreshes: np.ndarray) -> np.ndarray:
    """The rank of each target in the list that was made at its refresh."""
    targets = live.as_of(refreshes)
    # In a log of dates, the request at midnight is the live one.
    stale = np.flatnonzero((targets.times != live.times) | (targets.history_ends != live.history_ends))
    ranks = live_ranks.copy()
    if len(stale):
        ranks[stale] = evaluate_targets(pipeline, targets.take(stale)).ranks
    return ranks
