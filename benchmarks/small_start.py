"""A shop that starts with a week of events and updates every month, against a fresh build at the end."""

import argparse
import tempfile
from itertools import pairwise
from pathlib import Path

import pandas as pd

from recbole_cdsr import build, refit, train, update


def main():
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("log", help="a CSV file of user_id, item_id, domain and timestamp in seconds")
    options.add_argument("--items", help="their titles")
    options.add_argument("--split_dates", required=True, help="the fresh build's. All are scored from the second on")
    arguments = options.parse_args()
    log = pd.read_csv(arguments.log, dtype={"user_id": str, "item_id": str})
    times = pd.to_datetime(log["timestamp"], unit="s")
    cuts = arguments.split_dates.split(",")
    first_week_ends, test_from = times.min().floor("D") + pd.Timedelta(days=7), pd.Timestamp(cuts[1])
    edges = [first_week_ends, *pd.date_range(first_week_ends, test_from, freq="MS", inclusive="neither"), test_from]

    with tempfile.TemporaryDirectory() as scratch:
        names = (Path(scratch, f"run-{number}") for number in range(1000))

        def report(name, run):
            drift = update(run, log[times >= test_from], epochs=0, run_dir=next(names))["update"]["drift"]
            by_domain = ", ".join(f"{domain} {value:.4f}" for domain, value in drift["model"].items())
            print(f"{name}: MRR {pd.Series(drift['model']).mean():.4f} ({by_domain})", flush=True)

        build("week", log=log[times < first_week_ends], items=arguments.items, data_path=scratch)
        for name, follow_data in (("first week and monthly updates", True), ("the same, follow_data=false", False)):
            run = train("ABXILive", "week", data_path=scratch, run_dir=next(names), follow_data=follow_data)["run_dir"]
            for start, end in pairwise(edges):
                run = update(run, log[(times >= start) & (times < end)], run_dir=next(names))["run_dir"]
            report(name, run)
            if follow_data:
                report("the same, and then a refit", refit(run, run_dir=next(names))["run_dir"])

        build("year", log=log[times < test_from], items=arguments.items, data_path=scratch)
        split = {"TS": cuts}
        fresh = train("ABXILive", "year", data_path=scratch, run_dir=next(names), eval_args={"split": split})["run_dir"]
        # As in docs/production.md, an update learns the period that was held out for validation.
        report("a fresh build", update(fresh, log[times < test_from], run_dir=next(names))["run_dir"])


if __name__ == "__main__":
    main()
