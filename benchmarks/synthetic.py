"""A log of any size in two domains, with tastes and trends in it."""

import numpy as np
import pyarrow as pa
import pyarrow.compute
import pyarrow.csv

ITEMS_PER_TOPIC = 1000
START, SECONDS = 1_600_000_000, 3 * 365 * 86_400


def write_log(path, events, users, items):
    """Each user has two topics, which give 70% of their events. Within a topic, the nth item has a share of 1 / n.

    Half of an item's events fall in the months after a date of its own. Every item has an event, and users' activity
    is log-normal.
    """
    random = np.random.default_rng(0)
    topics, activity = max(items // ITEMS_PER_TOPIC, 1), random.lognormal(0, 0.8, users)
    who = random.permutation(np.arange(users).repeat(random.multinomial(events, activity / activity.sum())))
    tastes = random.integers(topics, size=(users, 2))[who, random.integers(2, size=events)]
    topic = np.where(random.random(events) < 0.7, tastes, (topics * random.random(events) ** 3).astype(int))
    what = ((items // topics) ** random.random(events) - 1).astype(int) * topics + topic
    what[:items] = np.arange(items)
    bursts = (random.random(items)[what] + random.exponential(0.05, events)) % 1
    when = np.where(random.random(events) < 0.5, bursts, random.random(events))

    def named(prefix, numbers):
        return pa.compute.binary_join_element_wise(prefix, pa.array(numbers + 10**8).cast(pa.string()), "")

    columns = {
        "user_id": named("user-", who),
        "item_id": named("item-", random.permutation(items)[what]),
        "domain": pa.array(["books", "films"]).take(random.integers(2, size=items)[what]),
        "timestamp": START + (when * SECONDS).astype(int),
    }
    pyarrow.csv.write_csv(pa.table(columns), path)
