"""A sweep of 8 trials of about a minute, against the same trials as 8 commands, two at a time."""

import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from common import parser, timed

from recbole_cdsr import inspect

RATES = [0.001, 0.002, 0.003, 0.004, 0.006, 0.008, 0.012, 0.016]


def main():
    options = parser(__doc__)
    options.add_argument("--keep", help="keep the sweep and the runs in this folder")
    arguments = options.parse_args()
    inspect("food_kitchen", arguments.data_path)  # so that neither side pays for the download
    shared = [
        "--model=SASRec",
        "--dataset=food_kitchen",
        f"--data_path={arguments.data_path}",
        "--epochs=24",
        "--eval_step=2",
        "--use_gpu=false",
    ]

    def command(*words, **environment):
        program = Path(sys.executable).with_name("recbole-cdsr")
        subprocess.run([program, *words, *shared], check=True, capture_output=True, env=os.environ | environment)

    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(2) as pool:
        folder, space = Path(arguments.keep or scratch), Path(scratch, "space.yaml")
        space.write_text(f"learning_rate: {RATES}")

        def by_hand(rate):
            command("train", f"--learning_rate={rate}", f"--run_dir={folder / str(rate)}", OMP_NUM_THREADS="1")

        hand = timed(lambda: list(pool.map(by_hand, RATES)))
        sweep = timed(
            lambda: command(
                "tune",
                f"--space={space}",
                "--scheduler=off",
                "--max_concurrent_trials=2",
                f"--run_dir={folder / 'sweep'}",
            )
        )
    print(f"by hand {hand:.0f} s, sweep {sweep:.0f} s, sweep / by hand: {sweep / hand:.2f}")


if __name__ == "__main__":
    main()
