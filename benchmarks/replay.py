"""Does a running recommender deliver the reported figure? Its test period is replayed, and the ranks are compared.

A copy of the run is cut back to what was known before the replay. Each target is asked for at its own time, and only
then is its event sent. The run needs a time split and full ranking, and can have neither text nor event types.
"""

import argparse
import json
import shutil
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
from serve import EVENTS_A_POST, ours

from recbole_cdsr import Recommender
from recbole_cdsr.evaluation.ranks import evaluate_targets
from recbole_cdsr.experiments.backtest.past import before
from recbole_cdsr.ingest.columns import COLUMN
from recbole_cdsr.runs.folder import RunFolder
from recbole_cdsr.serving.http.limits import MAX_TOP_K
from recbole_cdsr.testing import log_of


class InPython:
    def __init__(self, run):
        self._recommender = Recommender.load(run, use_gpu=False, quiet=True)

    def send_events(self, events):
        self._recommender.observe(events)

    def send_items(self, items):
        self._recommender.observe(items=items)

    def whole_list(self, user, domain, at):
        return self._recommender.recommend(domain, 10**6, users=[user], at=at)


class OverHttp:
    """A target beyond the longest list that a server gives counts as a miss."""

    def __init__(self, client):
        self._client = client

    def send_events(self, events):
        self._post("/events", events)

    def send_items(self, items):
        self._post("/items", items)

    def whole_list(self, user, domain, at):
        request = {"user": user, "domain": domain, "top_k": MAX_TOP_K, "at": at}
        items = self._client.get("/recommend", params=request).raise_for_status().json()["items"]
        return pd.DataFrame(items, columns=["item_id", "score"])

    def _post(self, route, table):
        for start in range(0, len(table), EVENTS_A_POST):
            self._client.post(route, json=table[start : start + EVENTS_A_POST].to_dict("records")).raise_for_status()


@contextmanager
def running(run, over_http):
    if not over_http:
        yield InPython(run)
        return
    with ours(run) as (client, _):
        yield OverHttp(client)


def as_text(times):
    return np.datetime_as_string(np.asarray(times).astype("datetime64[ns]"), timezone="UTC")


def cut_back(folder, tables):
    """The same weights, in a run that has not been told of the later events, users and items."""
    users = tables.users.to_frame(index=False, name="user_id")
    for name, frame in {"users": users, "items": tables.items, "events": tables.events}.items():
        frame.to_parquet(folder.path / "data" / f"{name}.parquet")
    manifest = json.loads(folder.manifest_file.read_text())
    folder.manifest_file.write_text(json.dumps(manifest | {"data_fingerprint": tables.fingerprint()}))


def later_items(tables, start):
    """The item file's rows of those that come after the start. As in evaluation, each exists after its first event."""
    first_times = tables.events.groupby("item")["time"].min()
    first_times = first_times[first_times >= start]
    items = tables.items.take(first_times.index)
    columns = {name.removeprefix(COLUMN): items[name] for name in items if name.startswith(COLUMN)}
    if not columns:
        return None
    domains = np.array(tables.domains)[items["domain"]]
    return items[["item_id"]].assign(domain=domains, available_from=as_text(first_times + 1), **columns)


def rank_in(found, item):
    """As in evaluation, a tie counts against the target."""
    own_score = found["score"][found["item_id"] == item]
    return (found["score"] >= own_score.item()).sum() if len(own_score) else np.inf


def replayed(recommender, log, targets):
    """Both are in order of time."""
    times, rows = log["timestamp"].to_numpy(), log.assign(timestamp=as_text(log["timestamp"]))
    ranks, sent = [], 0
    for target in targets.itertuples():
        due = times.searchsorted(target.timestamp)
        if due > sent:
            recommender.send_events(rows[sent:due])
            sent = due
        found = recommender.whole_list(target.user_id, target.domain, str(as_text(target.timestamp)))
        ranks.append(rank_in(found, target.item_id))
    return np.array(ranks, dtype=float)


def measure(run, given):
    folder = RunFolder(run)
    pipeline = folder.load(None, {"use_gpu": False})
    dataset = pipeline.dataset
    if dataset.item_text or dataset.event_types or folder.result["protocol"]["mode"] != "full" or not dataset.in_time:
        sys.exit("This needs a run with a time split and full ranking, without text or event types.")
    tables, targets = dataset.tables, dataset.targets("test")
    if given.targets:
        first = max(len(targets) - given.targets, 0) // 2
        targets = targets.take(np.sort(targets.times.argsort(kind="stable")[first : first + given.targets]))
    reported = evaluate_targets(pipeline, targets).ranks
    targets = dataset.describe(targets).assign(timestamp=targets.times, reported=reported)
    targets = targets.sort_values("timestamp", kind="stable")
    start = int(targets["timestamp"].min())
    log = log_of(tables, "ns").query("timestamp >= @start").sort_values("timestamp", kind="stable")
    cut_back(folder, before(tables, start))

    with running(run, given.http) as recommender:
        if (items := later_items(tables, start)) is not None:
            recommender.send_items(items)
        ranks = replayed(recommender, log, targets)
    reported = targets["reported"].to_numpy()
    served_mrr, reported_mrr = (1 / ranks).mean(), (1 / reported).mean()
    print(f"{len(targets):,} targets, of which {(ranks == reported).sum():,} have the reported rank")
    print(f"MRR {served_mrr:.5f}, which is {served_mrr / reported_mrr:.2%} of the reported {reported_mrr:.5f}")
    differing = targets.assign(served=ranks)[ranks != reported]
    if len(differing):
        print("The highest ranks that differ:", differing.nsmallest(10, "reported").to_string(index=False), sep="\n")


def main():
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("run", type=Path)
    options.add_argument("--http", action="store_true", help="through a server on loopback, and not through observe")
    options.add_argument("--targets", type=int, help="only so many, in a row, from the middle of the period")
    given = options.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        measure(shutil.copytree(given.run, Path(scratch, "run")), given)


if __name__ == "__main__":
    main()
