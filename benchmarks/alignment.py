"""Do CA-CDSR's contrastive losses align two domains, on data that is planted so that alignment must help?

Both domains have the same topics, and a user keeps to one topic or moves on to the next. Most users stay in one domain.
A few bridge both, and they alone show which topics match. Some others cross over with their last event, which is a
test target. In the control, a user's topic in one domain says nothing of their topic in the other.
"""

import argparse
import logging
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F

from recbole_cdsr import build, train
from recbole_cdsr.model.recommenders.cacdsr import CACDSR
from recbole_cdsr.runs.folder import RunFolder

DOMAINS, TOPICS, ITEMS_OF_A_TOPIC = ("a", "b"), 40, 30
USERS, BRIDGING, CROSSING = 2400, 0.1, 0.4
CHANCE_TO_MOVE_ON = 0.15
WITHOUT = {"generation_weight": 0, "alignment_weight": 0}
STRONG = {"generation_weight": 0.5, "alignment_weight": 0.5}


class ToldTheMatches(CACDSR):
    """The same loss, but an item's global view is its true match in the other domain. No real log tells that."""

    def __init__(self, config, dataset):
        super().__init__(config, dataset)
        ids = pd.Series(np.arange(self.n_items)).groupby(self.catalogue.item_ids, dropna=False)
        matches = torch.tensor(ids.transform(lambda pair: pair[::-1].to_numpy()).to_numpy())

        def with_matches(_, arguments):
            batch, tables = arguments
            return batch, tables | {"merged": tables["local"][matches]}

        self.alignment.register_forward_pre_hook(with_matches)


VARIANTS = {
    "no contrast": (CACDSR, WITHOUT),
    "the default weights": (CACDSR, {}),
    "weights of 0.5": (CACDSR, STRONG),
    "Eq. 9 alone": (CACDSR, STRONG | {"generation_weight": 0}),
    "Eq. 9 alone, no filter": (CACDSR, STRONG | {"generation_weight": 0, "spectrum_filter": False}),
    "weights of 0.5, told the matches": (ToldTheMatches, STRONG),
}


def planted_log(is_shared):
    random, rows = np.random.default_rng(0), []
    for user in range(USERS):
        length = random.integers(6, 11)
        domains = np.full(length, user % 2)
        if user < USERS * BRIDGING:
            domains = random.integers(2, size=length)
        elif user < USERS * (BRIDGING + CROSSING):
            domains[-1] = 1 - domains[-1]
        moves = random.random((2, length)) < CHANCE_TO_MOVE_ON
        topics = (random.integers(TOPICS, size=(2, 1)) + moves.cumsum(1)) % TOPICS
        numbers = random.choice(ITEMS_OF_A_TOPIC, length, replace=False)
        for time, (domain, number) in enumerate(zip(domains, numbers, strict=True)):
            topic = topics[0 if is_shared else domain, time]
            rows.append((user, DOMAINS[domain], f"{topic}-{number}", time + 1))
    return pd.DataFrame(rows, columns=["user_id", "domain", "item_id", "timestamp"])


@torch.no_grad()
def of_item_vectors(pipeline):
    """`alignment` is the share of trained items whose nearest item of the other domain has their topic, by Ê^X.

    `own view` is an item's cosine with its own global view, which is what Eq. 9 raises.
    """
    model, catalogue = pipeline.model, pipeline.catalogue
    tables = model.alignment.propagate(model.item_encoder())
    local, merged = (F.normalize(tables[name], dim=1) for name in ("local", "merged"))
    first, second = (np.flatnonzero(pipeline.dataset.popularity[span]) + span.start for span in catalogue.spans)
    nearest = second[(local[first] @ local[second].T).argmax(1)]
    topics = pd.Series(catalogue.item_ids).str.split("-").str[0].to_numpy()
    return {
        "alignment": (topics[first] == topics[nearest]).mean(),
        "own view": float((local * merged)[first].sum(1).mean()),
    }


def figures_of(run_dir, model):
    ranks = pd.read_csv(Path(run_dir, "ranks.csv")).query("split == 'test'")
    has_crossed = ranks["user_id"].between(USERS * BRIDGING, USERS * (BRIDGING + CROSSING), "left")
    return {
        **of_item_vectors(RunFolder(run_dir).load(model, {"use_gpu": False})),
        "MRR, crossing": (1 / ranks["rank"][has_crossed]).mean(),
        "MRR, others": (1 / ranks["rank"][~has_crossed]).mean(),
    }


def main():
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--seeds", type=int, default=3)
    seeds = range(options.parse_args().seeds)
    logging.disable(logging.WARNING)
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        for data in ("shared", "control"):
            build(data, log=planted_log(data == "shared"), data_path=scratch)
            for variant, (model, settings) in VARIANTS.items():
                for seed in seeds:
                    run_dir = Path(scratch, f"run-{len(rows)}")
                    train(model, data, data_path=scratch, run_dir=run_dir, seed=seed, eval_step=2, **settings)
                    rows.append({"data": data, "variant": variant, **figures_of(run_dir, model)})
    print(pd.DataFrame(rows).groupby(["data", "variant"], sort=False).agg(["mean", "std"]).round(4).to_string())


if __name__ == "__main__":
    main()
