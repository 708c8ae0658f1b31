import numpy as np
import pandas as pd
import torch

from recbole_cdsr.cli import main
from recbole_cdsr.config.configurator import LayeredConfig
from recbole_cdsr.data.dataloader import TrainDataLoader
from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.datasets.atomic import Tables
from recbole_cdsr.model.registry import find_model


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


def setup(histories, sizes, model="ABXI", **settings):
    """A config and a data set. All events train unless the settings name a split."""
    values = {"eval_args.split": "none", "embedding_size": 8, "use_gpu": False, **settings}
    config = LayeredConfig(find_model(model), "test", values)
    return config, CDSRDataset(config, tables_of(histories, sizes))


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
    items = tables.items.take(tables.events["item"])
    domains = [tables.domains[domain] for domain in items["domain"]]
    return list(
        zip(tables.users.take(tables.events["user"]), domains, items["item_id"], tables.events["time"], strict=True)
    )


def cli(*words):
    return main([str(word) for word in words])


def flags(settings):
    return [f"--{key}={value}" for key, value in settings.items()]
