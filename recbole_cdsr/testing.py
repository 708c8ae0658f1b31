"""The contract that every model meets. Subclass `ModelContract` in a pytest file and set `model`."""

from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import pytest
import torch

from recbole_cdsr.datasets import atomic
from recbole_cdsr.datasets.demo import generate_demo
from recbole_cdsr.errors import CDSRError
from recbole_cdsr.evaluation.scorer import Scorer
from recbole_cdsr.model.base import VectorModel
from recbole_cdsr.model.registry import ModelRef
from recbole_cdsr.runs.folder import RunFolder
from recbole_cdsr.runs.results import evaluate
from recbole_cdsr.serving.recommender import Recommender
from recbole_cdsr.training.run import train


def planted_data() -> atomic.Tables:
    """300 users who wander through 10 topics that two domains share. Every tenth keeps to one domain."""
    return generate_demo(users=300, topics=10, items_per_topic=10)


class ModelContract:
    model: ClassVar[ModelRef]
    settings: ClassVar[dict[str, Any]] = {"embedding_size": 16, "epochs": 5, "learning_rate": 0.01}
    """Enough for the model to learn the planted data in seconds."""
    learns_structure: ClassVar[bool] = True

    @classmethod
    def train_on(cls, tables: atomic.Tables, folder: Path, **changes: Any) -> Path:
        atomic.write(tables, folder / "data" / "planted")
        settings = {"MAX_ITEM_LIST_LENGTH": 12, "use_gpu": False, **cls.settings, **changes}
        return Path(
            train(cls.model, "planted", data_path=folder / "data", run_dir=folder / "run", **settings)["run_dir"]
        )

    @pytest.fixture(scope="class")
    @classmethod
    def run(cls, tmp_path_factory: pytest.TempPathFactory) -> Path:
        return cls.train_on(planted_data(), tmp_path_factory.mktemp("contract"))

    @pytest.fixture(scope="class")
    @classmethod
    def scorer(cls, run: Path) -> Scorer:
        return RunFolder(run).load(cls.model, {})

    @staticmethod
    def _ranks(run: Path) -> pd.DataFrame:
        return pd.read_csv(run / "ranks.csv").query("split == 'test'")

    @staticmethod
    def _test_histories(scorer: Scorer) -> pd.DataFrame:
        """All events before each user's test target, as a log."""
        tables, shown = scorer.dataset.tables, scorer.dataset.roles != atomic.TEST
        items = tables.items.take(tables.events["item"][shown])
        columns = {
            "user_id": tables.users.take(tables.events["user"][shown]),
            "item_id": items["item_id"],
            "domain": np.array(tables.domains)[items["domain"]],
            "timestamp": tables.events["time"][shown],
        }
        return pd.DataFrame({name: np.asarray(column) for name, column in columns.items()})

    def test_learns_planted_structure(self, run: Path, scorer: Scorer) -> None:
        targets, catalogue = scorer.dataset.targets("test"), scorer.catalogue
        counts = [scorer.dataset.popularity[catalogue.span(domain)] for domain in catalogue.item_domains[targets.items]]
        by_popularity = [
            (own >= scorer.dataset.popularity[item]).sum() for own, item in zip(counts, targets.items, strict=True)
        ]
        floor = np.mean(1 / np.array(by_popularity)) * (1.5 if self.learns_structure else 1.0)
        assert (1 / self._ranks(run)["rank"]).mean() >= floor

    def test_reloads_to_the_same_scores(self, run: Path) -> None:
        again, saved = evaluate(run, model=self.model, use_gpu=False), RunFolder(run).result
        assert (again["valid"], again["test"]) == (saved["valid"], saved["test"])

    def test_scores_do_not_depend_on_the_batch(self, scorer: Scorer) -> None:
        """Alone, a history has no neighbours and no padding."""
        histories = scorer.dataset.targets("test").histories(np.arange(12))
        short = histories.cut(np.arange(12), histories.offsets[:-1], histories.offsets[:-1] + np.arange(12) % 5 + 1)
        for batch in (histories, short):
            for domain in range(2):
                together = scorer.scores(batch, domain, exclude_seen=False)[0]
                alone = [scorer.scores(batch.take(np.array([row])), domain, exclude_seen=False)[0] for row in range(12)]
                torch.testing.assert_close(torch.cat(alone), together, rtol=1e-3, atol=1e-4)

    def test_recommends_in_a_domain_that_the_user_never_visited(self, run: Path) -> None:
        found = Recommender.load(run, self.model).recommend("films", 5, users=["u0000"])  # who has only books
        assert len(found) == 5 and np.isfinite(found["score"]).all()

    def test_trains_on_batches_of_one_user_with_one_domain(self, tmp_path: Path) -> None:
        tiny = generate_demo(users=2, topics=3, items_per_topic=3)
        result = RunFolder(self.train_on(tiny, tmp_path, epochs=2, train_batch_size=1)).result
        assert np.isfinite([loss for epoch in result["history"] for loss in epoch["losses"].values()]).all()

    def test_same_seed_and_other_test_targets_give_the_same_weights(self, tmp_path: Path) -> None:
        tables = generate_demo(users=40, topics=4, items_per_topic=10)
        events = tables.events.copy()
        last = events.groupby("user").tail(1).index
        events.loc[last, "item"] = events["item"][last] // 40 * 40 + (events["item"][last] + 7) % 40
        runs = [
            self.train_on(data, tmp_path / name, epochs=2)
            for name, data in (("a", tables), ("b", replace(tables, events=events)))
        ]
        assert len({RunFolder(run).result["weights_sha256"] for run in runs}) == 1

    def test_recommend_puts_the_target_at_its_rank(self, run: Path, scorer: Scorer) -> None:
        recommender, history = Recommender(scorer), self._test_histories(scorer)
        if not scorer.model.takes_new_histories:
            with pytest.raises(CDSRError, match="cannot take new histories"):
                recommender.recommend(history=history)
            return
        found = recommender.recommend(top_k=100, history=history)
        targets = self._ranks(run).merge(found, on=["user_id", "domain", "item_id"], suffixes=("", "_recommended"))
        assert len(targets) == len(self._ranks(run))
        # Items that tie with the target, up to rounding, may stand on either side of it.
        rivals = targets.merge(found, on=["user_id", "domain"], suffixes=("", "_rival"))
        tied = np.isclose(rivals["score"], rivals["score_rival"], rtol=1e-5, atol=1e-6)
        ties = rivals[tied].groupby("user_id").size()[targets["user_id"]].to_numpy() - 1
        assert ((targets["rank"] - targets["rank_recommended"]).abs() <= ties).all()

    def test_exported_vectors_give_the_same_top_items(self, scorer: Scorer) -> None:
        recommender, users = Recommender(scorer), ["u0000", "u0001", "u0002"]
        if not isinstance(scorer.model, VectorModel):
            with pytest.raises(CDSRError, match="no vectors"):
                recommender.item_vectors()
            return
        items, queries = recommender.item_vectors("books"), recommender.query_vectors("books", users=users)
        products = queries.iloc[:, 2:].to_numpy() @ items.iloc[:, 2:].to_numpy().T
        expected = recommender.recommend("books", 5, users=users, exclude_seen=False)
        assert list(items["item_id"].to_numpy()[np.argsort(-products)[:, :5]].flat) == list(expected["item_id"])
