"""How many buyers a run's audiences reach in its test period, beside those that the busiest customers hold.

The run has a horizon and a split in time. Each of the 40 items that were most popular in the period before the test
gets an audience of a twelfth of the known users. The busiest customers are those with most events, over whichever of
1, 4, 16 or all past periods does best.
"""

import argparse

import numpy as np
import pandas as pd

from recbole_cdsr import Recommender
from recbole_cdsr.runs.folder import RunFolder

ITEMS, SHARE_OF_USERS, PERIODS_BACK = 40, 1 / 12, (1, 4, 16, np.inf)


def main():
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("run_dir")
    options.add_argument("--items", type=int, default=ITEMS)
    arguments = options.parse_args()
    dataset = RunFolder(arguments.run_dir).load(None, {}).dataset
    targets, sequences = dataset.held_out_targets("test"), dataset.sequences
    start, bought = int(targets.times[0]), dataset.describe(targets)
    events = pd.DataFrame({"user_id": dataset.user_ids[sequences.users[sequences.rows]], "item": sequences.items})
    past = events.assign(age=(start - sequences.times) / dataset.horizon).query("age > 0")
    size = round(past["user_id"].nunique() * SHARE_OF_USERS)
    busiest = [past[past["age"] <= periods]["user_id"].value_counts().index[:size] for periods in PERIODS_BACK]

    recommender, catalogue, reached = Recommender.load(arguments.run_dir, quiet=True), dataset.catalogue, []
    for item in past.query("age <= 1")["item"].value_counts().index[: arguments.items]:
        name, domain = catalogue.item_ids[item], catalogue.domains[catalogue.item_domains[item]]
        buyers = bought["user_id"][(bought["item_id"] == name) & (bought["domain"] == domain)]
        audience = recommender.audience(name, domain, top_k=size, at=pd.Timestamp(start, tz="UTC"))["user_id"]
        reached.append([buyers.isin(people).sum() for people in (audience, *busiest)])
    ours, *theirs = np.sum(reached, axis=0)
    print(
        f"Audiences of {size:,} reach {ours:,} buyers, and the busiest {max(theirs):,}: {ours / max(theirs):.2f} times"
    )


if __name__ == "__main__":
    main()
