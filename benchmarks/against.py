"""This checkout against another, such as a `git worktree` of an earlier commit, on Food-Kitchen.

The two take turns, and each runs its own command with its own defaults.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import parser

HERE = Path(__file__).parents[1]
EPOCHS = ["--epochs=2", "--eval_step=2"]
# For each case, the words of the other checkout's command and those of this one's.
CASES = {
    "ABXIPlus": [["--model=ABXIPlus", *EPOCHS]] * 2,
    "ABXI": [["--model=ABXI", *EPOCHS]] * 2,
    "quick": [
        ["--model=ABXIPlus", "--ensemble_size=1", "--epochs=6"],
        ["--model=ABXIPlus", "--config_files=ABXIPlus-quick"],
    ],
}


def trained(checkout, words, data_path):
    """The seconds of the whole command, the mean seconds of an epoch, and the best validation score."""
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, checkout / "run_recbole_cdsr.py", "--dataset=food_kitchen", "--use_gpu=false"]
        command += [*words, f"--data_path={data_path}", "--run_dir=run"]
        started = time.perf_counter()
        environment = os.environ | {"PYTHONPATH": str(checkout)}
        done = subprocess.run(command, cwd=scratch, env=environment, capture_output=True, text=True)
        seconds = time.perf_counter() - started
        if done.returncode:
            sys.exit(f"The command failed in {checkout}: {done.stderr}")
        result = json.loads(Path(scratch, "run", "result.json").read_text())
    valid = statistics.mean(own["mrr"] for own in result["valid"].values())
    return seconds, statistics.mean(result["epoch_seconds"]), valid


def main():
    options = parser(__doc__)
    options.add_argument("other", type=Path)
    options.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    options.add_argument("--rounds", type=int, default=2, help="the least of their times counts")
    arguments = options.parse_args()
    checkouts, data_path = (arguments.other.resolve(), HERE), Path(arguments.data_path).resolve()
    for case in arguments.cases:
        rounds = [
            [trained(checkout, words, data_path) for checkout, words in zip(checkouts, CASES[case], strict=True)]
            for _ in range(arguments.rounds)
        ]
        theirs, ours = ([min(each) for each in zip(*own, strict=True)] for own in zip(*rounds, strict=True))
        for index, name in enumerate(("the command", "an epoch")):
            ratio = theirs[index] / ours[index]
            print(f"{case}, {name}: {theirs[index]:.1f} s there, {ours[index]:.1f} s here, {ratio:.2f} times as fast")
        print(f"{case}, validation MRR: {theirs[2]:.4f} there, {ours[2]:.4f} here", flush=True)


if __name__ == "__main__":
    main()
