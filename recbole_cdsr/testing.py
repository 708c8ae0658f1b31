"""The contract that every model meets. Subclass `ModelContract` in a pytest file and set `model`."""

from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import pytest
import torch

from recbole_cdsr.data.dataloader import TrainDataLoader
from recbole_cdsr.datasets import atomic
from recbole_cdsr.datasets.demo import generate_demo
from recbole_cdsr.errors import CDSRError
from recbole_cdsr.model.base import VectorModel
from recbole_cdsr.model.isolation import isolated, reseed
from recbole_cdsr.model.registry import ModelRef, find_model
from recbole_cdsr.ranking.pipeline import Pipeline
from recbole_cdsr.runs.folder import RunFolder
from recbole_cdsr.runs.results import evaluate
from recbole_cdsr.serving.recommender import Recommender
from recbole_cdsr.training.run import train


def _domain_names(count: int) -> tuple[str, ...]:
    return ("books", "films", *(f"domain-{number + 1}" for number in range(2, count)))[:count]


def planted_data(domains: int = 2) -> atomic.Tables:
    """300 users who wander through 10 topics that the domains share. Every tenth keeps to one domain."""
    return generate_demo(_domain_names(domains), users=300, topics=10, items_per_topic=10)


def _tiny_data(domains: int) -> atomic.Tables:
    """One user of the first domain alone, and one of all."""
    return generate_demo(_domain_names(domains), users=2, topics=3, items_per_topic=3)


class ModelContract:
    model: ClassVar[ModelRef]
    settings: ClassVar[dict[str, Any]] = {"embedding_size": 16, "epochs": 5, "learning_rate": 0.01}
    """Enough for the model to learn the planted data in seconds."""
    learns_structure: ClassVar[bool] = True
    causal: ClassVar[bool] = True
    """False for a loss that ties a target to later positions on purpose, as in-batch negatives do."""

    @classmethod
    def _domains(cls, unless_fixed: int) -> int:
        return find_model(cls.model).domain_count or unless_fixed

    @classmethod
    def train_on(cls, tables: atomic.Tables, folder: Path, **changes: Any) -> Path:
        atomic.write(tables, folder / "data" / "planted")
        settings = {"MAX_ITEM_LIST_LENGTH": 12, "use_gpu": False, "blend": False, **cls.settings, **changes}
        return Path(
            train(cls.model, "planted", data_path=folder / "data", run_dir=folder / "run", **settings)["run_dir"]
        )

    @pytest.fixture(scope="class")
    @classmethod
    def run(cls, tmp_path_factory: pytest.TempPathFactory) -> Path:
        return cls.train_on(planted_data(cls._domains(2)), tmp_path_factory.mktemp("contract"))

    @pytest.fixture(scope="class")
    @classmethod
    def tiny_run(cls, tmp_path_factory: pytest.TempPathFactory) -> Path:
        """On three domains if the model takes them, and with one user in a batch."""
        return cls.train_on(_tiny_data(cls._domains(3)), tmp_path_factory.mktemp("tiny"), epochs=2, train_batch_size=1)

    @pytest.fixture(scope="class")
    @classmethod
    def pipeline(cls, run: Path) -> Pipeline:
        return RunFolder(run).load(cls.model, {})

    @staticmethod
    def _ranks(run: Path) -> pd.DataFrame:
        return pd.read_csv(run / "ranks.csv").query("split == 'test'")

    @staticmethod
    def _test_histories(pipeline: Pipeline) -> pd.DataFrame:
        """All events before each user's test target, as a log."""
        tables, shown = pipeline.dataset.tables, pipeline.dataset.roles != atomic.TEST
        items = tables.items.take(tables.events["item"][shown])
        columns = {
            "user_id": tables.users.take(tables.events["user"][shown]),
            "item_id": items["item_id"],
            "domain": np.array(tables.domains)[items["domain"]],
            "timestamp": tables.events["time"][shown],
        }
        return pd.DataFrame({name: np.asarray(column) for name, column in columns.items()})

    def test_learns_planted_structure(self, run: Path, pipeline: Pipeline) -> None:
        targets, catalogue = pipeline.dataset.targets("test"), pipeline.catalogue
        counts = [
            pipeline.dataset.popularity[catalogue.span(domain)] for domain in catalogue.item_domains[targets.items]
        ]
        by_popularity = [
            (own >= pipeline.dataset.popularity[item]).sum() for own, item in zip(counts, targets.items, strict=True)
        ]
        floor = np.mean(1 / np.array(by_popularity)) * (1.5 if self.learns_structure else 1.0)
        assert (1 / self._ranks(run)["rank"]).mean() >= floor

    def test_reloads_to_the_same_scores(self, run: Path) -> None:
        again, saved = evaluate(run, model=self.model, use_gpu=False), RunFolder(run).result
        assert (again["valid"], again["test"]) == (saved["valid"], saved["test"])

    def test_scores_do_not_depend_on_the_batch(self, pipeline: Pipeline) -> None:
        """Alone, a history has no neighbours and no padding."""
        histories = pipeline.dataset.targets("test").histories(np.arange(12))
        short = histories.cut(np.arange(12), histories.offsets[:-1], histories.offsets[:-1] + np.arange(12) % 5 + 1)
        for batch in (histories, short):
            for domain in range(self._domains(2)):
                together = pipeline.scores(pipeline.requests(batch, domain)).values
                alone = [
                    pipeline.scores(pipeline.requests(batch.take(np.array([row])), domain)).values for row in range(12)
                ]
                torch.testing.assert_close(torch.cat(alone), together, rtol=1e-3, atol=1e-4)

    def test_recommends_in_a_domain_that_the_user_never_visited(self, run: Path) -> None:
        last_domain = _domain_names(self._domains(2))[-1]
        found = Recommender.load(run, self.model).recommend(last_domain, 5, users=["u0000"])  # who has only books
        assert len(found) == 5 and np.isfinite(found["score"]).all()

    def test_no_position_sees_later_events(self, pipeline: Pipeline) -> None:
        """What a change of one target costs follows from the states up to it, so later inputs must not alter it."""
        model = pipeline.model
        loader = model.train_loader(pipeline.config, pipeline.dataset.learned)
        if not (self.causal and model.needs_training and isinstance(loader, TrainDataLoader)):
            pytest.skip("it has no loss over a sequence's positions")  # RecBole's models are given each prefix apart
        batch = loader.collate_fn(np.argsort(loader.starts - loader.ends, kind="stable")[:1].tolist())
        places = torch.arange(len(batch.items))
        firsts, sizes = torch.from_numpy(model.catalogue.bounds), torch.from_numpy(model.catalogue.sizes)

        def others(items: torch.Tensor, domains: torch.Tensor, changed: torch.Tensor) -> torch.Tensor:
            return torch.where(changed, firsts[domains] + (items - firsts[domains] + 37) % sizes[domains], items)

        def loss(items: torch.Tensor, targets: torch.Tensor) -> float:
            with isolated(pipeline.config["device"]), torch.no_grad():
                reseed(0, pipeline.config["device"])
                terms = model.calculate_loss(replace(batch, items=items, targets=targets).to(pipeline.config["device"]))
            return float(sum(terms.values()) if isinstance(terms, dict) else terms)

        for place in places[:-1:3]:
            targets = others(batch.targets, batch.target_domains, places == place)
            inputs = batch.items, others(batch.items, batch.domains, places > place)
            losses = np.array([[loss(items, batch.targets), loss(items, targets)] for items in inputs])
            before, after = losses[:, 1] - losses[:, 0]
            assert abs(after - before) <= 1e-5 * np.abs(losses).max(), f"position {place} depends on later events"

    def test_takes_three_domains_or_refuses_them(self, tiny_run: Path, tmp_path: Path) -> None:
        if self._domains(3) != 3:
            with pytest.raises(CDSRError, match="takes exactly"):
                self.train_on(_tiny_data(3), tmp_path)
            return
        found = Recommender.load(tiny_run, self.model).recommend(top_k=2, exclude_seen=False)
        assert found.groupby(["user_id", "domain"]).size().tolist() == [2] * 6 and np.isfinite(found["score"]).all()

    def test_trains_on_batches_of_one_user_with_one_domain(self, tiny_run: Path) -> None:
        result = RunFolder(tiny_run).result
        assert np.isfinite([loss for epoch in result["history"] for loss in epoch["losses"].values()]).all()

    def test_same_seed_and_other_test_targets_give_the_same_weights(self, tmp_path: Path) -> None:
        tables = generate_demo(_domain_names(self._domains(2)), users=40, topics=4, items_per_topic=10)
        events = tables.events.copy()
        last = events.groupby("user").tail(1).index
        events.loc[last, "item"] = events["item"][last] // 40 * 40 + (events["item"][last] + 7) % 40
        runs = [
            self.train_on(data, tmp_path / name, epochs=2)
            for name, data in (("a", tables), ("b", replace(tables, events=events)))
        ]
        assert len({RunFolder(run).result["weights_sha256"] for run in runs}) == 1

    def test_recommend_puts_the_target_at_its_rank(self, run: Path, pipeline: Pipeline) -> None:
        recommender, history = Recommender(pipeline), self._test_histories(pipeline)
        if not pipeline.model.takes_new_histories:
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

    def test_exported_vectors_give_the_same_top_items(self, pipeline: Pipeline) -> None:
        recommender, users = Recommender(pipeline), ["u0000", "u0001", "u0002"]
        if not isinstance(pipeline.model, VectorModel):
            with pytest.raises(CDSRError, match="no vectors"):
                recommender.item_vectors()
            return
        items, queries = recommender.item_vectors("books"), recommender.query_vectors("books", users=users)
        products = queries.iloc[:, 2:].to_numpy() @ items.iloc[:, 2:].to_numpy().T
        expected = recommender.recommend("books", 5, users=users, exclude_seen=False)
        assert list(items["item_id"].to_numpy()[np.argsort(-products)[:, :5]].flat) == list(expected["item_id"])
