"""Every command, and the Python call behind it, on copies of some data sets. Training is one epoch of a small model.

A command runs once, in a process of its own. The time of its Python form is that of the call in this process, once
the function has been imported. `requests` are single calls of a loaded Recommender.
"""

import json
import logging
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import pandas as pd
from common import parser, timed

from recbole_cdsr import Recommender
from recbole_cdsr.datasets.named import open_dataset
from recbole_cdsr.testing import log_of

ON_RAY = ("tune", "compare", "backtest")
OF_A_RUN = ("evaluate", "recommend", "similar", "export", "refit", "update", "requests")
COMMANDS = ("--help", "build", "inspect", "train", *OF_A_RUN, *ON_RAY)
FUNCTIONS = {"--help": "CDSRError", **dict.fromkeys(("recommend", "similar", "export"), "Recommender")}
PROGRAM = """
import json, sys, time, recbole_cdsr, recbole_cdsr.cli
getattr(recbole_cdsr, sys.argv[1])
started = time.perf_counter()
status = recbole_cdsr.cli.main(sys.argv[2:])
print(json.dumps([time.perf_counter() - started, "torch" in sys.modules]))
sys.exit(status)
"""
NEW_SHARE, REPEATS = 0.01, 30


def prepared_commands(log, folder, arguments):
    """Each command's words. The latest hundredth of the events is kept for `update`."""
    cut, last = log["timestamp"].quantile([1 - 2 * NEW_SHARE, 1 - NEW_SHARE]).astype(int)
    old = log[log["timestamp"] < last]
    old.to_csv(folder / "log.csv", index=False)
    log[log["timestamp"] >= last].to_csv(folder / "new.csv", index=False)
    (folder / "space.yaml").write_text("learning_rate: [0.003, 0.01]")
    small = ["--dataset=copy", "--epochs=1", "--embedding_size=16", "--use_gpu=false"]
    model, sampled, item = arguments.model, "--eval_args.mode=uni999", old.loc[old["item_id"].duplicated()].iloc[0]
    return {
        "--help": [],
        "build": ["copy", "--log=log.csv"],
        "inspect": ["copy"],
        "train": [f"--model={model}", *small, sampled, "--run_dir=run"],
        "evaluate": ["run"],
        "recommend": ["run", "--output=top.csv", "--users", *old["user_id"].unique()[: arguments.users]],
        "similar": ["run", f"--item={item.item_id}", f"--item_domain={item.domain}"],
        "export": ["run", "--output=vectors.parquet"],
        "refit": ["run"],
        "update": ["run", "--log=new.csv"],
        "tune": [f"--model={model}", *small, sampled, "--space=space.yaml"],
        "compare": [f"--models={model},Pop", *small, sampled, "--seeds=0"],
        "backtest": [f"--models={model}", *small, f"--start={cut}", f"--every={(last - cut) // 86_400 + 1}d"],
    }


def run(command, words, folder):
    """The seconds of the process and of its call, and whether it imported torch."""
    started = time.perf_counter()
    program = [sys.executable, "-c", PROGRAM, FUNCTIONS.get(command, command), command, *words]
    done = subprocess.run(program, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{command} failed: {done.stderr}")
    return time.perf_counter() - started, *json.loads(done.stdout.splitlines()[-1])


def requests(log, run_dir):
    """The seconds of loading, and the median of each kind of request for one domain."""
    started, recommender = time.perf_counter(), Recommender.load(run_dir, use_gpu=False)
    yield "Recommender.load", time.perf_counter() - started
    counts = log["user_id"].value_counts()
    history = log[log["user_id"] == (user := counts.index[len(counts) // 2])]
    dates, ask = pd.to_datetime(history["timestamp"], unit="s"), partial(recommender.recommend, recommender.domains[0])
    yield "the first request", timed(partial(ask, users=[user]))
    for name, whose in {
        "a stored user": {"users": [user]},
        "a history with integer times": {"history": history},
        "a history with datetimes": {"history": history.assign(timestamp=dates)},
        "a history with ISO text": {"history": history.assign(timestamp=dates.dt.strftime("%Y-%m-%dT%H:%M:%SZ"))},
    }.items():
        yield name, statistics.median(timed(partial(ask, **whose)) for _ in range(REPEATS))


def main():
    options = parser(__doc__)
    options.add_argument("--datasets", default="demo,food_kitchen,movie_book")
    options.add_argument("--commands", help="such as build,requests. By default all, and those on Ray for demo alone")
    options.add_argument("--model", default="ABXI", help="it gets a width of 16")
    options.add_argument("--users", type=int, default=2000, help="how many get recommendations")
    arguments = options.parse_args()
    logging.disable(logging.WARNING)
    if unknown := set((arguments.commands or "build").split(",")) - set(COMMANDS):
        options.error(f"{min(unknown)} is not one of {', '.join(COMMANDS)}")
    for name in arguments.datasets.split(","):
        usual = [command for command in COMMANDS if name == "demo" or command not in ON_RAY]
        chosen = {"build", *(arguments.commands.split(",") if arguments.commands else usual)}
        chosen |= {"train"} if chosen & set(OF_A_RUN) else set()
        log = log_of(open_dataset(name, Path(arguments.data_path)))
        print(f"\n{f'{name}, {len(log):,} events':36}{'command':>10}{'Python':>12}")
        with tempfile.TemporaryDirectory() as scratch:
            words = prepared_commands(log, Path(scratch), arguments)
            for command in (command for command in COMMANDS if command in chosen):
                if command == "requests":
                    for kind, seconds in requests(log, Path(scratch, "run")):
                        print(f"{kind:46}{seconds * 1000:9.1f} ms", flush=True)
                    continue
                whole, call, with_torch = run(command, words[command], scratch)
                print(f"{command:36}{whole:8.2f} s{call:10.2f} s{'' if with_torch else '  without torch'}", flush=True)


if __name__ == "__main__":
    main()
