"""What a blend needs in order to say how likely a user is to take an item within a period."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from recbole_cdsr.ranking.ranker import Ranker
from recbole_cdsr.ranking.request import HISTORY_REACH, Requests

PERIODS_BACK = (0.5, 1, 4, 16)
_VISITS_IN_A_PERIOD = 28  # events in the same such part of a period are one visit
ACTIVITY = (
    *(f"{counted}_in_{periods}_periods" for counted in ("events", "visits", "own_visits") for periods in PERIODS_BACK),
    "periods_since_last_event",
    "periods_since_first_event",  # of the events within reach
)
OF_A_SHORTLIST = ("best", "sum")


@dataclass(frozen=True)
class Horizon:
    length: int
    """In nanoseconds."""
    users: int
    """Those who have a training event."""
    any_item: Ranker | None = None
    """The log-odds that a user takes anything in the domain, from `summary_of` the shortlist and the request."""


def activity_of(requests: Requests, horizon: int) -> dict[str, np.ndarray]:
    """How much each user has done lately, in all domains and in the request's own. All values are logs."""
    ages = np.maximum(requests.times[requests.rows] - requests.histories.times, 0) / horizon
    events, own = np.flatnonzero(requests.steps_back < HISTORY_REACH), requests.own
    own_events = own.events[own.steps_back < HISTORY_REACH]
    counted = [events, *(_last_of_each_visit(each, requests.rows, ages) for each in (events, own_events))]
    values = [
        np.bincount(requests.rows[each], ages[each] <= periods, len(requests))
        for each in counted
        for periods in PERIODS_BACK
    ]
    oldest_steps = np.minimum(requests.histories.lengths, HISTORY_REACH)[requests.rows] - 1
    for steps_back in (0, oldest_steps):
        values.append(np.bincount(requests.rows, ages * (requests.steps_back == steps_back), len(requests)))
    return dict(zip(ACTIVITY, np.log1p(values), strict=True))


def _last_of_each_visit(events: np.ndarray, rows: np.ndarray, ages: np.ndarray) -> np.ndarray:
    visits = np.floor(ages[events] * _VISITS_IN_A_PERIOD)
    return events[(np.diff(visits, append=-1) != 0) | (np.diff(rows[events], append=-1) != 0)]


def summary_of(log_odds: Tensor) -> Tensor:
    """[B, 2] from a shortlist's [B, K]: the logs of its best probability, and of the sum of all."""
    probabilities = log_odds.sigmoid()
    return torch.stack([probabilities.amax(1), probabilities.sum(1)], dim=1).clamp(min=1e-9).log()
