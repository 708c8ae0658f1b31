"""An index that has grown is one that was built from the same events."""

import numpy as np
import pytest
from helpers import tables_of

from recbole_cdsr.data.sequences import Catalogue, Sequences, offsets_of
from recbole_cdsr.ranking.candidates import Candidates
from recbole_cdsr.ranking.clock import Clock
from recbole_cdsr.ranking.decayed_counts import DecayedCounts
from recbole_cdsr.ranking.index import NO_EVENT, EventIndex
from recbole_cdsr.ranking.request import Requests

CATALOGUE = Catalogue(tables_of([[1]], [5, 4]))
KEYS = np.arange(10) % 3
TICK = 10**8  # several of these fit in the half second of a key
CLOCK = Clock(step=10 * TICK, span=40, shortest=2, silence=3)


def sequences_of(histories, rows):
    events = np.array([event[:2] for row in rows for event in histories[row]], np.int64).reshape(-1, 2)
    offsets = offsets_of([len(histories[row]) for row in rows])
    return Sequences(events[:, 1].copy(), events[:, 0].copy(), offsets, np.array(rows) + 1)


def groupings(index):
    return [index.by_item, index.by_domain, index.by_row, index.by_row_and_domain, index.by_key("kind", KEYS)]


def described(index, events):
    columns = [index.rows, index.items, index.times, index.places_in_row, index.is_first_of_item, index.repeat_gaps]
    return np.array([column[events] for column in columns] + [index.elapsed_of(events)]).tolist()


def counters(index):
    amounts = [None, lambda events: index.is_first_of_item[events], lambda events: index.repeat_gaps[events]]
    return [DecayedCounts(index, np.array([1.0, 30.0]), amount) for amount in amounts]


def counted(counts, time, domain):
    nobody = sequences_of([[]], [0])
    requests = Requests(nobody, np.array([time]), nobody.users, domain, Candidates(CATALOGUE.span(domain)))
    return counts(requests, np.float64).numpy()


@pytest.mark.parametrize(("seed", "size"), [(0, 3), (1, 3), (2, 8), (3, 400)])
def test_any_changes_give_the_index_of_the_result(seed, size):
    random = np.random.default_rng(seed)

    def new_events(count, latest):
        times = latest - random.choice([0, 0, 1, 3, 20, latest], count) * random.random(count)
        return [[int(time) * TICK, random.integers(1, 10), NO_EVENT] for time in times]

    histories = [sorted(new_events(size, 100)) for _ in range(3)]
    for number, event in enumerate(event for history in histories for event in history):
        event[2] = number
    index = EventIndex(sequences_of(histories, range(3)), CATALOGUE, CLOCK)
    carried = counters(index)
    for turn in range(25):
        latest = 100 + turn * 12 + 70 * (turn // 6)
        histories.append([])
        rows = [len(histories) - 1, *random.choice(len(histories) - 1, 2, replace=False)]
        for row in rows:
            kept = [event for event in histories[row] if turn % 4 or random.random() < 0.7]
            for event in new_events(random.integers(4), latest):
                ties = [sum(other[0] < event[0] for other in kept), sum(other[0] <= event[0] for other in kept) + 1]
                kept.insert(random.integers(*ties), event)
            histories[row] = kept
        changed = [event for row in rows for event in histories[row]]
        numbers = np.array([event[2] for event in changed], np.int64)
        numbers = index.rewrite(np.array(rows), sequences_of(histories, rows), numbers)
        for event, number in zip(changed, numbers, strict=True):
            event[2] = number

        built = EventIndex(sequences_of(histories, range(len(histories))), CATALOGUE, CLOCK)
        assert index.first_times.tolist() == built.first_times.tolist()
        for grown_groups, built_groups in zip(groupings(index), groupings(built), strict=True):
            assert described(index, grown_groups.events_of()) == described(built, built_groups.events_of())
            groups, times = random.integers(len(built_groups), size=30), random.integers(latest + 9, size=30) * TICK
            starts, ends = grown_groups.before(groups, times)
            plain = [(built.times[built_groups.events_of([g])] < t).sum() for g, t in zip(groups, times, strict=True)]
            assert (ends - starts).tolist() == plain
        time = (latest + random.integers(-30, 30)) * TICK
        for own, afresh in zip(carried, counters(built), strict=True):
            np.testing.assert_allclose(counted(own, time, turn % 2), counted(afresh, time, turn % 2), rtol=1e-9)
