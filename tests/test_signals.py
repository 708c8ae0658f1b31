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
from recbole_cdsr.ranking.signals import neighbours, repeats, text
from recbole_cdsr.ranking.signals.model_score import ModelScore
from recbole_cdsr.ranking.signals.trend import Trend
from recbole_cdsr.ranking.sources.lists import RepeatSource, TrendingSource
from recbole_cdsr.ranking.sources.standard_scores import StandardVectors, standard_scores
from recbole_cdsr.ranking.top import top
from recbole_cdsr.ranking.weights import Weights
from recbole_cdsr.training.calibration.newton import Examples, Precisions, SoftmaxFit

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
        self.sample = np.sort(random.integers(self.requests.width, size=(6, 4)))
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
        expected = torch.tensor(np.array(expected, dtype=float)).float().mT
        columns, close = torch.arange(requests.width).expand(len(requests), -1), {"atol": 1e-4, "rtol": 1e-4}
        torch.testing.assert_close(evidence.at(columns), expected, **close)
        weights = torch.linspace(-1, 2, len(requests) * len(signal.features)).view(len(requests), -1)
        evidence.add_to(scores := torch.ones(len(requests), requests.width), weights)
        torch.testing.assert_close(scores, 1 + (weights[:, :, None] * expected).sum(1), **close)
        candidates = Candidates(requests.span, self.sample)
        scored = None if requests.model_scores is None else candidates.narrow(requests.model_scores)
        signal(replace(requests, candidates=candidates, model_scores=scored)).add_to(few := torch.ones(6, 4), weights)
        counts = np.diff(self.sample, prepend=-1) > 0
        torch.testing.assert_close(few[counts], candidates.narrow(scores)[counts], **close)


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

    world.check(Trend(world.index), plain)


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

    world.check(text.TextLikeness(ItemText(None, vectors, words if with_words else None), world.catalogue), plain)


def test_a_models_scale_does_not_matter_and_what_it_does_not_know_scores_zero():
    world, trained = World(0), np.arange(14) % 3 > 0
    row = np.array([9.0, -1, 0, 2, 0.5, 1, 3])[: world.requests.width]
    own = row[trained[world.requests.span]]

    def plain(history, now, item):
        standard = (row[item - world.items[0]] - own.mean()) / own.std() * (trained[item] or item in (3, 9))
        return [standard, max(standard - 2, 0)]

    scores = torch.tensor(row).float() * torch.logspace(-2, 3, 6)[:, None] + 1
    marks = (torch.from_numpy(each[world.requests.span]) for each in (trained, trained | np.isin(range(14), [3, 9])))
    world.requests = replace(world.requests, model_scores=standard_scores(scores, *marks))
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


def test_the_fit_finds_the_optimum_of_the_plain_loss():
    torch.manual_seed(0)
    facts, values = torch.randn(600, 3).sign(), torch.randn(600, 4, 10)
    facts[:, 0], values[:, 0, 0], values[:, 1, 0] = 1, values[:, 0, 0] + 1, values[:, 1, 0] + facts[:, 1]
    offsets, defaults = torch.rand(600, 10).log(), np.array([0.5, 0, 3, 0])
    offsets[:, -1] = -torch.inf
    standard = torch.cat([facts[:, :1], (facts - facts.mean(0))[:, 1:] / facts.std(0, correction=0)[1:]], dim=1)

    def plain(rows, kept):
        matrix = torch.zeros(3, 4, requires_grad=True)

        def loss():
            optimiser.zero_grad()
            logits = torch.einsum("ng,gf,nfk->nk", standard, matrix * kept, values) + offsets
            prior = 3 * (matrix[0] - torch.tensor(defaults)).square().sum() + 100 * matrix[1:].square().sum()
            (total := prior / 2 - logits.log_softmax(1)[rows, 0].sum()).backward()
            return total

        optimiser = torch.optim.LBFGS([matrix], max_iter=200, line_search_fn="strong_wolfe")
        optimiser.step(loss)
        return standard @ (matrix.detach() * kept)

    blocks = [Examples(facts, values, offsets).take(rows) for rows in torch.arange(600).split(150)]
    fit = SoftmaxFit([blocks[:2], blocks[2:]], Weights.constant(defaults, 3), Precisions(3, 100))
    for without, kept in ((slice(0), [1, 1, 1, 1]), (slice(0, 1), [0, 1, 1, 1])):
        for weights, rows in zip(fit.with_halves(without), (slice(600), slice(300), slice(300, 600)), strict=True):
            torch.testing.assert_close(weights.of(facts.numpy()), plain(rows, torch.tensor(kept)), atol=0.01, rtol=0)
    assert (weights.of(facts.numpy() * 50) == weights.of(facts.numpy())).all()  # no weight is extrapolated
