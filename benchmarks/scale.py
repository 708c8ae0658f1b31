"""Building and loading 1 to 10 million synthetic events, and ABXI on 1 million items. Each step has its own process."""

import tempfile
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute
import pyarrow.csv
from common import apart, peak_gigabytes, prepared, timed

from recbole_cdsr import build
from recbole_cdsr.evaluation.ranking import evaluate_targets
from recbole_cdsr.evaluation.scorer import Scorer

STEPS, EVALUATION_BATCHES = 20, 20


def write_log(path, events):
    """A user for every 20 events and an item for every 10, in random order."""
    random = np.random.default_rng(0)
    items = random.permutation(events) % (events // 10)

    def named(prefix, numbers):
        return pa.compute.binary_join_element_wise(prefix, pa.array(numbers + 10**8).cast(pa.string()), "")

    columns = {
        "user_id": named("user-", random.integers(events // 20, size=events)),
        "item_id": named("item-", items),
        "domain": pa.array(["books", "films"]).take(items % 2),
        "timestamp": random.integers(1_600_000_000_000, 1_700_000_000_000, events),
    }
    pyarrow.csv.write_csv(pa.table(columns), path)


def measure_build(log, folder):
    seconds = timed(lambda: build("scale", log=log, data_path=folder, replace=True))
    return f"build {seconds:.1f} s, {peak_gigabytes():.2f} GB"


def measure_load(folder):
    """From the atomic files to a trainer that is ready for its first step."""
    return f"load {timed(lambda: prepared('ABXI', 'scale', folder, embedding_size=2)):.1f} s, {peak_gigabytes():.2f} GB"


def measure_training(folder):
    """Steps and evaluation batches are alike, so a few show the memory, and their time is scaled up."""
    trainer, train_data, valid_data = prepared("ABXI", "scale", folder, embedding_size=64)
    epoch = timed(lambda: trainer._train_epoch(list(islice(train_data, STEPS)), 0)) / STEPS * len(train_data)
    scorer, valid_data = Scorer(trainer.config, valid_data.dataset, trainer.model), valid_data.batches
    trainer.best_weights = {name: value.clone() for name, value in trainer.model.state_dict().items()}
    ranking = timed(lambda: evaluate_targets(scorer, valid_data.targets, islice(valid_data, EVALUATION_BATCHES)))
    return (
        f"ABXI at d = 64 on {trainer.model.n_items - 1:,} items: {epoch:.0f} s an epoch, "
        f"{ranking / EVALUATION_BATCHES * len(valid_data):.0f} s to rank {len(valid_data.targets):,} targets "
        f"against their whole domain, {peak_gigabytes():.2f} GB"
    )


def main():
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log.csv")
        for events in (1_000_000, 3_000_000, 10_000_000):
            apart(write_log, log, events)
            print(f"{events:,} events: {apart(measure_build, log, folder)}; {apart(measure_load, folder)}", flush=True)
        print(apart(measure_training, folder))


if __name__ == "__main__":
    main()
