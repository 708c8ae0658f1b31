"""Catching a `train_batch_size` that was meant as a number of targets."""

import logging
import math

from recbole.config import Config

from recbole_cdsr.data.dataloader import training_sequences, windows
from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.errors import CDSRError

# `auto` and the papers' recipes go up to this many sequences. RecBole's users go far beyond it.
_LARGEST_USUAL = 256
_LARGEST_WITHOUT_WARNING = 16
_FEW_IN_AN_EPOCH, _FEW_IN_A_RUN = 10, 500

logger = logging.getLogger(__name__)


def check_sequence_batches(config: Config, dataset: CDSRDataset) -> None:
    size = config["train_batch_size"]
    if size == "auto":
        return
    _, starts, ends = windows(training_sequences(config, dataset), config["MAX_ITEM_LIST_LENGTH"])
    sequences = len(starts)
    steps = math.ceil(sequences / size)
    if steps >= _FEW_IN_AN_EPOCH or steps * config["epochs"] >= _FEW_IN_A_RUN:
        return
    targets = (ends - starts).sum()
    like_recbole = max(1, round(size * sequences / targets))
    steps_in_words = "1 step" if steps == 1 else f"{steps} steps"
    cause = (
        f"train_batch_size={size} leaves {steps_in_words} in an epoch, too few to train well. "
        f"It counts sequences here, where RecBole counts targets, and this data set has {sequences:,} sequences. "
        f"Remove it, or use {like_recbole} for about {size} targets."
    )
    if size > _LARGEST_USUAL and config.protocol_rules.refuses_huge_batches:
        raise CDSRError(cause)
    if size > _LARGEST_WITHOUT_WARNING:
        logger.warning("%s", cause)
