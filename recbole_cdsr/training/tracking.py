"""Weights & Biases, for a run that asks for it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path

from recbole.utils import WandbLogger

from recbole_cdsr.config.configurator import LayeredConfig


@contextmanager
def wandb_run(config: LayeredConfig, folder: Path | None) -> Iterator[WandbLogger]:
    """RecBole's logger, which does nothing without `log_wandb`. It joins a W&B run that is open.

    Left to itself it would write to ./wandb, and put all the runs of a process into one.
    """
    with ExitStack() as stack:
        if config["log_wandb"] and (wandb := import_module("wandb")).run is None:
            names = {"model": config["model"], "dataset": config["dataset"]}
            stack.enter_context(wandb.init(project=config["wandb_project"], config=names | config.settings, dir=folder))
        yield WandbLogger(config)
