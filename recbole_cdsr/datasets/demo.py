"""A small synthetic data set in which one domain helps to predict another."""

import numpy as np
import pandas as pd

from recbole_cdsr.datasets.atomic import NANOSECONDS, Relations, Tables

DEMO_USERS = 1000
_DAY = 86_400
_START = 1_704_067_200  # 2024-01-01


def _planted_relations(items: pd.DataFrame, topics: int, items_per_topic: int) -> Relations:
    """An item has a topic, is viewed with the next of that topic, and is bought with its like in the next domain."""
    rows, ids = np.arange(len(items)), items["item_id"].to_numpy()
    tails = {
        "topic": [f"topic-{topic:02}" for topic in rows // items_per_topic % topics],
        "also_viewed": ids[np.roll(rows.reshape(-1, items_per_topic), -1, axis=1).flatten()],
        "also_bought": np.roll(ids, -topics * items_per_topic),
    }
    triples = [pd.DataFrame({"head_id": ids, "relation_id": name, "tail_id": tail}) for name, tail in tails.items()]
    return Relations(pd.concat(triples, ignore_index=True), pd.DataFrame({"item_id": ids, "entity_id": ids}))


def generate_demo(
    domains: tuple[str, ...] = ("books", "films"),
    users: int = DEMO_USERS,
    topics: int = 20,
    items_per_topic: int = 15,
    seed: int = 0,
) -> Tables:
    """Users wander through topics that all domains share.

    A user has three favourite topics. Most events stay on the topic of the event before, whatever its domain, so
    the latest event in any domain is the best clue to the next. One user in ten keeps to one domain.
    """
    random = np.random.default_rng(seed)
    per_domain = topics * items_per_topic
    appeal = 1 / np.sqrt(np.arange(1, items_per_topic + 1))
    rows = []
    for user in range(users):
        favourites = random.choice(topics, 3, replace=False)
        visited = [user // 10 % len(domains)] if user % 10 == 0 else list(range(len(domains)))
        topic, time, seen = favourites[0], _START + random.integers(200) * _DAY, set()
        for _ in range(random.integers(8, 25)):
            if random.random() < 0.25:
                topic = random.choice(favourites) if random.random() < 0.6 else random.integers(topics)
            within_topic = random.choice(items_per_topic, p=appeal / appeal.sum())
            item = random.choice(visited) * per_domain + topic * items_per_topic + within_topic
            time += random.integers(60, 14 * _DAY)
            if item not in seen:
                seen.add(item)
                rows.append((user, item, time * NANOSECONDS))
    items = [
        (index, f"{domain}-{topic:02}-{number:02}")
        for index, domain in enumerate(domains)
        for topic in range(topics)
        for number in range(items_per_topic)
    ]
    catalogue = pd.DataFrame(items, columns=["domain", "item_id"])
    return Tables(
        list(domains),
        pd.Index([f"u{user:04}" for user in range(users)]),
        catalogue,
        pd.DataFrame(rows, columns=["user", "item", "time"]),
        {"description": "Synthetic data, generated from a fixed seed.", "settings": {}, "ties": {"order": "file"}},
        relations=_planted_relations(catalogue, topics, items_per_topic),
    )
