"""A sweep of 8 trials of about a minute, against the same trials as 8 commands, two at a time."""

import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

import yaml
from common import parser, timed

from recbole_cdsr import inspect

SPACE = {"lookahead_decay": [0.6, 0.85], "graph_weight": [1, 2], "weight_decay": [0.9, 1.5]}
SETTINGS = {
    "config_files": "ABXIPlus-0.1",  # one member, for trials of about a minute
    "embedding_size": 64,
    "epochs": 12,
    "eval_step": 2,
    "learning_rate": 0.004,
    "lookahead": 8,
    "use_gpu": False,
}


def flags(settings):
    return [f"--{key}={value}" for key, value in settings.items()]


def main():
    options = parser(__doc__)
    options.add_argument("--keep", help="keep the sweep and the runs in this folder")
    arguments = options.parse_args()
    inspect("food_kitchen", arguments.data_path)  # so that neither side pays for the download
    shared = flags({"model": "ABXIPlus", "dataset": "food_kitchen", "data_path": arguments.data_path, **SETTINGS})

    def command(*words, **environment):
        program = Path(sys.executable).with_name("recbole-cdsr")
        subprocess.run([program, *words, *shared], check=True, capture_output=True, env=os.environ | environment)

    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(2) as pool:
        folder, space = Path(arguments.keep or scratch), Path(scratch, "space.yaml")
        space.write_text(yaml.safe_dump(SPACE))
        points = [dict(zip(SPACE, values, strict=True)) for values in product(*SPACE.values())]

        def by_hand(number, point):
            command("train", *flags({**point, "run_dir": folder / f"run-{number}"}), OMP_NUM_THREADS="1")

        hand = timed(lambda: list(pool.map(by_hand, range(len(points)), points)))
        tuning = flags({"space": space, "scheduler": "off", "max_concurrent_trials": 2, "run_dir": folder / "sweep"})
        sweep = timed(lambda: command("tune", *tuning))
    print(f"by hand {hand:.0f} s, sweep {sweep:.0f} s, sweep / by hand: {sweep / hand:.2f}")


if __name__ == "__main__":
    main()
