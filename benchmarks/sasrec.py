"""SASRec's training targets a second: ours, RecBole's and RecTools', on Food-Kitchen's training events.

All have d = 64, 2 blocks, 2 heads, a feed-forward width of 64 and a length of 50. RecTools needs an environment of
its own: `python -m venv /tmp/rectools && /tmp/rectools/bin/pip install 'rectools[torch]'`.
"""

import subprocess
import tempfile
from itertools import islice
from pathlib import Path

import pandas as pd
from common import parser, prepared, timed

SIZE = {"embedding_size": 64, "n_layers": 2, "n_heads": 2}
RECBOLE_STEPS = 4


def recbole_rate(data_path, loss_type):
    trainer, train_data, _ = prepared(
        "RecBole-SASRec", "food_kitchen", data_path, **SIZE, inner_size=64, loss_type=loss_type, train_batch_size=512
    )
    batches = list(islice(train_data, RECBOLE_STEPS))
    return 512 / min(timed(lambda batch=batch: trainer._train_epoch([batch], 0)) for batch in batches)


def main():
    options = parser(__doc__)
    options.add_argument("--rectools_python", help="the Python of RecTools' environment, to time that too")
    arguments = options.parse_args()
    trainer, train_data, _ = prepared(
        "SASRec", "food_kitchen", arguments.data_path, **SIZE, train_neg_sample_args={"shared_by": 1}
    )
    train = train_data.dataset.train
    targets = len(train.items) - len(train)
    ours = targets / min(timed(lambda: trainer._train_epoch(train_data, 0)) for _ in range(3))
    rates = {f"RecBole, {loss} loss": recbole_rate(arguments.data_path, loss) for loss in ("CE", "BPR")}
    with tempfile.TemporaryDirectory() as scratch:
        pd.DataFrame({"user_id": train.rows, "item_id": train.items}).to_csv(Path(scratch, "events.csv"), index=False)
        script = Path(__file__).resolve().with_name("sasrec_rectools.py")
        for loss, negatives in (("sampled_softmax", "128"), ("BCE", "1")) if arguments.rectools_python else ():
            command = [arguments.rectools_python, script, "events.csv", loss, negatives]
            output = subprocess.run(command, cwd=scratch, check=True, stdout=subprocess.PIPE, text=True).stdout
            rates[f"RecTools, {loss} loss, negatives: {negatives}"] = targets / float(output.split()[-1])
    print(f"ours, sampled softmax with 128 negatives: {ours:,.0f} targets/s")
    for name, rate in rates.items():
        print(f"{name}: {rate:,.0f} targets/s, ours / theirs: {ours / rate:.1f}")


if __name__ == "__main__":
    main()
