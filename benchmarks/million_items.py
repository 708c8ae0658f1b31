"""ABXILive's requests with 30,000 and with a million items, on as many synthetic events.

With `--other`, a checkout of another release trains and answers with the million too. A second call with the same
folder trains nothing again.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

HERE = Path(__file__).parents[1]
EVENTS, USERS, CATALOGUES = 1_200_000, 12_000, (30_000, 1_000_000)
LONE_REQUESTS, USERS_AT_ONCE = 100, 1000


def in_checkout(checkout, step, folder, items):
    """In a process of its own, which imports that checkout's package."""
    command = [sys.executable, __file__, folder, "--step", step, "--items", str(items)]
    environment = os.environ | {"PYTHONPATH": str(checkout)}
    return subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True).stdout


def train(folder, items):
    from synthetic import write_log

    import recbole_cdsr as api

    if not (folder / "run" / "result.json").exists():
        folder.mkdir(parents=True, exist_ok=True)
        write_log(folder / "log.csv", EVENTS, USERS, items)
        api.build("log", log=folder / "log.csv", data_path=folder, replace=True)
        settings = {"epochs": 1, "eval_args.split": "none", "use_gpu": False}
        api.train("ABXILive", "log", data_path=folder, run_dir=folder / "run", **settings)


def answer(folder, items):
    import recbole_cdsr as api

    recommender = api.Recommender.load(folder / "run", use_gpu=False)
    users = [f"user-{10**8 + number}" for number in range(USERS_AT_ONCE)]

    def seconds(asked):
        started = time.perf_counter()
        recommender.recommend(users=asked)
        return time.perf_counter() - started

    seconds(users[:1])
    lone = statistics.median(seconds([user]) for user in users[:LONE_REQUESTS])
    print(json.dumps({"lone": lone, "batch": seconds(users)}))


def main():
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("folder", type=Path, help="for the logs and the runs")
    options.add_argument("--other", type=Path)
    options.add_argument("--step", choices=["train", "answer"], help=argparse.SUPPRESS)
    options.add_argument("--items", type=int, help=argparse.SUPPRESS)
    arguments = options.parse_args()
    if arguments.step:
        return {"train": train, "answer": answer}[arguments.step](arguments.folder, arguments.items)

    cases = {f"here-{items}": (HERE, items) for items in CATALOGUES}
    if arguments.other:
        cases[f"other-{CATALOGUES[-1]}"] = arguments.other.resolve(), CATALOGUES[-1]
    for name, (checkout, items) in cases.items():
        in_checkout(checkout, "train", arguments.folder / name, items)
    for name, (checkout, items) in cases.items():
        found = json.loads(in_checkout(checkout, "answer", arguments.folder / name, items))
        lone, batch = f"{found['lone'] * 1000:.1f} ms", f"{found['batch']:.2f} s"
        print(f"{name}: both domains' top 10 in {lone} for one user, and {batch} for {USERS_AT_ONCE:,}", flush=True)


if __name__ == "__main__":
    main()
