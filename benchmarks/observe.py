"""What `observe` costs, on synthetic logs of several sizes, under ABXILive. Its time does not depend on the weights, so
nothing is trained.
"""

import argparse
import tempfile
import time
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from common import apart, peak_gigabytes, timed
from scale import EVENTS_PER_ITEM, EVENTS_PER_USER
from synthetic import write_log

from recbole_cdsr import Recommender, build
from recbole_cdsr.model.isolation import new_model
from recbole_cdsr.ranking.pipeline import Pipeline, derived_state
from recbole_cdsr.runs.configuration import CDSRConfig
from recbole_cdsr.training.run import checked_dataset

HOUR = pd.Timedelta(hours=1)


def build_once(folder, name, events):
    if not (folder / name).exists():
        with tempfile.TemporaryDirectory() as scratch:
            log = Path(scratch, "log.csv")
            write_log(log, events, events // EVENTS_PER_USER, events // EVENTS_PER_ITEM)
            build(name, log=log, data_path=folder)


def untrained(folder, name):
    settings = {"data_path": str(folder), "use_gpu": False, "eval_args": {"split": "none"}}
    config = CDSRConfig("ABXILive", name, config_dict=settings)
    dataset = checked_dataset(config, None)
    model = new_model(config, dataset).eval()
    return Pipeline(config, dataset, model, derived_state(config, dataset), serving=True)


class Traffic:
    """Users and items take part as often as they do in the stored events."""

    def __init__(self, tables, last_time):
        self._tables, self._now = tables, pd.Timestamp(last_time)
        self._random, self._numbers = np.random.default_rng(0), count()

    def events(self, size):
        tables = self._tables
        users, items = (self._random.choice(tables.events[name].to_numpy(), size) for name in ("user", "item"))
        items = tables.items.take(items)
        times = self._now + pd.to_timedelta(1 + np.arange(size), "ms")
        self._now = times[-1]
        domains = np.array(tables.domains)[items["domain"]]
        columns = {"user_id": tables.users.take(users), "item_id": items["item_id"].array, "domain": domains}
        return pd.DataFrame(columns | {"timestamp": times})

    def newcomer(self):
        number = next(self._numbers)
        return self.events(1).assign(user_id=f"visitor-{number}", item_id=f"novelty-{number}")

    def late_event(self):
        return self.events(1).assign(timestamp=self._now - HOUR)

    def listed_item(self):
        return self.newcomer()[["item_id", "domain"]]


def measure(folder, name):
    """The median of each case in milliseconds, alone and with the request that follows it."""
    torch.set_num_threads(1)
    pipeline = untrained(folder, name)
    recommender = Recommender(pipeline, quiet=True)
    traffic = Traffic(pipeline.dataset.tables, recommender.last_time)
    began = time.perf_counter()
    recommender.prepare()
    figures = {"prepare(), once": (1000 * (time.perf_counter() - began), np.nan)}

    def median_of(make, repeats, argument="events"):
        seconds = []
        for _ in range(repeats):
            arguments, asking = {argument: make()}, traffic.events(1).iloc[0]
            observing = timed(lambda: recommender.observe(**arguments))  # noqa: B023
            seconds.append((observing, timed(lambda: recommender.recommend(asking.domain, users=[asking.user_id]))))  # noqa: B023
        return 1000 * np.median(seconds, axis=0)

    figures["an event"] = median_of(lambda: traffic.events(1), 100)
    figures["an event of a new user with a new item"] = median_of(traffic.newcomer, 30)
    figures["an event that is an hour late"] = median_of(traffic.late_event, 30)
    figures["1,000 events"] = median_of(lambda: traffic.events(1000), 10)
    figures["a row of an item file"] = median_of(traffic.listed_item, 3, "items")
    return pd.DataFrame(figures, index=["ms", "ms of the next request"]).T, peak_gigabytes()


def main():
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--events", type=int, nargs="+", default=[170_000, 10_000_000])
    options.add_argument("--data_path", type=Path, help="a folder that keeps the data sets for the next time")
    given = options.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for events in given.events:
            folder, name = given.data_path or Path(scratch), f"events_{events}"
            apart(build_once, folder, name, events)
            figures, gigabytes = apart(measure, folder, name)
            print(f"\n{events:,} stored events, with a peak of {gigabytes:.1f} GB")
            print(figures.to_string(float_format="{:.1f}".format, na_rep=""), flush=True)


if __name__ == "__main__":
    main()
