"""Validation MRR with seen items excluded and with them as candidates, at several shares of repeated events.

Food-Kitchen and MovieLens have no repeats, and get some of each user's earlier items. Taobao's own are thinned out.
An added repeat is any of the user's earlier items, at random. Each cell is one seed of SASRec at d = 32, after 8
epochs, under full ranking. With `--taobao FILE` it took 3 minutes on one core of an AMD EPYC, and gave, as
excluded / candidates:

    Repeats in training, about   1%              3%              10%             24%             Equal at
    Taobao                       .0009 / .0010   .0011 / .0029   .0006 / .0099   .0005 / .0338   under 1%
    Food-Kitchen                 .0207 / .0198   .0202 / .0188   .0162 / .0164   .0124 / .0175   5% to 9%
    MovieLens-100k               .0857 / .0433   .0832 / .0413   .0755 / .0408   .0581 / .0401   about 40% or more
    Mean share of the better     .97 / .82       .79 / .81       .68 / .85       .57 / .90       between 1% and 3%

REPEAT_THRESHOLD follows the last row. Taobao is the first 84,475 events of Alibaba's UserBehavior log, split in time.
It is so sparse that nearly all of its MRR comes from repeats.
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import parser, prepared

from recbole_cdsr import CDSRConfig, build, create_dataset
from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.evaluation.ranks import evaluate_targets
from recbole_cdsr.ranking.pipeline import Pipeline
from recbole_cdsr.testing import log_of

SHARES = (0.01, 0.03, 0.1, 0.24)
SMALL = {"embedding_size": 32, "n_layers": 1, "epochs": 8, "learning_rate": 0.01, "train_batch_size": 64}


def events_of(name, data_path):
    return log_of(create_dataset(CDSRConfig("Pop", name, config_dict={"data_path": data_path})).tables)


def with_added_repeats(events, share, random):
    """A repeat follows a random event, and is of any item that the user has had by then."""
    after = np.flatnonzero(random.random(len(events)) < share / (1 - share))
    back = random.integers(events.groupby("user_id").cumcount().to_numpy()[after] + 1)
    log = pd.concat([events, events.iloc[after - back].set_axis(after)]).sort_index(kind="stable")
    return log.assign(timestamp=1_600_000_000 + np.arange(len(log)))


def taobao_events(path):
    events = pd.read_csv(path, names=["user_id", "item_id", "category", "event", "timestamp"])
    events["domain"] = np.where(events["category"] % 2, "odd", "even")
    return events[["user_id", "item_id", "domain", "timestamp"]].sort_values("timestamp", kind="stable")


def with_fewer_repeats(events, share, random):
    repeats = events.duplicated(["user_id", "item_id"])
    return events[~repeats | (random.random(len(events)) < share / (1 - share) * (~repeats).sum() / repeats.sum())]


def measure(log, **options):
    """One training serves both rules, since neither changes it."""
    with tempfile.TemporaryDirectory() as folder:
        build("repeats", log=log, data_path=folder, ties="file", **options)
        trainer, train_data, valid_data = prepared("SASRec", "repeats", folder, **SMALL)
    trainer.fit(train_data)
    dataset, targets, reciprocal = valid_data.dataset, valid_data.dataset.targets("valid"), []
    for rule in (True, False):
        pipeline = Pipeline(trainer.config, CDSRDataset(trainer.config, dataset.tables, seen_rule=rule), trainer.model)
        reciprocal.append(1 / evaluate_targets(pipeline, targets).ranks)
    excluded, included = reciprocal
    repeats = targets.visible.repeats()[targets.positions]
    # Excluding gains so much on each new target, and loses all of each repeat.
    gain, loss = (excluded - included)[~repeats].mean(), included[repeats].mean()
    return (
        f"{dataset.repeat_shares.mean():.1%} | {repeats.sum():,} of {len(targets):,} | {excluded.mean():.4f} | "
        f"{included.mean():.4f} | {gain / (gain + loss):.1%}"
    )


def main():
    options = parser(__doc__)
    options.add_argument("--taobao", type=Path, help="a part of Alibaba's UserBehavior.csv")
    arguments = options.parse_args()
    cases = [
        (name, events_of(name, arguments.data_path), with_added_repeats, {}) for name in ("food_kitchen", "ml-100k")
    ]
    if arguments.taobao:
        in_time = {"split_dates": ["2017-12-02", "2017-12-03"]}
        cases.append(("taobao", taobao_events(arguments.taobao), with_fewer_repeats, in_time))
    print("data | repeats in training | repeated targets | MRR, excluded | MRR, candidates | equal at")
    for name, events, changed, split in cases:
        for share in SHARES:
            print(name, measure(changed(events, share, np.random.default_rng(0)), **split), sep=" | ", flush=True)


if __name__ == "__main__":
    main()
