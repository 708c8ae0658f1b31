"""The quick check of posted rows, against the reader of logs."""

import random

import numpy as np
import pytest
from helpers import random_log

from recbole_cdsr import Recommender, build, train
from recbole_cdsr.serving.service.plain_rows import PlainRows

LOG = random_log(0, users=10, events=80, items=5)
TYPED = LOG.assign(event=np.resize(["view", "buy", "share"], len(LOG)))
BUILDS = {
    "usual": {"log": LOG},
    "one domain": {"log": LOG.drop(columns="domain").assign(event="buy"), "missing_ids": "0"},
    "types": {"log": TYPED, "target_events": "buy", "ignore_events": "share"},
    "own names": {"log": LOG.rename(columns={"user_id": "who"}), "user_column": "who", "timezone": "Asia/Tokyo"},
}
# Each column's usual value, and then others. With `...`, the row lacks the column.
VALUES = {
    "user_id": ["ann", 7, 7.0, " ann", "guest", "0", "", None, True, ["a"], ...],
    "who": [..., "bob"],
    "item_id": ["a1", "new", "'=1", "1e+10", {"id": 1}, ...],
    "domain": ["a", "b", "A", "c", "shop", None, ...],
    "timestamp": [..., "2024-02-01 10:00", "2024-02-01T10:00:00Z", 1706781600, 1706781600.5, 5, "soon", "", None],
    "event": ["buy", "view", "BUY", "share", "refund", "wish", None, ...],
    "type": [..., "buy", "phone"],
    "quantity": [..., 2, -1],
    "order_status": [..., "refunded"],
    "event_id": ["x", ...],
}


def as_lists(checked):
    events = checked.events
    columns = (events.users, events.domains, events.items, events.times, events.types, checked.rows)
    return [None if column is None else column.tolist() for column in columns], checked.left_out


@pytest.mark.parametrize("kind", BUILDS)
def test_it_takes_the_usual_rows_and_never_differs(kind):
    build("shop", **BUILDS[kind])
    recommender = Recommender.load(train("Pop", "shop", use_gpu=False, **{"eval_args.split": "none"})["run_dir"])
    usual = {name: values[0] for name, values in VALUES.items()}
    usual |= {"one domain": {"domain": ...}, "types": {}}.get(kind, {"event": ...})
    changed = [usual | {name: value} for name, values in VALUES.items() for value in values]
    pairs = [random.Random(seed).sample(changed, 2) for seed in range(30)]
    plain_rows, was_plain = PlainRows(recommender.manifest, recommender.domains), []
    for post in [[usual, usual], *([row] for row in changed), *pairs]:
        rows = [{name: value for name, value in row.items() if value is not ...} for row in post]
        default_times = 1_706_800_000 * 10**9 + np.arange(len(rows))
        quick = plain_rows.events(rows, default_times, recommender.last_time)
        was_plain.append(quick is not None)
        if quick:
            assert as_lists(quick) == as_lists(recommender.check_events(rows, default_times)), rows
    assert was_plain[0] and 15 < sum(was_plain) < 60
