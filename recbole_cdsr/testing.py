"""The contract that every model meets. Subclass `ModelContract` in a pytest file and set `model`."""

from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import pytest
import torch
from torch import Tensor

from recbole_cdsr.data.dataloader import TrainDataLoader
from recbole_cdsr.data.sequences import Catalogue, Sequences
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

_WHOLE_DOMAIN = 100  # of the planted data
_SINGLE_REQUESTS = 40


def _domain_names(count: int) -> tuple[str, ...]:
    further = [f"domain-{number}" for number in range(3, count + 1)]
    return ("books", "films", *further)[:count]


def planted_data(domains: int = 2) -> atomic.Tables:
    """300 users who wander through 10 topics that the domains share. Every tenth keeps to one domain."""
    return generate_demo(_domain_names(domains), users=300, topics=10, items_per_topic=10)


def _trending_data(domains: int) -> atomic.Tables:
    """The planted events, moved to a topic that everyone shares and that changes every 40 days."""
    tables = planted_data(domains)
    events = tables.events
    topics = events["time"] // pd.Timedelta(days=40).value % 10
    first_of_domain = events["item"] // _WHOLE_DOMAIN * _WHOLE_DOMAIN
    within_topic = events["item"] % 10
    return replace(tables, events=events.assign(item=first_of_domain + 10 * topics + within_topic))


def _tiny_data(domains: int) -> atomic.Tables:
    """One user of the first domain alone, and one of all."""
    return generate_demo(_domain_names(domains), users=2, topics=3, items_per_topic=3)


def log_of(tables: atomic.Tables, time_unit: str = "s") -> pd.DataFrame:
    """A data set's events as a user's log, in their stored order. Times are whole numbers of the unit."""
    items = tables.items.take(tables.events["item"])
    columns = {
        "user_id": tables.users.take(tables.events["user"]),
        "item_id": items["item_id"].array,
        "domain": np.array(tables.domains)[items["domain"]],
        "timestamp": tables.events["time"].to_numpy() // pd.Timedelta(1, time_unit).value,
    }
    return pd.DataFrame(columns)


def _test_ranks(run: Path) -> pd.DataFrame:
    return pd.read_csv(run / "ranks.csv").query("split == 'test'")


def _with_other_items(items: Tensor, domains: Tensor, changed: Tensor, catalogue: Catalogue) -> Tensor:
    """Each item that is marked as `changed` is replaced by another of its domain."""
    firsts = torch.from_numpy(catalogue.bounds)[domains]
    sizes = torch.from_numpy(catalogue.sizes)[domains]
    return torch.where(changed, firsts + (items - firsts + 37) % sizes, items)


class ModelContract:
    """It tests the model as it is served, which is with the blend if its defaults or `settings` ask for that."""

    model: ClassVar[ModelRef]
    settings: ClassVar[dict[str, Any]] = {"embedding_size": 16, "epochs": 5, "learning_rate": 0.01}
    """Enough for the model to learn the planted data in seconds."""
    learns_structure: ClassVar[bool] = True
    """False for a model of counts. It gets data with trends, on which it must keep up with popularity."""
    causal: ClassVar[bool] = True
    """False for a loss that ties a target to later positions on purpose, as in-batch negatives do."""

    @classmethod
    def _domains(cls, unless_fixed: int) -> int:
        return find_model(cls.model).domain_count or unless_fixed

    @classmethod
    def train_on(cls, tables: atomic.Tables, folder: Path, **changes: Any) -> Path:
        atomic.write(tables, folder / "data" / "planted")
        settings = {"MAX_ITEM_LIST_LENGTH": 12, "use_gpu": False, **cls.settings, **changes}
        train(cls.model, "planted", data_path=folder / "data", run_dir=folder / "run", **settings)
        return folder / "run"

    @pytest.fixture(scope="class")
    @classmethod
    def run(cls, tmp_path_factory: pytest.TempPathFactory) -> Path:
        data = planted_data if cls.learns_structure else _trending_data
        return cls.train_on(data(cls._domains(2)), tmp_path_factory.mktemp("contract"))

    @pytest.fixture(scope="class")
    @classmethod
    def tiny_run(cls, tmp_path_factory: pytest.TempPathFactory) -> Path:
        """On three domains if the model takes them, and with one user in a batch."""
        return cls.train_on(_tiny_data(cls._domains(3)), tmp_path_factory.mktemp("tiny"), epochs=2, train_batch_size=1)

    @pytest.fixture(scope="class")
    @classmethod
    def pipeline(cls, run: Path) -> Pipeline:
        """As in evaluation, so that no held-out event counts."""
        return RunFolder(run).load(cls.model, {"use_gpu": False})

    def test_learns_planted_structure(self, run: Path, pipeline: Pipeline) -> None:
        catalogue = pipeline.catalogue
        popularity = pipeline.dataset.popularity
        ranks_by_popularity = []
        for item in pipeline.dataset.targets("test").items:
            rivals = popularity[catalogue.span(catalogue.item_domains[item])]
            ranks_by_popularity.append((rivals >= popularity[item]).sum())
        mrr_by_popularity = np.mean(1 / np.array(ranks_by_popularity))
        margin = 1.5 if self.learns_structure else 0.99
        assert (1 / _test_ranks(run)["rank"]).mean() >= margin * mrr_by_popularity

    def test_reloads_to_the_same_scores(self, run: Path) -> None:
        saved = RunFolder(run).result
        again = evaluate(run, model=self.model, use_gpu=False)
        assert (again["valid"], again["test"]) == (saved["valid"], saved["test"])

    def test_scores_do_not_depend_on_the_batch(self, pipeline: Pipeline) -> None:
        """Alone, a history has no neighbours and no padding."""
        rows = np.arange(12)
        whole = pipeline.dataset.targets("test").histories(rows)
        starts = whole.offsets[:-1]
        short = whole.cut(rows, starts, starts + rows % 5 + 1)

        def scores(histories: Sequences, domain: int) -> Tensor:
            return pipeline.scores(pipeline.requests(histories, domain)).values

        for batch in (whole, short):
            for domain in range(self._domains(2)):
                alone = [scores(batch.take(np.array([row])), domain) for row in rows]
                torch.testing.assert_close(torch.cat(alone), scores(batch, domain), rtol=1e-3, atol=1e-4)

    def test_recommends_in_a_domain_that_the_user_never_visited(self, run: Path) -> None:
        last_domain = _domain_names(self._domains(2))[-1]
        found = Recommender.load(run, self.model).recommend(last_domain, 5, users=["u0000"])  # who has only books
        assert len(found) == 5 and np.isfinite(found["score"]).all()

    def test_no_position_sees_later_events(self, pipeline: Pipeline) -> None:
        """What a change of one target costs follows from the states up to it, so later inputs must not alter it."""
        model = pipeline.model
        device = pipeline.config["device"]
        loader = model.train_loader(pipeline.config, pipeline.dataset.learned)
        if not (self.causal and model.needs_training and isinstance(loader, TrainDataLoader)):
            pytest.skip("it has no loss over a sequence's positions")  # RecBole's models are given each prefix apart
        longest = int(np.argmax(loader.ends - loader.starts))
        batch = loader.collate_fn([longest])

        def loss(items: Tensor, targets: Tensor) -> float:
            with isolated(device), torch.no_grad():
                reseed(0, device)
                terms = model.calculate_loss(replace(batch, items=items, targets=targets).to(device))
            return float(sum(terms.values()) if isinstance(terms, dict) else terms)

        places = torch.arange(len(batch.items))
        for place in places[:-1:3]:
            other_target = _with_other_items(batch.targets, batch.target_domains, places == place, model.catalogue)
            other_future = _with_other_items(batch.items, batch.domains, places > place, model.catalogue)
            losses = np.array(
                [
                    [loss(batch.items, batch.targets), loss(batch.items, other_target)],
                    [loss(other_future, batch.targets), loss(other_future, other_target)],
                ]
            )
            cost, cost_with_other_future = losses[:, 1] - losses[:, 0]
            rounding = 1e-5 * np.abs(losses).max()
            assert abs(cost_with_other_future - cost) <= rounding, f"position {place} depends on later events"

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
        """That goes for what was fitted for a blend or a list too."""
        tables = generate_demo(_domain_names(self._domains(2)), users=40, topics=4, items_per_topic=10)
        events = tables.events.copy()
        test_events = events.groupby("user").tail(1).index
        domains, numbers = np.divmod(events["item"][test_events], 40)
        events.loc[test_events, "item"] = domains * 40 + (numbers + 7) % 40

        first = RunFolder(self.train_on(tables, tmp_path / "first", epochs=2)).result
        second = RunFolder(self.train_on(replace(tables, events=events), tmp_path / "second", epochs=2)).result
        assert first["weights_sha256"] == second["weights_sha256"]
        assert first.get("signals_sha256") == second.get("signals_sha256")

    def test_recommend_puts_the_target_at_its_rank(self, run: Path, pipeline: Pipeline) -> None:
        if not pipeline.model.takes_new_histories:
            with pytest.raises(CDSRError, match="cannot take new histories"):
                Recommender.load(run, self.model).recommend(history=log_of(pipeline.dataset.tables))
            return
        lists = self._lists_before_the_test(pipeline)
        ranks = _test_ranks(run)
        ranks = ranks[ranks["user_id"].isin(lists["user_id"])]
        targets = ranks.merge(lists, on=["user_id", "domain", "item_id"], suffixes=("", "_recommended"))
        assert len(targets) == len(ranks) >= _SINGLE_REQUESTS
        # Items that tie with the target, up to rounding, may stand on either side of it.
        rivals = targets.merge(lists, on=["user_id", "domain"], suffixes=("", "_rival"))
        is_tied = np.isclose(rivals["score"], rivals["score_rival"], rtol=1e-5, atol=1e-6)
        ties = rivals[is_tied].groupby("user_id").size()[targets["user_id"]].to_numpy() - 1
        assert ((targets["rank"] - targets["rank_recommended"]).abs() <= ties).all()

    @staticmethod
    def _lists_before_the_test(pipeline: Pipeline) -> pd.DataFrame:
        """Whole domains in order, for the histories of the test targets."""
        recommender = Recommender(pipeline)
        log = log_of(pipeline.dataset.tables)
        is_target = pipeline.dataset.roles == atomic.TEST
        histories = log[~is_target]
        if not pipeline.clock:
            return recommender.recommend(top_k=_WHOLE_DOMAIN, history=histories)
        # These scores depend on the time, and a request has only one.
        lists = []
        for target in log[is_target].head(_SINGLE_REQUESTS).itertuples():
            history = histories[histories["user_id"] == target.user_id]
            lists.append(recommender.recommend(target.domain, _WHOLE_DOMAIN, history=history, at=target.timestamp))
        return pd.concat(lists)

    def test_exported_vectors_give_the_same_top_items(self, run: Path, pipeline: Pipeline) -> None:
        recommender = Recommender.load(run, self.model)
        if not isinstance(pipeline.model, VectorModel):
            with pytest.raises(CDSRError, match="no vectors"):
                recommender.item_vectors()
            return
        users = ["u0000", "u0001", "u0002"]
        items = recommender.item_vectors("books")
        queries = recommender.query_vectors("books", users=users)
        products = queries.iloc[:, 2:].to_numpy() @ items.iloc[:, 2:].to_numpy().T
        by_products = items["item_id"].to_numpy()[np.argsort(-products)[:, :5]]
        # Vectors give the network's scores, without any blend.
        expected = Recommender(pipeline.with_state(None)).recommend("books", 5, users=users, exclude_seen=False)
        assert list(by_products.flat) == list(expected["item_id"])
