"""An epoch on Food-Kitchen at d = 256, against its matrix products alone and against a plain implementation."""

import sys
from itertools import islice
from pathlib import Path
from unittest.mock import patch

import torch
from common import parser, peak_gigabytes, prepared, product_rate, timed
from torch.utils.flop_counter import FlopCounterMode

from recbole_cdsr.model import kernels
from recbole_cdsr.model.isolation import isolated

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from reference import PlainABXI

SAMPLED_STEPS = 2


def counted_flop(trainer, train_data):
    """Torch's count for a few steps, scaled to an epoch by their share of the tokens."""
    batches = list(islice(train_data, SAMPLED_STEPS))
    with patch.object(kernels.products, "_ONEDNN_PAYS", False), FlopCounterMode(display=False) as counter:
        for batch in batches:
            loss = trainer.model.calculate_loss(batch)
            (sum(loss.values()) if isinstance(loss, dict) else loss).backward()
    tokens = (train_data.ends - train_data.starts).sum()
    return counter.get_total_flops() * tokens / sum(len(batch.items) for batch in batches)


def plain_epoch_seconds(trainer, train_data):
    plain, optimizer = PlainABXI(trainer.model), torch.optim.AdamW(trainer.model.parameters())

    def step(batch):
        optimizer.zero_grad()
        plain.loss(batch, batch.negatives(128)).backward()
        optimizer.step()

    return min(timed(lambda batch=batch: step(batch)) for batch in islice(train_data, SAMPLED_STEPS)) * len(train_data)


def main():
    options = parser(__doc__)
    options.add_argument("--model", default="ABXI", choices=["ABXI", "CA-CDSR"])
    arguments = options.parse_args()
    trainer, train_data, valid_data = prepared(arguments.model, "food_kitchen", arguments.data_path, embedding_size=256)
    epochs, evaluations = [], []
    for epoch in range(2):  # the first also compiles kernels and draws the negatives
        with isolated(trainer.device):
            epochs.append(timed(lambda epoch=epoch: trainer._train_epoch(train_data, epoch)))
        evaluations.append(timed(lambda: trainer.evaluate(valid_data, load_best_model=False)))
    seconds, memory = epochs[1], peak_gigabytes()
    rates = {
        "torch.mm": product_rate(),
        "our product": product_rate(lambda left, right: kernels.product(left, right.T)),
    }
    trainer.model.train()
    flop = counted_flop(trainer, train_data)
    print(f"{arguments.model}, {torch.get_num_threads()} threads")
    print(f"epoch: {seconds:.1f} s (the first: {epochs[0]:.1f} s), peak memory {memory:.2f} GB")
    for name, rate in rates.items():
        print(f"epoch / its {flop / 1e12:.2f} TFLOP at {rate / 1e9:.0f} GFLOP/s ({name}): {seconds * rate / flop:.2f}")
    print(f"evaluation / epoch: {evaluations[1] / seconds:.3f} (the first: {evaluations[0] / epochs[0]:.3f})")
    if arguments.model == "ABXI":
        plain = plain_epoch_seconds(trainer, train_data)
        print(f"plain epoch / epoch: {plain / seconds:.1f}, peak memory {peak_gigabytes():.1f} GB")


if __name__ == "__main__":
    main()
