import numpy as np
import pandas as pd
import torch

from recbole_cdsr import CDSRModel
from recbole_cdsr.cli import main
from recbole_cdsr.config.configurator import LayeredConfig
from recbole_cdsr.data.dataloader import TrainDataLoader
from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.datasets.atomic import Relations, Tables
from recbole_cdsr.model.registry import find_model
from recbole_cdsr.ranking.pipeline import Pipeline
from recbole_cdsr.ranking.rules import Filters
from recbole_cdsr.runs.results import evaluate_splits
from recbole_cdsr.testing import log_of

LOO = {"eval_args.split": "leave_one_out"}


def tables_of(histories, sizes):
    """From lists of internal item ids, which start at 1 and run through the domains in order."""
    domains = np.repeat(np.arange(len(sizes)), sizes)
    items = pd.DataFrame({"domain": domains, "item_id": [f"i{n + 1}" for n in range(len(domains))]})
    rows = [(user, item - 1, step * 10**9) for user, row in enumerate(histories) for step, item in enumerate(row)]
    events = pd.DataFrame(rows, columns=["user", "item", "time"])
    users = pd.Index([f"u{user}" for user in range(len(histories))])
    return Tables(list("abcdef"[: len(sizes)]), users, items, events, {"settings": {}, "ties": {"order": "file"}})


def random_histories(seed, users, sizes, longest=12):
    random = np.random.default_rng(seed)
    lengths = random.integers(2, longest + 1, users)
    histories = [(1 + random.choice(sum(sizes), length, replace=False)).tolist() for length in lengths]
    return [*histories, [1, 2, 3]]  # one user keeps to the first domain


def random_relations(items, kinds=5):
    """One triple for each item, on average. The three entities that follow the items are no item."""
    random = np.random.default_rng(0)
    ends = random.integers(1, items + 4, (2, items))
    ends[1, :3] = range(items + 1, items + 4)
    triples = {"head_id": ends[0], "relation_id": np.arange(items) % kinds, "tail_id": ends[1]}
    ids = np.arange(1, items + 1)
    links = pd.DataFrame({"item_id": [f"i{n}" for n in ids], "entity_id": ids})
    return Relations(pd.DataFrame(triples).astype(str), links.astype(str))


def setup(histories, sizes, model="ABXI", **settings):
    """A config and a data set. All events train unless the settings name a split."""
    values = {"eval_args.split": "none", "embedding_size": 8, "use_gpu": False, **settings}
    config = LayeredConfig(find_model(model), "test", values)
    tables = tables_of(histories, sizes)
    tables.relations = random_relations(sum(sizes)) if config.model_class.needs_relations else None
    return config, CDSRDataset(config, tables)


class Fixed(CDSRModel):
    """The same scores for everyone."""

    def full_sort_predict(self, histories, domain):
        self.encoded += len(histories)
        return self.scores[self.catalogue.span(domain)].expand(len(histories), -1)


def on_test(rows, sizes, scores, trained=None, **settings):
    """Test ranks, metrics and the model. Each of `trained`, by default every item, gets a user who trains on it."""
    others = [[item] for item in (range(1, sum(sizes) + 1) if trained is None else trained)]
    config, dataset = setup([*rows, *others], sizes, Fixed, **LOO | settings)
    model = Fixed(config, dataset)
    model.scores, model.encoded = torch.tensor([0.0, *scores]), 0
    evaluation = evaluate_splits(Pipeline(config, dataset, model))[1]
    return evaluation.ranks.tolist(), evaluation.metrics, model


def scores_of(pipeline, histories, domain, exclude_seen, times=None):
    return pipeline.scores(pipeline.requests(histories, domain, times), Filters(exclude_seen))


def random_log(seed, users=60, events=900, items=40, growing=False):
    """Uniform events in four weeks of 2024, by user and time. A growing catalogue gets its items week by week."""
    random = np.random.default_rng(seed)
    seconds, domains = random.choice(28 * 86_400, events, replace=False), random.choice(["a", "b"], events)
    numbers = random.integers(1 + items * seconds // (28 * 86_400) if growing else np.full(events, items))
    columns = {
        "user_id": [f"u{user:04}" for user in random.integers(users, size=events)],
        "domain": domains,
        "item_id": [f"{domain}{number}" for domain, number in zip(domains, numbers, strict=True)],
        "timestamp": pd.Timestamp("2024-01-01") + pd.to_timedelta(seconds, "s"),
    }
    return pd.DataFrame(columns).sort_values(["user_id", "timestamp"], ignore_index=True)


def whole_batch(config, dataset):
    loader = TrainDataLoader(config, dataset)
    return loader.collate_fn(list(range(loader.sample_size)))


def random_model(config, dataset, dtype=torch.float64, spread=0.3):
    """With no weight at zero or one, so that every part shows in the output."""
    torch.manual_seed(0)
    model = config.model_class(config, dataset).to(dtype).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(torch.randn_like(parameter) * spread)
    return model


def assert_same_gradients(fast, plain, parameters, **tolerance):
    parameters = list(parameters)
    torch.testing.assert_close(fast, plain, **tolerance)
    gradients = [torch.autograd.grad(loss, parameters, materialize_grads=True) for loss in (fast, plain)]
    torch.testing.assert_close(*gradients, **tolerance)


def events_of(tables):
    """(user, domain, item, nanoseconds) in stored order."""
    log = log_of(tables, "ns")
    return list(log[["user_id", "domain", "item_id", "timestamp"]].itertuples(index=False, name=None))


def cli(*words):
    return main([str(word) for word in words])


def flags(settings):
    return [f"--{key}={value}" for key, value in settings.items()]
