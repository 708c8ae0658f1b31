"""Each signal against a plain loop over the events."""

from collections import defaultdict
from dataclasses import replace
from math import log1p, sqrt

import numpy as np
import pytest
import scipy.sparse
import torch
from helpers import random_histories, tables_of
from hypothesis import given
from hypothesis import strategies as st

from recbole_cdsr.data.splits import SplitEvents
from recbole_cdsr.data.text import ItemText
from recbole_cdsr.datasets.atomic import NANOSECONDS as SECOND
from recbole_cdsr.datasets.sorting import distinct, stable_order
from recbole_cdsr.ranking.candidates import Candidates
from recbole_cdsr.ranking.clock import Clock
from recbole_cdsr.ranking.decayed_counts import DecayedCounts
from recbole_cdsr.ranking.index import EventIndex
from recbole_cdsr.ranking.request import Requests
from recbole_cdsr.ranking.signals import habits, neighbours, repeats, text
from recbole_cdsr.ranking.signals.evidence import FromBothHistories
from recbole_cdsr.ranking.signals.model_score import ModelScore
from recbole_cdsr.ranking.signals.timing import ItemTiming
from recbole_cdsr.ranking.signals.trend import Trend
from recbole_cdsr.ranking.sources.leaders import Leaders
from recbole_cdsr.ranking.sources.lists import RepeatSource, TrendingSource
from recbole_cdsr.ranking.sources.standard_scores import StandardScores, StandardVectors, standard_scores
from recbole_cdsr.ranking.top import top

CLOCK = Clock(step=10, span=40, shortest=1.5, silence=3)
START, DAY = 1_700_000_000 * SECOND, 86_400 * SECOND
seeds = st.integers(0, 10**6)


class World:
    """Random events with ties, repeats, silences and two types, and requests at random times."""

    def __init__(self, seed, typed=False):
        random = np.random.default_rng(seed)
        split = SplitEvents(tables_of(random_histories(seed, 12, [7, 6]), [7, 6]), "none")
        self.catalogue, sequences = split.catalogue, split.sequences
        times = random.choice(random.integers(0, 500, 30), len(sequences.items))
        types = random.integers(2, size=len(times)).astype(np.int8) if typed else None
        self.sequences = sequences = replace(
            sequences,
            items=random.integers(1, 14, len(times)),
            times=times[np.lexsort([times, sequences.rows])],
            types=types,
            is_target=None if types is None else types == 0,
        )
        self.events = list(zip(sequences.rows, sequences.items, sequences.times, strict=True))
        self.index = EventIndex(sequences, self.catalogue, CLOCK)
        rows, self.domain = random.integers(len(sequences), size=6), int(random.integers(2))
        histories = sequences.take(rows)
        times = np.where(random.random(6) < 0.5, random.integers(0, 600, 6), histories.times[histories.offsets[1:] - 1])
        histories = histories.keep(histories.times <= times[histories.rows])
        self.requests = Requests(
            histories, times, histories.users, self.domain, Candidates(self.catalogue.span(self.domain))
        )
        self.sample = random.integers(self.requests.width, size=(6, 4))
        self.items = range(self.requests.span.start, self.requests.span.stop)

    def age(self, earlier, later):
        """In steps, with each silence cut short."""
        steps = sorted(
            {time // CLOCK.step for *_, time in self.events if earlier <= time < later} | {later // CLOCK.step}
        )
        return np.minimum(np.diff(steps), CLOCK.silence).sum()

    def count(self, times, now, half_life):
        return sum(0.5 ** (self.age(time, now) / half_life) for time in times if time // CLOCK.step < now // CLOCK.step)

    def times_of(self, item):
        return sorted(time for _, other, time in self.events if other == item)

    def check(self, signal, plain):
        """`plain(history, time, item)` gives one item's values."""
        requests, evidence = self.requests, signal(self.requests)
        expected = [
            [plain(requests.histories.take(np.array([row])), time, item) for item in self.items]
            for row, time in enumerate(requests.times)
        ]
        expected, close = np.array(expected, dtype=float).transpose(2, 0, 1), {"atol": 1e-4, "rtol": 1e-4}
        assert len(expected) == len(signal.features)
        everything = np.tile(np.arange(requests.width), (len(requests), 1))
        np.testing.assert_allclose(evidence.features_of(everything), expected, **close)
        of_sample = np.take_along_axis(expected, self.sample[None], axis=2)
        np.testing.assert_allclose(evidence.features_of(self.sample), of_sample, **close)


def log_gap(gap):
    return log1p(max(gap, 0) * 16 / CLOCK.step)


def recency(gap):
    return max(log1p(8 * CLOCK.span * 16) - log_gap(gap), 0)


@given(seeds, st.booleans())
def test_trend(seed, typed):
    world, half_lives = World(seed, typed), CLOCK.half_lives(5)
    bought = world.sequences.of_target_types()

    def plain(history, now, item):
        times = world.times_of(item)
        levels = np.log1p([world.count(times, now, half_life) / 0.1 for half_life in half_lives])
        bursts = [max(levels[n] - levels[n + 2] + 1, 0) * min(levels[n], 1) for n in range(3)]
        newness = [world.count(times[:1], now, half_lives[n]) for n in (1, 3)]
        targets = [log1p(world.count(bought.times[bought.items == item], now, half_lives[n]) / 0.1) for n in (2, 4)]
        return [*levels, *levels**2 / 8, *bursts, *newness, *targets[: 2 * typed]]

    world.check(Trend(world.index, Leaders(world.index, half_lives[:1])), plain)


@given(seeds)
def test_the_leaders_are_the_items_that_trend_most(seed):
    world = World(seed)
    strengths, items = Leaders(world.index, np.array([2.0]))(world.requests, 3)
    for now, own_strengths, own_items in zip(world.requests.times, strengths, items, strict=True):
        counts = np.array([world.count(world.times_of(item), now, 2.0) for item in world.items])
        is_proposed = own_strengths > 0
        np.testing.assert_allclose(counts[own_items[is_proposed]], np.sort(counts[counts > 0])[::-1][:3])


@given(seeds)
def test_the_timing_of_an_item(seed):
    world = World(seed)

    def plain(history, now, item):
        times = [time for time in world.times_of(item) if time < now]
        chosen = [times[-back:][:1] if len(times) >= back else [] for back in (1, 3, 10)] + [times[:1]]
        gaps = [[min(now - time, (world.age(time, now) + 1) * CLOCK.step) for time in each] for each in chosen]
        return [log1p(len(times)), *(sum(map(recency, each)) for each in gaps)]

    world.check(ItemTiming(world.index), plain)


@given(seeds, st.booleans())
def test_the_timing_of_repeats(seed, excluded):
    world = World(seed, typed=True)
    gaps_of_everyone = []
    for place, (row, item, time) in enumerate(world.events):
        earlier = [then for other_row, other, then in world.events[:place] if (other_row, other) == (row, item)]
        gaps_of_everyone.append((item, time, time - earlier[-1] if earlier else 0))

    def plain(history, now, item):
        in_domain = [place for place, other in enumerate(history.items) if other in world.items]
        places = [
            place for place in in_domain if history.items[place] == item and not (excluded and history.is_target[place])
        ]
        of_the_user, times = [0] * 6, history.times[places]
        if places:
            of_the_user = [
                recency(now - times[-1]),
                recency(now - times[0]),
                log1p(sum(place > places[-1] for place in in_domain)),
                log_gap(times[-1] - times[-2:][0]),
                log_gap((times[-1] - times[0]) / max(len(times) - 1, 1)),
                log_gap([*history.times, now][places[-1] + 1] - times[-1]),
            ]
        weighed = [
            (world.count([time], now, CLOCK.span), gap) for other, time, gap in gaps_of_everyone if other == item
        ]
        events, repeated = sum(weight for weight, _ in weighed), sum(weight for weight, gap in weighed if gap)
        gap_sum = sum(weight * log_gap(gap) for weight, gap in weighed)
        return [*of_the_user, repeated / (events + 3), gap_sum / (repeated + 1), repeated / (repeated + 1)]

    world.check(repeats.RepeatTiming(world.index, (excluded, excluded)), plain)


@given(seeds)
def test_habits_in_a_category(seed):
    world, codes = World(seed), np.append(0, np.random.default_rng(seed).integers(4, size=13))

    def of_the_user(history, now, item):
        backs = [back for back, other in enumerate(history.items[::-1]) if codes[other] == codes[item] > 0]
        counts = [log1p(sum(decay**back for back in backs)) for (decay,) in habits.DECAYS]
        return [*counts, recency(now - history.times[::-1][backs[0]]) if backs else 0]

    def of_everyone(history, now, item):
        past = sorted((time, place, other) for place, (_, other, time) in enumerate(world.events) if time < now)
        latest = [other for *_, other in past if other in world.items and codes[other] == codes[item] > 0][-3:]
        share = sum(0.99**back for back, other in enumerate(latest[::-1]) if other == item) / max(len(latest), 1)
        backs = [back for back, other in enumerate(history.items[::-1][:8]) if codes[other] == codes[item]]
        return [log1p(sum(habits.STEP_DECAY**back for back in backs) * share / habits.FLOOR)]

    world.check(habits.CategoryHabits("brand", codes, world.index), of_the_user)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(habits, "EVENTS_PER_VALUE", 3)
        world.check(habits.CategoryTrend("brand", codes, world.index, world.catalogue), of_everyone)


@given(seeds)
def test_habits_in_a_price(seed):
    world, prices = World(seed), np.random.default_rng(seed).choice([np.nan, 0, 2.5, 40, 900], 14)
    logs = np.arcsinh(prices)

    def plain(history, now, item):
        known = [(back, logs[other]) for back, other in enumerate(history.items[::-1]) if not np.isnan(logs[other])]
        above = np.zeros(2)
        if known and not np.isnan(logs[item]):
            backs, values = np.array(known).T
            above = logs[item] - np.array([np.average(values, weights=decay**backs) for decay in (0.98, 0.7)])
        return [np.nan_to_num(logs[item]), np.isnan(logs[item]), *above, *abs(above)]

    world.check(habits.NumberHabits("price", prices), plain)


@given(seeds)
def test_a_signal_from_both_histories_is_that_of_each(seed):
    world = World(seed)
    signal, requests = neighbours.Neighbours(world.index), world.requests
    own = replace(requests, histories=requests.histories.in_domain(world.catalogue, world.domain))
    expected = np.concatenate([signal(each).features_of(world.sample) for each in (requests, own)])
    np.testing.assert_allclose(FromBothHistories(signal)(requests).features_of(world.sample), expected, rtol=1e-5)


@given(seeds, st.booleans(), st.booleans())
def test_repeats(seed, typed, excluded):
    world = World(seed, typed)

    def plain(history, now, item):
        own = history.in_domain(world.catalogue, world.domain)
        events = list(enumerate(zip(own.items[::-1], own.times[::-1], own.can_be_target[::-1], strict=True)))
        had = [
            (back, now - time)
            for back, (other, time, is_target) in events
            if other == item and is_target and not excluded
        ]
        viewed = [back for back, (other, _, is_target) in events if other == item and not is_target]
        earlier = [(back, age) for back, age in had if age > 0]
        return [
            bool(earlier),
            *(log1p(sum(0.5 ** (back / half_life) for back, _ in earlier)) for half_life in repeats.HALF_LIVES),
            *(
                log1p(sum(0.5 ** (back / half_life) for back in viewed))
                for half_life in repeats.HALF_LIVES[: 9 * typed]
            ),
            *(log1p(sum(0.5 ** (age / CLOCK.step / life) for _, age in earlier)) for life in CLOCK.half_lives(3)),
            log1p(len(had) - len(earlier)),
            bool(earlier) * log1p(sum(time < now for time in world.times_of(item))) / 2,
        ]

    world.check(
        repeats.Repeats(world.index, (excluded, excluded), [repeats.EventType("view", 1, False)] if typed else []),
        plain,
    )


@given(seeds)
def test_neighbours(seed):
    world, half_lives = World(seed), CLOCK.half_lives(3)
    limits = {"HISTORY_EVENTS": 5, "EVENTS_PER_ITEM": 4, "NEIGHBOURS": 3, "EVENTS_PER_NEIGHBOUR": 2, "BESIDE_EVENTS": 3}

    def plain(history, now, item):
        past = [(time, place, row, other) for place, (row, other, time) in enumerate(world.events) if time < now]
        likeness, sums = defaultdict(float), np.zeros(5)
        for back, shared in enumerate(history.items[::-1][:5]):
            links = sorted(event for event in past if event[3] == shared)
            for then, place, row, _ in links[-4:]:
                if world.sequences.users[row] == history.users[0]:
                    continue
                theirs = [event for event in past if event[2] == row]
                likeness[row] += neighbours.STEP_DECAY**back / sqrt(len(links) * len(theirs))
                for time, other_place, _, other in theirs:
                    if other == item and back < 3 and 0 < abs(other_place - place) <= neighbours.BESIDE_REACH:
                        closeness = 1 / min(len(links), 4) / abs(other_place - place) / neighbours.BESIDE_FLOOR
                        sums[3] += closeness * 0.3**back
                        sums[4] += closeness * 0.7**back * (abs(time - then) < half_lives[0] * CLOCK.step / 2)
        nearest = sorted(likeness, key=lambda row: (-np.float32(likeness[row]), row))[:3]
        for row in nearest:
            share = likeness[row] / sum(likeness[each] for each in nearest) / neighbours.FLOOR
            for time, _, _, other in [event for event in past if event[2] == row and event[3] in world.items][-2:]:
                sums[:3] += (other == item) * share * 0.5 ** (world.age(time, now) / half_lives)
        return np.log1p(sums)

    with pytest.MonkeyPatch.context() as patch:
        for name, limit in limits.items():
            patch.setattr(neighbours, name, limit)
        world.check(neighbours.Neighbours(world.index), plain)


@given(seeds, st.booleans())
def test_text_likeness(seed, with_words):
    world, vectors = World(seed), np.random.default_rng(seed).normal(size=(14, 3)).astype(np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    vectors[[0, 2, 9]] = 0

    words = scipy.sparse.random_array((14, 9), density=0.3, format="csr", dtype=np.float32, random_state=seed)

    def plain(history, now, item):
        cosines, shared, rows = [], [], words.toarray()
        for (decay,) in text.DECAYS:
            weighed = [(decay**back, other) for back, other in enumerate(history.items[::-1])]
            mean = sum((weight * vectors[other] for weight, other in weighed), np.zeros(3))
            cosines.append(mean @ vectors[item] / max(np.linalg.norm(mean), 1e-12))
            shared.append(sum(weight * rows[other] @ rows[item] for weight, other in weighed))
        return [cosines[0], *shared, *np.log1p(np.array(shared) / text.FLOOR)] if with_words else cosines

    item_text = ItemText(None, vectors, words if with_words else None)
    cosines = text.TextCosines(item_text, world.catalogue, np.ones(14))
    world.check(cosines, lambda *request: plain(*request)[: len(cosines.features)])
    if with_words:
        world.check(text.RareWords(item_text, world.catalogue), lambda *request: plain(*request)[1:])


def test_a_models_scale_does_not_matter_and_what_it_does_not_know_scores_zero():
    world, trained = World(0), np.arange(14) % 3 > 0
    row = np.array([9.0, -1, 0, 2, 0.5, 1, 3])[: world.requests.width]
    own = row[trained[world.requests.span]]

    def plain(history, now, item):
        standard = (row[item - world.items[0]] - own.mean()) / own.std() * (trained[item] or item in (3, 9))
        return [standard, max(standard - 2, 0)]

    scores = torch.tensor(row).float() * torch.logspace(-2, 3, 6)[:, None] + 1
    marks = (torch.from_numpy(each[world.requests.span]) for each in (trained, trained | np.isin(range(14), [3, 9])))
    columns = torch.arange(world.requests.width)
    found = StandardScores(standard_scores(scores, *marks), None, columns, None, columns, None)
    world.requests = replace(world.requests, model_scores=found)
    world.check(ModelScore(), plain)


@pytest.mark.parametrize("trained_items", [0, 1, 3, 40])
def test_standard_vectors_give_the_standard_scores(trained_items):
    torch.manual_seed(0)
    queries, items, places = torch.randn(5, 8), torch.randn(50, 8) + 3, torch.randperm(50)
    marks = places < trained_items, places < trained_items + 5 * (trained_items > 1)
    vectors = StandardVectors(items, *marks)
    expected = standard_scores(queries @ items.T, *marks)
    torch.testing.assert_close(vectors.queries(queries) @ vectors.items.T, expected, atol=1e-4, rtol=1e-4)


def test_the_example_in_the_index_is_true():
    split = SplitEvents(tables_of([[1, 2, 1, 2, 1, 2]], [2]), "none")
    times = np.array([12, 12, 25, 31, 500, 510])
    index = EventIndex(replace(split.sequences, times=times), split.catalogue, CLOCK)
    assert index.elapsed_of(np.arange(6)).tolist() == [0, 0, 1, 2, 5, 6]
    assert index.elapsed_at(np.array([40])) == 3


def test_counts_carried_over_thousands_of_half_lives_are_those_of_a_plain_sum():
    world, clock = World(1), replace(CLOCK, step=1, silence=500)
    counts = DecayedCounts(EventIndex(world.sequences, world.catalogue, clock), np.array([0.1, 50]))
    for now in (100, 101, 300, 560, 200):
        found = counts(replace(world.requests.take(slice(0, 1)), times=np.array([now])), np.float64)[:, 0]
        ages = [[now - time for time in world.times_of(item) if time < now] for item in world.items]
        expected = [[sum(0.5 ** (age / life) for age in own) for own in ages] for life in (0.1, 50)]
        np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-300)


@given(st.lists(st.integers(0, 5) | st.integers(0, 2**63 - 1)))
def test_quick_orders_are_the_plain_ones(keys):
    keys = np.array(keys, dtype=np.int64)
    assert stable_order(keys).tolist() == keys.argsort(kind="stable").tolist()
    assert distinct(keys).tolist() == np.unique(keys).tolist()


@pytest.mark.parametrize(("width", "count"), [(5, 9), (1000, 3), (2011, 10)])
def test_the_top_of_wide_rows_is_the_plain_one(width, count):
    scores = torch.randn(40, width, generator=torch.Generator().manual_seed(0))
    scores[0, -1], scores[1, 2:], scores[2] = 9, -torch.inf, scores[2].round()
    values, columns = top(scores, count)
    assert torch.equal(values, scores.topk(min(count, width)).values) and torch.equal(values, scores.gather(1, columns))
    assert columns.sort().values.diff().all()


@given(seeds)
def test_the_lists(seed):
    world = World(seed, typed=True)
    requests, own = world.requests, world.requests.histories.in_domain(world.catalogue, world.domain)
    source = TrendingSource(world.index, 2.0, np.zeros(14))
    trending = source(requests).values
    counts = np.array([[world.count(world.times_of(item), now, 2.0) for item in world.items] for now in requests.times])
    np.testing.assert_allclose(trending.exp(), counts, rtol=1e-4)
    for row, scores in enumerate(RepeatSource(source, 4.0)(requests).values.numpy()):
        history, had = own.take(np.array([row])), np.zeros(len(scores))
        for back, (item, is_target) in enumerate(zip(history.items[::-1], history.is_target[::-1], strict=True)):
            had[item - world.items[0]] += is_target * 0.5 ** (back / 4)
        keys = (np.where(had > 0, 1000 + had, counts[row]))[np.argsort(scores)]
        assert (np.diff(keys) > -1e-4).all()


def test_the_clock_follows_the_bulk_of_the_events():
    random = np.random.default_rng(0)
    years, days = (
        START + random.integers(3650, size=20_000) * DAY,
        START + random.integers(9 * 86_400, size=20_000) * SECOND,
    )
    assert Clock.of(years).step == DAY and Clock.of(years).half_lives(2).round().tolist() == pytest.approx(
        [3, 1750], abs=9
    )
    assert Clock.of(days).step == 300 * SECOND
    with_strays = Clock.of(np.append(days, [0, START + 5000 * DAY]))
    assert (with_strays.step, with_strays.span) == (Clock.of(days).step, pytest.approx(Clock.of(days).span, abs=2))
    assert Clock.of(np.arange(5000) * SECOND) is None
    assert Clock.of(np.append(np.full(5000, START), years[:20])) is None
