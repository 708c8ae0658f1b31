"""Similar items rest on who chose both. Their text is in test_text.py."""

import math
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from helpers import random_log, setup

from recbole_cdsr import CDSRError, Recommender, build, train
from recbole_cdsr.ranking import related
from recbole_cdsr.ranking.clock import Clock
from recbole_cdsr.ranking.index import EventIndex

NOISE = random_log(0, users=150, events=1500, items=100)


def together(users, *items, time="2024-01-10"):
    rows = [(user, item[0], item, pd.Timestamp(time)) for user in users for item in items]
    return pd.DataFrame(rows, columns=["user_id", "domain", "item_id", "timestamp"])


@pytest.fixture(scope="module", params=["Pop", "Trending"])
def run(request, tmp_path_factory):
    """One keeps an index of events, and the other does not. Everyone has the best seller."""
    users, folder = NOISE["user_id"].unique(), tmp_path_factory.mktemp("similar")
    log = pd.concat([NOISE, together(users[:12], "a-pasta", "b-pot"), together(users, "b-best-seller")])
    build("shop", log=log, data_path=folder)
    return train(request.param, "shop", data_path=folder, run_dir=folder / "run")["run_dir"]


def listed(recommender, item, **options):
    return recommender.similar(item, **options)["similar_item_id"].tolist()


def test_a_list_has_what_the_same_people_chose_and_is_short_where_that_is_chance(run):
    recommender = Recommender.load(run)
    assert listed(recommender, "a-pasta", domain="b") == ["b-pot"]
    assert listed(recommender, "b-pot", domain="a") == ["a-pasta"]
    assert listed(recommender, "a-pasta", at="2024-01-10") == []
    of_noise = recommender.similar([f"a{number}" for number in range(100)], domain="b")
    assert len(of_noise) < 20 and "b-best-seller" not in set(of_noise["similar_item_id"])


def test_it_follows_live_events_and_forgets_with_their_people(run):
    recommender, users = Recommender.load(run), [f"new{number}" for number in range(9)]
    assert "b7" not in listed(recommender, "a3")
    recommender.observe(together(users, "a3", "b7", "b-lid", time="2024-01-28"))
    assert listed(recommender, "a3", domain="b") == ["b-lid", "b7"]
    assert listed(recommender, "b7", merge_domains=True, top_k=2) == ["b-lid", "a3"]
    recommender.forget(users)
    assert not {"b7", "b-lid"} & set(listed(recommender, "a3"))
    with pytest.raises(CDSRError, match="knows nothing of 'b-lid'"):
        recommender.similar("b-lid")


def test_strengths_are_those_of_plain_counts(monkeypatch):
    monkeypatch.setattr(related, "REACH", 2)
    monkeypatch.setattr(related, "SURPRISE", 0.1)
    histories = np.random.default_rng(0).integers(1, 31, (80, 9)).tolist()
    dataset = setup(histories, [20, 10])[1]
    finder = related.RelatedItems(EventIndex(dataset.train, dataset.catalogue, Clock(1, 1, 1, 1)), None, 7 * 10**9)
    histories = [history[:7] for history in histories]
    counts, found = Counter(item for history in histories for item in history), 0
    for item in counts:
        places = [(own, max(n for n in range(7) if own[n] == item)) for own in histories if item in own]
        both = Counter(other for own, n in places for other in set(own[max(n - 2, 0) : n + 3]) - {item})
        expected = {}
        for other, count in both.items():
            by_chance = both.total() * counts[other] / counts.total()
            is_surprise = count * math.log(count / by_chance) - count + by_chance > 0.1 * math.log(len(counts))
            if count >= 2 + ((other > 20) != (item > 20)) and count > by_chance and is_surprise:
                expected[other] = (count - by_chance) / len(places) * math.sqrt(counts[item] / counts[other])
        assert dict(zip(*finder.chosen_with(item), strict=True)) == pytest.approx(expected)
        found += len(expected)
    assert found > 50
