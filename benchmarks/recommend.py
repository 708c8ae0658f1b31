"""Recommending from a finished run, against that run's epoch and against the bare model."""

import argparse
import statistics
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from common import peak_gigabytes, timed

from recbole_cdsr import Recommender
from recbole_cdsr.evaluation.scorer import Scorer
from recbole_cdsr.runs.folder import RunFolder
from recbole_cdsr.training.run import new_trainer


def median_seconds(action):
    return statistics.median(timed(action) for _ in range(300))


def main():
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("run_dir")
    scorer = RunFolder(options.parse_args().run_dir).load(None, {"use_gpu": False}, serving=True)
    recommender, dataset, catalogue = Recommender(scorer), scorer.dataset, scorer.catalogue
    users = dataset.tables.users

    with tempfile.TemporaryDirectory() as scratch:
        for share in (4, 1):
            asked = users[: len(users) // share]
            everyone = timed(lambda asked=asked: recommender.write(Path(scratch, "top.csv"), users=asked))
            print(f"top 10 for {len(asked):,} users: {everyone:.2f} s, peak memory {peak_gigabytes():.2f} GB")

    row = int(np.argsort(dataset.sequences.lengths)[len(users) // 2])
    sequence, domain = dataset.sequences.take(np.array([row])), catalogue.domains[0]
    history = pd.DataFrame(
        {
            "user_id": "new",
            "item_id": catalogue.item_ids[sequence.items],
            "domain": np.array(catalogue.domains)[catalogue.item_domains[sequence.items]],
            "timestamp": 1_700_000_000 + np.arange(len(sequence.items)),
        }
    )
    inputs = scorer.inputs(sequence, 0)[0]
    with torch.no_grad():
        bare = median_seconds(lambda: scorer.model.full_sort_predict(inputs, 0))
    print(f"bare forward pass and scoring of {len(history)} events: {bare * 1000:.2f} ms")
    alone = Recommender(Scorer(scorer.config, dataset, scorer.model, serving=True, blended=False))
    for name, whose in (("a stored user", {"users": [users[row]]}), ("a new history", {"history": history})):
        own, unblended = (median_seconds(partial(each.recommend, domain, **whose)) for each in (recommender, alone))
        print(f"{name}: {own * 1000:.2f} ms, {own / bare:.2f} of bare, {own / unblended:.2f} of the unblended model's")

    trainer, train_data, _ = new_trainer(scorer.config, dataset)
    epoch = min(timed(lambda: trainer._train_epoch(train_data, 0)) for _ in range(2))
    print(f"all users / one epoch of {epoch:.1f} s: {everyone / epoch:.3f}")


if __name__ == "__main__":
    main()
