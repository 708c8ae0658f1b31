"""What signals cost at 1 and 10 million events, and text at 1 million titles. Each step has its own process."""

import time

import numpy as np
import pandas as pd
from common import apart, peak_gigabytes, timed

from recbole_cdsr.config.configurator import LayeredConfig
from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.data.text import ItemText
from recbole_cdsr.datasets.atomic import Tables
from recbole_cdsr.evaluation.ranks import evaluate_targets
from recbole_cdsr.model.registry import find_model
from recbole_cdsr.ranking.pipeline import Pipeline, derived_state

ITEMS, TARGETS = 100_000, 2048


def tables_of(events, items):
    """Three years, with a user for every 20 events. One item has a tenth of the events, and one bot another tenth."""
    random = np.random.default_rng(0)
    users = np.sort(random.integers(events // 20, size=events) * (random.random(events) > 0.1))
    times = random.integers(1_600_000_000, 1_700_000_000, events) * 10**9
    chosen = random.integers(items, size=events) * (random.random(events) > 0.1)
    users = pd.factorize(users)[0]
    log = pd.DataFrame({"user": users, "item": chosen, "time": times[np.lexsort([times, users])]})
    catalogue = pd.DataFrame({"domain": np.arange(items) * 2 // items, "item_id": np.arange(items).astype(str)})
    names = pd.Index(np.arange(users.max() + 1).astype(str))
    return Tables(["a", "b"], names, catalogue, log, {"settings": {}, "ties": {"order": "file"}})


def measure_signals(events):
    config = LayeredConfig(find_model("Trending"), "scale", {"blend": True, "exclude_seen": False, "use_gpu": False})
    dataset = CDSRDataset(config, tables_of(events, ITEMS))
    model, targets, before = config.model_class(config, dataset), dataset.targets("test"), peak_gigabytes()
    targets = targets.take(np.linspace(0, len(targets) - 1, TARGETS).astype(int))  # the bot's is the first
    started = time.perf_counter()
    pipeline = Pipeline(config, dataset, model, derived_state(config, dataset))
    for domain in range(2):
        pipeline.scores(pipeline.requests(dataset.sequences.take(np.array([1])), domain))
    ready = time.perf_counter() - started
    ranking = timed(lambda: evaluate_targets(pipeline, targets))
    return (
        f"{events:,} events: ready in {ready:.1f} s, {ranking / TARGETS * 1000:.2f} ms a request, "
        f"{peak_gigabytes():.2f} GB at the peak, of which {before:.2f} before the signals"
    )


def measure_text(count):
    """Titles of 10 words, from 200,000 with Zipf's frequencies."""
    random, tables = np.random.default_rng(0), tables_of(1000, count)
    words = np.array([f"w{number:x}" for number in range(200_000)], dtype=object)
    tables.items["text"] = [" ".join(row) for row in words[(random.zipf(1.2, (count, 10)) - 1) % len(words)]]
    seconds = timed(lambda: ItemText.fitted(tables, None, np.ones(count, dtype=bool)))
    return f"{count:,} titles: {seconds:.0f} s, {peak_gigabytes():.2f} GB"


if __name__ == "__main__":
    for events in (1_000_000, 10_000_000):
        print(apart(measure_signals, events), flush=True)
    print(apart(measure_text, 1_000_000))
