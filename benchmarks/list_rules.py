"""What each rule adds to one request, and what a merged list is worth, on a finished run with a time split.

The items get made-up columns, so that any run will do. Requests with and without a rule take turns.
"""

import argparse
import time

import numpy as np
import pandas as pd
import torch

from recbole_cdsr import Recommender
from recbole_cdsr.ranking.lister import Lister, ListRules
from recbole_cdsr.ranking.rules import Filters
from recbole_cdsr.runs.folder import RunFolder

TOP_K, USERS, TARGETS = 10, 150, 3000


def costs(run_dir, dataset):
    recommender, random = Recommender.load(run_dir, use_gpu=False, quiet=True), np.random.default_rng(0)
    items = dataset.tables.items
    items = pd.DataFrame({"domain": np.array(recommender.domains)[items["domain"]], "item_id": items["item_id"]})
    items = items.assign(cost=random.integers(100, size=len(items)), maker=random.zipf(1.5, len(items)) % 50)
    recommender.observe(items=items)
    domain, half = items["domain"].mode()[0], {"cost": {"max": 49}}
    in_half = items["item_id"][items["cost"] <= 49].tolist()
    rules = {
        "no rule": {},
        "where, half of the items": {"where": half},
        "where, 2% of the items": {"where": {"cost": {"max": 1}}},
        "allow, half of the items": {"allow": in_half.copy()},
        "allow, a new such list each time": {"allow": in_half},
        "seen=never": {"seen": "never"},
        "seen=only": {"seen": "only", "exclude_seen": False},
        "max_per": {"max_per": {"maker": 2}},
        "reasons": {"reasons": True},
    }
    of_all_domains = {
        "no rule": {},
        "merge_domains": {"merge_domains": True},
        "merge_domains and where": {"merge_domains": True, "where": half},
    }
    users = random.choice(dataset.tables.users, USERS).tolist()
    for heading, options, asked in ((f"One request for {domain}", rules, domain), ("For all", of_all_domains, None)):
        seconds = {name: [] for name in options}
        for first in range(0, USERS, 10):
            for name, own in options.items():
                for user in users[first : first + 10]:
                    in_half.append(in_half.pop(0))
                    started = time.thread_time()
                    recommender.recommend(asked, TOP_K, users=[user], **own)
                    seconds[name].append(time.thread_time() - started)
        medians = {name: np.median(own) for name, own in seconds.items()}
        print(f"{heading}: {1000 * medians['no rule']:.1f} ms")
        for name, median in medians.items():
            print(f"  {name}: {median / medians['no rule']:.2f}")


def hits_of_one_list(pipeline, split):
    """How often ten items of all domains hold the next event. A request knows only what is strictly earlier."""
    dataset = pipeline.dataset
    sequences, cuts = dataset.sequences, [pd.Timestamp(cut).value for cut in dataset.config["eval_args"]["split"]["TS"]]
    in_split = (
        sequences.times >= cuts[1] if split == "test" else (sequences.times >= cuts[0]) & (sequences.times < cuts[1])
    )
    targets = np.random.default_rng(0).permutation(np.flatnonzero(in_split & sequences.can_be_target))[:TARGETS]
    targets = targets[sequences.times[targets].argsort()]
    rows, times = sequences.rows[targets], sequences.times[targets]
    histories = sequences.take(rows)
    histories = histories.keep(histories.times < times[histories.rows])
    lister = Lister(pipeline, histories, times, sequences.users[rows], Filters())
    domains = list(range(len(dataset.catalogue.domains)))
    apart = pd.DataFrame(lister.entries(domains, ListRules(TOP_K))._asdict())
    ways = {
        "merge_domains": pd.DataFrame(lister.entries(domains, ListRules(TOP_K, merge_domains=True))._asdict()),
        "sorted by score": apart.sort_values("scores", ascending=False).groupby("rows").head(TOP_K),
        "domains in turn": apart.sample(frac=1, random_state=0)
        .sort_values("ranks", kind="stable")
        .groupby("rows")
        .head(TOP_K),
    }
    print(f"Hit@{TOP_K} of one list, on {len(targets):,} {split} targets")
    for name, entries in ways.items():
        print(f"  {name}: {(entries['items'] == sequences.items[targets][entries['rows']]).sum() / len(targets):.4f}")


def main():
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("run_dir")
    options.add_argument("--split", choices=["valid", "test"], default="test")
    options.add_argument("--only", choices=["costs", "merging"])
    arguments = options.parse_args()
    torch.set_num_threads(1)
    pipeline = RunFolder(arguments.run_dir).load(None, {"use_gpu": False})
    if arguments.only != "merging":
        costs(arguments.run_dir, pipeline.dataset)
    if arguments.only != "costs":
        hits_of_one_list(pipeline, arguments.split)


if __name__ == "__main__":
    main()
