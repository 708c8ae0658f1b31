"""People who ask to be forgotten."""

import json
import logging
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import events_of, random_log
from test_item_files import built

from recbole_cdsr import CDSRError
from recbole_cdsr.datasets.merging import merged

LOG = random_log(0, users=20, events=400)
OLD, NEW = LOG[LOG["timestamp"] < "2024-01-22"], LOG[LOG["timestamp"] >= "2024-01-22"]
LEAVING = ["u0003", "u0011"]


def test_the_result_is_as_if_they_had_never_been_there(caplog):
    caplog.set_level(logging.INFO)
    tables = built(log=OLD)
    before = events_of(tables)
    result = merged(tables, LOG, None, None, {}, [*LEAVING, "stranger"])
    others = built(log=LOG[~LOG["user_id"].isin(LEAVING)])
    assert events_of(result.tables) == events_of(others) and result.tables.users.equals(others.users)
    kept = [event for event, origin in zip(events_of(result.tables), result.origins, strict=True) if origin >= 0]
    assert kept == [before[origin] for origin in result.origins[result.origins >= 0]]
    assert events_of(tables) == before and "forgotten" not in tables.manifest
    expected = {
        "users forgotten": 2,
        "their events": OLD["user_id"].isin(LEAVING).sum(),
        "left out: events of forgotten users": LOG["user_id"].isin(LEAVING).sum(),
        "ids to forget that the run did not have": 1,
        "new users": 0,
    }
    assert result.counts.items() >= expected.items()
    written = json.dumps([result.tables.manifest, result.counts]) + caplog.text
    assert not any(name in written for name in [*LEAVING, "stranger"])


def test_old_events_stay_out_and_a_return_counts_as_new():
    stray = OLD[:1].assign(timestamp=pd.Timestamp("2037-01-01"))
    tables = merged(built(log=pd.concat([OLD, stray])), None, None, None, {}, [LEAVING[0], "stranger"]).tables
    tables = merged(tables, None, None, None, {}, LEAVING[1:]).tables
    tables.manifest = json.loads(json.dumps(tables.manifest))
    again = merged(tables, pd.concat([OLD, OLD.assign(user_id="stranger")]), None, None, {})
    assert again.counts["new events"] == 0 and again.tables.users.equals(tables.users)
    result = merged(again.tables, LOG, None, None, {})
    assert (result.counts["new events"], result.counts["new users"]) == (len(NEW), 2)


def test_their_own_stray_event_stays_out_too():
    log = pd.concat([OLD, OLD[:1].assign(user_id=LEAVING[0], timestamp=pd.Timestamp("2037-01-01"))])
    tables = merged(built(log=log), None, None, None, {}, LEAVING).tables
    assert merged(tables, log, None, None, {}).counts["new events"] == 0


def test_an_id_is_barred_in_each_of_its_spellings():
    log = OLD.assign(user_id=OLD["user_id"].str[1:].astype(int))
    tables = merged(built(log=log), None, None, None, {}, [3.0]).tables
    assert "3" not in merged(tables, log.astype({"user_id": float}), None, None, {}).tables.users


@pytest.mark.parametrize("content", ["u0003\nu0011\n", "reason,who\nasked,u0003\nasked,u0011\n"])
def test_the_ids_may_be_in_a_file(content):
    Path("leaving.csv").write_text(content)
    tables = built(log=OLD.rename(columns={"user_id": "who"}), user_column="who")
    result = merged(tables, None, None, None, {}, Path("leaving.csv"))
    assert tables.users.difference(result.tables.users).tolist() == LEAVING


def test_the_record_is_small_and_salted():
    tables = built(log=OLD)
    records = [merged(tables, None, None, None, {}, np.arange(5000)).tables.manifest["forgotten"] for _ in range(2)]
    assert len(json.dumps(records[0], indent=2)) < 11 * 5000 and records[0]["groups"] != records[1]["groups"]


def test_forgetting_nobody_or_everybody():
    tables = built(log=OLD)
    assert merged(tables, None, None, None, {}, []).tables.fingerprint() == tables.fingerprint()
    with pytest.raises(CDSRError, match="No event would be left"):
        merged(tables, None, None, None, {}, list(tables.users))


def test_a_log_may_hold_nothing_but_barred_events():
    log = OLD.assign(event="buy")
    tables = merged(built(log=log, target_events="buy"), None, None, None, {}, LEAVING).tables
    barred = log[log["user_id"].isin(LEAVING)].assign(event="view", item_id="private")
    assert merged(tables, barred, None, None, {}).tables.fingerprint() == tables.fingerprint()
