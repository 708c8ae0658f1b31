"""ABXILive from a log to recommendations, on synthetic events: the time and the peak memory of each stage.

By default there are 10 million events of 100,000 users with 1 million items in two domains. The settings are the
defaults, leave-one-out included, but for one epoch and 999 sampled negatives.
"""

import argparse
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch

import psutil
from common import apart, peak_gigabytes
from synthetic import write_log

import recbole_cdsr as api
from recbole_cdsr.cli import printing
from recbole_cdsr.training import run
from recbole_cdsr.training.trainer import CDSRTrainer

EVENTS_PER_USER, EVENTS_PER_ITEM = 100, 10
REQUESTS = 1000
STAGES_OF_TRAINING = {
    "load the data set": (run, "checked_dataset"),
    "build the model": (run, "new_trainer"),
    "the epoch": (CDSRTrainer, "_train_epoch"),
    "validate": (CDSRTrainer, "_evaluation"),
    "fit the blend": (run, "with_signals"),
    "validate and test with the blend": (run, "evaluate_splits"),
    "test the lists beside it": (run, "beside_baselines"),
}


@contextmanager
def stage(name):
    """Its peak is the highest of 20 readings a second. That of a whole process is exact."""
    process, done = psutil.Process(), threading.Event()
    readings = [process.memory_info().rss]

    def watch():
        while not done.wait(0.05):
            readings.append(process.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    started, used = time.perf_counter(), time.process_time()
    yield
    done.set()
    seconds = f"{time.perf_counter() - started:8.1f} s {time.process_time() - used:8.1f} s of CPU"
    print(f"{name:40}{seconds}{max(readings) / 1e9:7.2f} GB", flush=True)


def build(folder):
    with stage("build"):
        api.build("scale", log=folder / "log.csv", data_path=folder)
    return peak_gigabytes()


def train(folder, mode):
    settings = {"epochs": 1, "eval_args.mode": mode, "use_gpu": False, "show_progress": False}
    with stage("train, in all"), ExitStack() as patches:
        for name, (owner, function) in STAGES_OF_TRAINING.items():
            patches.enter_context(patch.object(owner, function, stage(f"  {name}")(getattr(owner, function))))
        result = api.train("ABXILive", "scale", data_path=folder, run_dir=folder / "run", **settings)
    printing.metrics(result)
    return peak_gigabytes()


def recommend(folder):
    users = [f"user-{10**8 + number}" for number in range(REQUESTS)]
    with stage("load the run"):
        recommender = api.Recommender.load(folder / "run", use_gpu=False)
    with stage("the first request"):
        recommender.recommend(users=users[:1])
    with stage("20 requests, one at a time"):
        for user in users[:20]:
            recommender.recommend(users=[user])
    with stage(f"top 10 in both domains for {REQUESTS:,} users"):
        recommender.write(folder / "top.csv", users=users)
    return peak_gigabytes()


def main():
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--events", type=int, default=10_000_000, help="users and items are in proportion")
    options.add_argument("--mode", default="uni999", help="or full, to rank whole domains")
    arguments = options.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder, events = Path(scratch), arguments.events
        users, items = events // EVENTS_PER_USER, events // EVENTS_PER_ITEM
        print(f"{events:,} events, {users:,} users, {items:,} items", flush=True)
        apart(write_log, folder / "log.csv", events, users, items)
        peaks = apart(build, folder), apart(train, folder, arguments.mode), apart(recommend, folder)
    print("Peak memory: {:.2f} GB to build, {:.2f} GB to train, {:.2f} GB to recommend".format(*peaks))


if __name__ == "__main__":
    main()
