"""How ABXILive ranks items that have a title and no training event, beside a control with shuffled titles."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from common import parser

from recbole_cdsr import build, train
from recbole_cdsr.data.splits import SplitEvents
from recbole_cdsr.datasets.atomic import SPLITS, TRAIN
from recbole_cdsr.datasets.named import open_dataset
from recbole_cdsr.evaluation.batches import EvalDataLoader
from recbole_cdsr.evaluation.ranks import by_domain, ranks_of, scores_of
from recbole_cdsr.runs.folder import RunFolder
from recbole_cdsr.testing import log_of

HIDDEN_SHARE = 0.05


def without_training_events(data_path, hidden):
    """Food-Kitchen's events with the paper's split as a column."""
    split = SplitEvents(tables := open_dataset("food_kitchen", Path(data_path)), "leave_one_out")
    log = log_of(tables).assign(split=np.array(SPLITS)[split.roles])
    return log[~(log["item_id"].isin(hidden) & (split.roles == TRAIN))]


def among_hidden(run_dir, hidden):
    pipeline = RunFolder(run_dir).load(None, {})
    catalogue, targets = pipeline.catalogue, pipeline.dataset.targets("test")
    is_hidden = pd.Index(catalogue.item_ids).isin(hidden)
    targets = targets.take(np.flatnonzero(is_hidden[targets.items]))
    ranks = np.empty(len(targets))
    for batch in EvalDataLoader(pipeline.config, pipeline.dataset, targets):
        scores = scores_of(pipeline, batch)[0]
        scores[:, ~is_hidden[catalogue.span(batch.domain)]] = -torch.inf
        ranks[batch.indices] = ranks_of(scores, torch.from_numpy(batch.columns))
    return f"{len(targets)} targets, MRR {by_domain('MRR', ranks, targets, catalogue)}"


def main():
    options = parser(__doc__)
    options.add_argument("titles", help="item_id, domain and title of Food-Kitchen's items")
    arguments = options.parse_args()
    titles = pd.read_csv(arguments.titles, dtype=str, keep_default_na=False)
    hidden = titles["item_id"].sample(frac=HIDDEN_SHARE, random_state=0)
    log = without_training_events(arguments.data_path, hidden)
    shuffled = titles.assign(title=titles["title"].sample(frac=1, random_state=1).array)
    with tempfile.TemporaryDirectory() as scratch:
        for name, items in (("titles", titles), ("shuffled", shuffled)):
            build(name, log=log, items=items, split_column="split", ties="file", data_path=scratch)
            run = train("ABXILive", name, data_path=scratch, run_dir=Path(scratch, "runs", name))["run_dir"]
            print(f"{name}: {among_hidden(run, hidden)}", flush=True)


if __name__ == "__main__":
    main()
