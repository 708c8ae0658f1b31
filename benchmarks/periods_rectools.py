"""Write the lists of RecTools' models for a period. periods.py runs this in RecTools' environment.

Each model's settings are those with the best NDCG@10 on the period before. It is then fitted again, on all events
up to the period's start. Every setting is tried with and without the user's own items.
"""

import argparse
import json
import logging
import time
import warnings
from itertools import product
from pathlib import Path

import pandas as pd
import torch
from implicit.als import AlternatingLeastSquares
from implicit.nearest_neighbours import CosineRecommender, TFIDFRecommender
from period_scores import TOP_K, divided, of_known_users, scores_of
from pytorch_lightning import Trainer, seed_everything
from rectools.dataset import Dataset
from rectools.models import (
    EASEModel,
    ImplicitALSWrapperModel,
    ImplicitItemKNNWrapperModel,
    PopularModel,
    SASRecModel,
)

MOST_ITEMS_OF_EASE = 4000  # it inverts a matrix of items by items
NEGATIVES, MOST_EPOCHS, WINDOWS_OF_SASREC = 4, 64, (1, 4, None)
# A window is how many periods of the past a model is fitted on. None is all of it.
GRIDS = {
    "popularity": {"window": [1 / 96, 1 / 24, 0.125, 0.5, 2, 8, None]},
    "item kNN": {"window": [1, 4, None], "weighting": ["tfidf", "cosine"], "K": [20, 200]},
    "ALS": {"window": [1, None], "factors": [16, 96], "alpha": [2, 20]},
    "EASE": {"window": [1, None], "regularization": [250, 2500]},
}


def new_model(name, settings):
    if name == "popularity":
        return PopularModel()
    if name == "item kNN":
        kind = TFIDFRecommender if settings["weighting"] == "tfidf" else CosineRecommender
        return ImplicitItemKNNWrapperModel(kind(K=settings["K"], num_threads=1))
    if name == "EASE":
        return EASEModel(settings["regularization"], recommend_n_threads=1)
    als = AlternatingLeastSquares(
        settings["factors"], regularization=10, alpha=settings["alpha"], iterations=10, num_threads=1, random_state=0
    )
    return ImplicitALSWrapperModel(als)


def new_sasrec(past):
    def trainer():
        quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
        return Trainer(accelerator="cpu", **quiet)

    seed_everything(0, verbose=False)
    # Its cost follows the padded length, so that is no more than nine users in ten need.
    length = int(min(50, past.groupby("user_id").size().quantile(0.9)))
    size = {"n_factors": 64, "n_blocks": 2, "n_heads": 2, "session_max_len": length}
    return SASRecModel(**size, loss="sampled_softmax", n_negatives=NEGATIVES, lr=0.005, get_trainer_func=trainer)


class Period:
    def __init__(self, events, start, length):
        self.length = length
        self.past, self.events = divided(events, start, length)

    def window(self, periods):
        """It ends with the last event, so that a night or a holiday cannot leave it empty."""
        times = self.past["timestamp"]
        return self.past if periods is None else self.past[times >= times.max() - periods * self.length]

    def ndcg(self, lists):
        return scores_of(lists, of_known_users(self.events, self.past))["ndcg"].mean()


class Lister:
    """A user whom the model cannot answer, or whose list is short, gets the best list of popular items."""

    def __init__(self, period, popular_window):
        self.period, self.users = period, period.events["user_id"].unique()
        recent = period.window(popular_window)
        counts = recent.groupby(["domain", "item_id"])["user_id"].nunique().sort_values(ascending=False, kind="stable")
        self.popular = counts.groupby("domain").head(2 * TOP_K).reset_index()[["domain", "item_id"]]

    def lists(self, model, dataset, filter_viewed):
        fitted = dataset.get_raw_interactions()
        if isinstance(model, SASRecModel):
            fitted = fitted[fitted["item_id"].isin(model.data_preparator.get_known_item_ids())]
        users = self.users
        if not isinstance(model, PopularModel):  # the others need a user's events
            users = users[pd.Index(users).isin(fitted["user_id"])]
        parts = []
        for domain, items in self.period.past.groupby("domain")["item_id"].unique().items():
            items = items[pd.Index(items).isin(fitted["item_id"])]
            if len(items) and len(users):
                found = model.recommend(users, dataset, TOP_K, filter_viewed, items_to_recommend=items)
                parts.append(found[["user_id", "item_id"]].assign(domain=domain))
        parts.append(pd.DataFrame({"user_id": self.users}).merge(self.popular, how="cross"))
        lists = pd.concat(parts).drop_duplicates()
        if filter_viewed:  # a model knows only what was viewed within its window
            seen = pd.MultiIndex.from_frame(self.period.past[["user_id", "item_id"]])
            lists = lists[~pd.MultiIndex.from_frame(lists[["user_id", "item_id"]]).isin(seen)]
        lists["rank"] = lists.groupby(["user_id", "domain"]).cumcount() + 1
        return lists[lists["rank"] <= TOP_K]


def dataset_of(events, name):
    """Each user has an item once, but for SASRec, which reads the sequence."""
    if name != "SASRec":
        events = events.drop_duplicates(["user_id", "item_id"], keep="last")
    if name == "EASE":
        events = events[events["item_id"].isin(events["item_id"].value_counts().index[:MOST_ITEMS_OF_EASE])]
    return Dataset.construct(events.rename(columns={"timestamp": "datetime"}).assign(weight=1.0))


def fitted(name, settings, period):
    past = period.window(settings["window"])
    dataset = dataset_of(past, name)
    if name == "SASRec":
        return new_sasrec(past).fit_partial(dataset, settings["epochs"], settings["epochs"]), dataset
    return new_model(name, settings).fit(dataset), dataset


def trials(name, period, sasrec_seconds):
    """Settings, with the fitted model and its data. SASRec doubles its epochs as long as its time allows."""
    if name != "SASRec":
        for values in product(*GRIDS[name].values()):
            settings = dict(zip(GRIDS[name], values, strict=True))
            yield settings, *fitted(name, settings, period)
        return
    for window in WINDOWS_OF_SASREC:
        past = period.window(window)
        model, dataset, epochs, seconds = new_sasrec(past), dataset_of(past, name), 0, 0.0
        while epochs < MOST_EPOCHS and 2 * seconds <= sasrec_seconds:
            more, started = max(epochs, 1), time.process_time()
            model.fit_partial(dataset, more, more)
            epochs, seconds = epochs + more, seconds + time.process_time() - started
            yield {"window": window, "epochs": epochs}, model, dataset


def best_settings(name, lister, sasrec_seconds):
    tried = []
    for settings, model, dataset in trials(name, lister.period, sasrec_seconds):
        for filter_viewed in (False, True):
            ndcg = lister.period.ndcg(lister.lists(model, dataset, filter_viewed))
            tried.append((ndcg, settings | {"filter_viewed": filter_viewed}))
            print(f"  {name} on the period before: {ndcg:.4f} with {tried[-1][1]}", flush=True)
    return max(tried, key=lambda trial: trial[0])[1]


def main(folder, start, days, names, sasrec_seconds):
    events = pd.read_csv(folder / "events.csv", parse_dates=["timestamp"])
    length = pd.Timedelta(days=days)
    before, period = Period(events, start - length, length), Period(events, start, length)
    popular = best_settings("popularity", Lister(before, None), 0)
    popular_window = popular["window"]
    for name in names:
        settings = (
            popular if name == "popularity" else best_settings(name, Lister(before, popular_window), sasrec_seconds)
        )
        started = time.process_time()
        lists = Lister(period, popular_window).lists(*fitted(name, settings, period), settings["filter_viewed"])
        seconds = time.process_time() - started
        lists.to_csv(folder / f"{name}.csv", index=False)
        (folder / f"{name}.json").write_text(json.dumps({"settings": settings, "seconds": seconds}))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("start", type=pd.Timestamp)
    parser.add_argument("days", type=float)
    parser.add_argument("sasrec_seconds", type=float)
    parser.add_argument("names", nargs="+")
    main(**vars(parser.parse_args()))
