"""The update with a log's last week, against training from nothing on the same events."""

import argparse
import tempfile
from pathlib import Path

import pandas as pd
from common import timed

from recbole_cdsr import build, train, update


def main():
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("log", help="a Parquet file of user_id, item_id, domain and timestamp in seconds")
    options.add_argument("--items", help="their titles")
    options.add_argument("--last_week", required=True, help="its first day")
    arguments = options.parse_args()
    log, start = pd.read_parquet(arguments.log), pd.Timestamp(arguments.last_week)
    weeks = (pd.to_datetime(log["timestamp"], unit="s") - start).dt.days // 7
    with tempfile.TemporaryDirectory() as scratch:
        build("shop", log=log[weeks < -1], items=arguments.items, data_path=scratch)
        first, second, third = (Path(scratch, name) for name in ("first", "second", "third"))
        whole = timed(lambda: train("ABXILive", "shop", data_path=scratch, run_dir=first))
        print(f"from nothing, on {(weeks < -1).sum():,} events: {whole:.0f} s", flush=True)
        # The first update also has the held-out events to learn, so the second is the ordinary one.
        for name, source, week, target, given in (
            ("first update", first, -1, second, {}),
            ("a week's update", second, 0, third, {}),
            ("the same with epochs=0", second, 0, third.with_name("fourth"), {"epochs": 0}),
        ):
            seconds = timed(lambda: update(source, log[weeks == week], run_dir=target, **given))  # noqa: B023
            print(
                f"{name}, {(weeks == week).sum():,} events: {seconds:.1f} s, {seconds / whole:.3f} of that", flush=True
            )


if __name__ == "__main__":
    main()
