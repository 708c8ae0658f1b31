"""Print the seconds of one epoch of RecTools' SASRec. sasrec.py runs this in RecTools' environment."""

import sys
import time

import pandas as pd
from pytorch_lightning import Callback, Trainer
from rectools.dataset import Dataset
from rectools.models import SASRecModel


class EpochTimer(Callback):
    def on_train_epoch_start(self, *_):
        self.started = time.perf_counter()

    def on_train_epoch_end(self, *_):
        print(time.perf_counter() - self.started)


def trainer():
    quiet = {
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    return Trainer(max_epochs=1, accelerator="cpu", callbacks=[EpochTimer()], **quiet)


if __name__ == "__main__":
    events = pd.read_csv(sys.argv[1])
    events = events.assign(weight=1.0, datetime=pd.to_datetime(events.index, unit="s"))
    size = {"n_factors": 64, "n_blocks": 2, "n_heads": 2, "session_max_len": 50, "batch_size": 256}
    model = SASRecModel(**size, loss=sys.argv[2], n_negatives=int(sys.argv[3]), get_trainer_func=trainer)
    model.fit(Dataset.construct(events))
