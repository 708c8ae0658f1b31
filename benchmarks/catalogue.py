"""An epoch with each model's defaults, on as many synthetic events of a small and of a large catalogue."""

import argparse
import tempfile
from pathlib import Path

from common import apart, peak_gigabytes, prepared, timed
from synthetic import write_log

import recbole_cdsr as api
from recbole_cdsr.model.isolation import isolated

EVENTS, USERS, CATALOGUES = 250_000, 10_000, (30_000, 220_000)


def epoch(model, dataset, folder):
    """Nothing is held out, so that every item is one of the model's."""
    trainer, train_data, _ = prepared(model, dataset, folder, **{"eval_args.split": "none"})
    with isolated(trainer.device):
        trainer._train_epoch([next(iter(train_data))], 0)  # the optimiser's first step makes its moments
        return timed(lambda: trainer._train_epoch(train_data, 1)), peak_gigabytes()


def main():
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--models", nargs="+", default=["ABXI", "ABXIPlus", "ABXILive", "CA-CDSR"])
    models = options.parse_args().models
    with tempfile.TemporaryDirectory() as scratch:
        for items in CATALOGUES:
            write_log(log := Path(scratch, "log.csv"), EVENTS, USERS, items)
            api.build(f"of{items}", log=log, data_path=scratch)
        for model in models:
            found = [apart(epoch, model, f"of{items}", scratch) for items in CATALOGUES]
            parts = [
                f"{seconds:.1f} s and {memory:.1f} GB for {items:,} items"
                for items, (seconds, memory) in zip(CATALOGUES, found, strict=True)
            ]
            print(f"{model}: {', '.join(parts)}: {found[1][0] / found[0][0]:.2f} times as long", flush=True)


if __name__ == "__main__":
    main()
