"""Lists that stand for a period: RecTools' models, and any lists of your own, side by side.

A list of 10 for each user and domain is made at the start of the data set's test period, and scored on all that the
user does there in the next days. `--lists` takes what `recommend --at START --output FILE` writes. RecTools needs an
environment of its own: `python -m venv /tmp/rectools && /tmp/rectools/bin/pip install 'rectools[torch]'`.
"""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
from common import parser
from period_scores import ENTRY, divided, of_known_users, scores_of

from recbole_cdsr.datasets import atomic
from recbole_cdsr.testing import log_of

MODELS = ["popularity", "item kNN", "ALS", "EASE", "SASRec"]


class NumberedLog:
    """RecTools has no domains, so each item of each domain gets a number. Its lists are in these numbers."""

    def __init__(self, tables):
        self.named = log_of(tables, "ns")[[*ENTRY, "timestamp"]].astype({"timestamp": "datetime64[ns]"})
        self.events = self.named.assign(user_id=tables.events["user"], item_id=tables.events["item"])
        self._users, self._items = tables.users.to_numpy(), tables.items["item_id"].to_numpy()

    def in_own_ids(self, lists):
        return lists.assign(user_id=self._users[lists["user_id"]], item_id=self._items[lists["item_id"]])


def run_rectools(arguments, log, start, folder):
    """A model whose lists are in the folder already is not run again."""
    missing = [name for name in arguments.models if not (folder / f"{name}.json").exists()]
    if missing:
        folder.mkdir(parents=True, exist_ok=True)
        log.events.to_csv(folder / "events.csv", index=False)
        script = Path(__file__).resolve().with_name("periods_rectools.py")
        words = [arguments.rectools_python, script, folder, start, arguments.days, arguments.sasrec_seconds, *missing]
        one_thread = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
        subprocess.run(list(map(str, words)), env=os.environ | one_thread, check=True)


def row_of(lists, past, period):
    """The standard error is over users, since one user's domains are not independent."""
    known = scores_of(lists, of_known_users(period, past))
    deviations = (known["ndcg"] - known["ndcg"].mean()).groupby("user_id").sum()
    return {
        "NDCG@10": known["ndcg"].mean(),
        "standard error": np.sqrt((deviations**2).sum()) / len(known),
        "Recall@10": known["recall"].mean(),
        "NDCG@10 with new users": scores_of(lists, period)["ndcg"].mean(),
    }


def main():
    options = parser(__doc__)
    options.add_argument("dataset", help="a data set with a time split")
    options.add_argument("--days", type=float, required=True, help="the length of a period")
    options.add_argument("--lists", nargs="+", type=Path, default=[], help="CSV files: user_id, domain, rank, item_id")
    options.add_argument("--rectools_python", help="the Python of RecTools' environment, to run its models")
    options.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    options.add_argument(
        "--sasrec_seconds", type=float, default=100, help="CPU time to choose its epochs, for each window"
    )
    options.add_argument("--output", type=Path, default=Path("periods"), help="where RecTools' lists are kept")
    arguments = options.parse_args()
    tables = atomic.read(Path(arguments.data_path, arguments.dataset))
    log, start = NumberedLog(tables), pd.Timestamp(tables.manifest["settings"]["eval_args"]["split"]["TS"][1])
    folder = arguments.output / f"{arguments.dataset}-{arguments.days:g}d"
    if arguments.rectools_python:
        run_rectools(arguments, log, start, folder)

    past, period = divided(log.named, start, pd.Timedelta(days=arguments.days))
    rows = {}
    for name in arguments.models:
        if (folder / f"{name}.json").exists():
            lists = log.in_own_ids(pd.read_csv(folder / f"{name}.csv", dtype={"domain": str}))
            rows[name] = row_of(lists, past, period) | json.loads((folder / f"{name}.json").read_text())
    for file in arguments.lists:
        lists = pd.read_csv(file, dtype=dict.fromkeys(ENTRY, str), keep_default_na=False)
        rows[str(file)] = row_of(lists, past, period)
    print(f"{arguments.dataset}, for {arguments.days:g} days from {start}")
    print(pd.DataFrame.from_dict(rows, orient="index").to_string(float_format="{:.4f}".format, na_rep=""))


if __name__ == "__main__":
    main()
