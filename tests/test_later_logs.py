"""What a build learned of its logs holds for later ones, and a log that would store nonsense is refused."""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import cli, random_log
from test_item_files import built

from recbole_cdsr import CDSRError, build, train
from recbole_cdsr.datasets.histories import read_history
from recbole_cdsr.datasets.item_table import rows_in
from recbole_cdsr.datasets.merging import merged
from recbole_cdsr.datasets.named import open_dataset
from recbole_cdsr.runs.folder import RunFolder

LOG = random_log(0, users=30, events=600).sort_values("timestamp", ignore_index=True)
OLD, NEW = LOG[LOG["timestamp"] < "2024-01-26"], LOG[LOG["timestamp"] >= "2024-01-26"]


def counted(log, unit="s"):
    return log.assign(timestamp=log["timestamp"].dt.as_unit(unit).astype("int64"))


def moved(log, by):
    return log.assign(timestamp=log["timestamp"] + pd.Timedelta(by))


def night(tables, log, **options):
    return merged(tables, log, None, None, options)


def history(tables, log, append=False, **options):
    def find(domains, names):
        return rows_in(tables.items, pd.DataFrame({"domain": domains, "item_id": pd.array(names, "str")})) + 1

    last_time = tables.events["time"].max()
    return read_history(tables.manifest, tables.domains, log, options, (), find, last_time=last_time, append=append)


@pytest.mark.parametrize("column", ["item_id", "user_id"])
@pytest.mark.parametrize("recorded", [True, False])
def test_the_verdict_on_a_placeholder_holds(column, recorded):
    tables = built(log=pd.concat([OLD, OLD[:120].assign(**{column: "(not set)"})]), drop_incomplete=True)
    if not recorded:
        del tables.manifest["learned"]
    for word in ("(not set)", "(Not Set)"):
        result = night(tables, pd.concat([NEW[:14], NEW[:6].assign(**{column: word})]))
        assert result.counts["left out: rows with a missing value"] == 6
        tables = result.tables
    assert night(tables, NEW[:1].assign(**{column: "(not set)"}), missing_ids="").counts["new events"] == 1


def test_a_verdict_holds_for_the_other_files_of_its_night_and_for_later_ones():
    rare, frequent = NEW[:1].assign(item_id="NULL"), pd.concat([NEW[:9], NEW.assign(item_id="NULL")])
    result = night(built(log=OLD, drop_incomplete=True), [rare, frequent])
    assert result.counts["new events"] == 9 and night(result.tables, rare).counts["new events"] == 0


@pytest.mark.parametrize(("unit", "tonight"), [("ms", "s"), ("us", "ms"), ("ns", "s")])
def test_another_unit_is_refused(unit, tonight):
    tables = built(log=counted(OLD, unit), time_unit=unit)
    for log in (counted(NEW, tonight), pd.concat([counted(NEW, unit), counted(NEW[:20], tonight)])):
        with pytest.raises(CDSRError, match=rf"1970.*time_unit='{unit}'.*insist"):
            night(tables, log)
    with pytest.raises(CDSRError, match="1970"):
        history(tables, counted(NEW, tonight))
    with pytest.raises(CDSRError, match="seem not to fit"):
        built(log=[counted(OLD, unit), counted(NEW, tonight)], time_unit=unit)
    cured = night(tables, counted(NEW, tonight), time_unit=tonight).tables
    assert night(cured, counted(NEW, unit)).counts["new events"] == 0
    assert night(tables, counted(NEW, tonight), insist=True).counts["new events"] == len(NEW)


def test_insisting_is_not_remembered():
    with pytest.raises(CDSRError, match="calendar times"):
        night(built(log=OLD, insist=True), NEW.assign(timestamp=5))


LAST_COLUMNS = {
    "seconds": (counted, "timestamp", [1, 4, 9]),
    "milliseconds": (lambda log: counted(log, "ms"), "timestamp", [1, 3]),
    "dates": (lambda log: log, "timestamp", [3, 9, 10]),
    "items": (lambda log: log.assign(item_id="sku-" + log["item_id"].str.zfill(4)), "item_id", [1, 5]),
    "users": (lambda log: log, "user_id", [1]),
}


@pytest.mark.parametrize("kind", LAST_COLUMNS)
def test_a_file_cut_inside_its_last_cell_is_refused(kind):
    prepare, last, cuts = LAST_COLUMNS[kind]
    tables, path = built(log=prepare(OLD)), Path("night.csv")
    text = prepare(NEW)[[*NEW.columns.drop(last), last]].to_csv(index=False).rstrip()
    for cut in cuts:
        path.write_bytes(gzip.compress(text[:-cut].encode()) if cut == 1 else text[:-cut].encode())
        for attempt in (lambda: night(tables, path), lambda: build("cut", log=path)):
            with pytest.raises(CDSRError, match=rf"line {len(NEW) + 1}.*cut short.*insist"):
                attempt()
    if kind != "milliseconds":
        assert cli("build", "cut", "--log", path, "--insist") == 0
    path.write_text(text)
    assert night(tables, path).counts["new events"] == len(NEW) == build("whole", log=path)["events kept"]


def test_a_last_row_without_a_time_is_incomplete_and_not_cut():
    Path("night.csv").write_text(NEW.to_csv(index=False) + "Total,,,")
    assert night(built(log=OLD), "night.csv", drop_incomplete=True).counts["new events"] == len(NEW)


def test_a_short_last_id_is_no_cut_where_the_line_is_ended():
    NEW[:9].assign(user_id=["u0001"] * 8 + ["u000"]).iloc[:, ::-1].to_csv("night.csv", index=False)
    assert night(built(log=OLD), "night.csv").counts["new users"] == 1


@pytest.mark.parametrize("offset", ["1h", "-5h", "5h30min", "-30min", "17h"])
def test_stored_days_at_another_offset_are_refused(offset):
    tables = built(log=pd.concat([OLD, moved(OLD[:1], "900D")]))
    export = moved(LOG[LOG["timestamp"] >= "2024-01-25"], offset)
    for log in (export, pd.concat([export[export["domain"] == "a"], LOG[LOG["domain"] == "b"]])):
        with pytest.raises(CDSRError, match=r"repeat stored ones exactly \d+:[03]0 hours.*timezone.*insist"):
            night(tables, log)
    assert night(tables, export, insist=True).counts["new events"] == len(export)


def test_a_refused_update_writes_nothing_and_a_stored_run_keeps_the_rules(capsys):
    built(log=OLD)
    train("Pop", "shop", run_dir="run", use_gpu=False)
    with_types(moved(LOG, "1h"), "event", "buy", "R").to_csv("night.csv")
    assert cli("update", "run", "--log", "night.csv", "--ignore_events=R", "--run_dir=next") != 0
    assert "another time zone" in capsys.readouterr().err and not Path("next").exists()
    assert cli("update", "run", "--log", "night.csv", "--ignore_events=R", "--insist", "--run_dir=next") == 0
    assert night(RunFolder("next").tables(), "night.csv").counts["left out: events of type r"] == len(LOG) // 2


def test_naming_the_zone_cures_an_offset():
    assert night(built(log=OLD), moved(LOG, "1h"), timezone="Europe/Paris").counts["new events"] == len(NEW)


def test_real_nights_pass():
    tables = built(log=OLD.drop(OLD.index[-60::3]))
    strays = [moved(NEW[:1], "4700D"), NEW[:1].assign(timestamp=pd.Timestamp(0))]
    assert night(tables, counted(pd.concat([LOG[-200:], *strays]))).counts["new events"] == len(NEW) + 22
    assert night(tables, strays[0]).counts["new events"] == 1


@pytest.mark.parametrize("step", ["7D", "D", "12h", "h", "30min"])
def test_habits_are_no_offset(step):
    moments = pd.date_range(end="2024-04-01", periods=8, freq=step)  # across a change of the clocks
    log = pd.DataFrame(
        [(user, "milk", time) for time in moments for user in range(40)], columns=["user", "item", "time"]
    )
    tables = built(log=log[:-40], timezone="Europe/Paris")
    assert night(tables, log[-80:]).counts["new events"] == 40


def test_chosen_targets_hold_and_a_new_type_is_named():
    views = NEW.assign(event="View")
    result = night(built(log=OLD.assign(event="buy"), target_events="buy"), views)
    assert result.tables.manifest["target_events"] == ["buy"]
    assert result.counts["of the new type view (history only)"] == len(NEW)
    result = night(built(log=OLD.assign(event="buy"), event_column="event"), views)
    assert (
        result.tables.manifest["target_events"] == ["buy", "view"] and "of the new type view (target)" in result.counts
    )


def with_types(log, name, *types):
    return log.assign(**{name: np.resize(types, len(log))})


@pytest.mark.parametrize("options", [{}, {"event_column": "event_type"}, {"target_events": "purchase"}])
@pytest.mark.parametrize("word", ["refund", "Return", "ORDER_CANCELLED", "removeFromCart"])
def test_refunds_are_left_out_and_counted(options, word):
    log = with_types(LOG[:100], "event_type", "purchase", word)
    assert build("shop", log=log, **options) == {
        "rows read": 100,
        f"events of type {word.lower()}": 50,
        "events kept": 50,
    }
    for tables in (open_dataset("shop", Path("dataset_atomic")), built("plain", log=LOG[:100])):
        counts = night(tables, moved(log, "40D")).counts
        assert counts["new events"] == counts[f"left out: events of type {word.lower()}"] == 50


def test_refunds_can_be_kept():
    log = with_types(OLD, "event", "buy", "refund")
    for options in ({"target_events": "refund"}, {"target_events": "buy", "ignore_events": ""}):
        tables = built(log=log, **options)
        assert len(tables.events) == len(OLD) and night(tables, moved(log, "40D")).counts["new events"] == len(OLD)


def test_no_more_refunds_join_those_that_an_earlier_release_kept():
    log = with_types(OLD[:100], "event", "buy", "refund")
    tables = built(log=log, event_column="event", ignore_events="")
    del tables.manifest["learned"], tables.manifest["choices"]["ignore_events"]
    assert len(night(tables, moved(log, "40D")).tables.events) == 150
    assert history(tables, log).skipped["unknown_types"] == 0


def test_an_order_of_day_and_month_that_an_update_finds_holds():
    tables = night(built(log=OLD), NEW[:1].assign(timestamp="30/01/2024")).tables
    tables = night(tables, NEW[:1].assign(timestamp="01/02/2024")).tables
    assert pd.Timestamp(tables.events["time"].max()) == pd.Timestamp("2024-02-01")


@pytest.mark.parametrize(("name", "types"), [("event_type", "P R"), ("Action", "1 4"), ("type", "view sale")])
def test_a_build_asks_about_types_that_it_was_not_told_of(name, types):
    log, (first, second) = with_types(OLD[:100], name, *types.split()), types.split()
    with pytest.raises(CDSRError, match=r"event types.*target_events.*ignore_events.*event_column=''"):
        built(log=log)
    assert built(log=log, target_events=first).manifest["target_events"] == [first.lower()]
    for options, kept in (({"ignore_events": second}, 50), ({"event_column": ""}, 100)):
        tables = built(log=log, **options)
        assert len(tables.events) == night(tables, moved(log, "40D")).counts["new events"] == kept


@pytest.mark.parametrize(
    ("log", "options"),
    [
        (with_types(LOG, "type", "single", "return"), {}),
        (LOG.assign(event="purchase", type=0.5), {}),
        (LOG.assign(action=[{"n": 1}] * len(LOG)), {}),
        (LOG.assign(event=LOG.index), {}),
        (LOG.rename(columns={"item_id": "event"}), {"item_column": "event"}),
        (LOG.rename(columns={"domain": "action"}), {"domain_column": "action"}),
    ],
)
def test_an_innocent_column_changes_nothing(log, options):
    tables = built(log=log[: len(OLD)], **options)
    assert tables.fingerprint() == built(log=OLD).fingerprint()
    assert night(tables, log[len(OLD) :]).counts["new events"] == len(NEW)


def test_an_update_asks_about_types_that_the_run_has_not_seen():
    tables, log = built(log=OLD.assign(event="buy")), with_types(NEW[:30], "event", "buy", "view", "gift")
    for tonight in (log, log[1::3]):
        with pytest.raises(CDSRError, match=r"'view'.*ignore_events.*insist"):
            night(tables, tonight)
    tables = night(tables, log, ignore_events="view", insist=True).tables
    result = night(tables, moved(log, "9D"))
    assert result.counts["new events"] == 20
    assert night(result.tables, moved(log, "20D"), ignore_events="gift").counts["new events"] == 10


def test_rows_of_an_ignored_type_need_no_item():
    log = pd.concat([OLD.assign(event="buy"), OLD[:5].assign(event="page_view", item_id=None)])
    assert build("shop", log=log, ignore_events="page_view")["events of type page_view"] == 5


def test_a_recbole_folder_is_not_asked_about_its_types(caplog):
    built(log=with_types(OLD[:90], "event", "buy", "view", "refund"), target_events="buy", ignore_events="")
    Path("dataset_atomic/shop/dataset.json").unlink()
    tables = open_dataset("shop", Path("dataset_atomic"))
    assert len(tables.events) == 60 and "event" not in tables.events
    assert "30 events of type refund" in caplog.text and "all count alike" in caplog.text
    NEW.to_csv("night.csv")
    tables.manifest["choices"]["separator"] = "\t"
    assert night(tables, "night.csv").counts["new events"] == len(NEW)


@pytest.mark.parametrize("quantities", [(2, 0, None, -1), ("1,5", "-", "-0", "(2)"), (1.0, 2.0, 0.5, -0.5)])
def test_rows_with_a_negative_quantity_are_returns(quantities):
    log = OLD[:100].assign(Qty=list(quantities) * 25)
    assert build("shop", log=log)["rows with a negative quantity"] == 25
    assert night(built(log=OLD), moved(log, "40D")).counts["new events"] == 75
    named = log.rename(columns={"Qty": "n"})
    assert night(built(log=named, quantity_column="n"), moved(named, "40D")).counts["new events"] == 75
    assert night(built(log=log, quantity_column=""), moved(log, "40D")).counts["new events"] == 100


@pytest.mark.parametrize("quantities", [(-1,), (-1, -1, 50)])
def test_a_ledger_in_which_sales_are_negative_is_asked_about(quantities):
    with pytest.raises(CDSRError, match="quantity_column=''"):
        built(log=with_types(OLD, "quantity", *quantities))


WRITTEN = {
    "unit": (lambda log: counted(log, "ms"), {"time_unit": "ms"}),
    "format": (lambda log: log.assign(timestamp=log["timestamp"].dt.strftime("%d.%m.%y %H.%M.%S")), {}),
    "names": (lambda log: log.rename(columns={"user_id": "who", "domain": "area"}), {}),
}
WRITTEN["format"][1]["time_format"] = "%d.%m.%y %H.%M.%S"
WRITTEN["names"][1].update(user_column="who", domain_column="area")


@pytest.mark.parametrize("kind", WRITTEN)
def test_a_history_may_be_written_as_the_logs_were_or_in_the_usual_way(kind):
    write, options = WRITTEN[kind]
    tables, log = built(log=write(OLD), **options), OLD[:13]
    for form in (write(log), log, log.astype(str), counted(log, "ms")):
        found = history(tables, form, append=True)
        assert found.events["time"].tolist() == counted(log, "ns")["timestamp"].tolist()
        assert found.user_ids[found.events["user"]].tolist() == log["user_id"].tolist()
        assert night(tables, form).counts["left out: already stored"] == 13


def test_a_history_with_a_header_serves_a_run_built_from_a_layout():
    counted(OLD).assign(domain=5).iloc[:, [2, 0, 1, 3]].to_csv("log.csv", index=False, header=False)
    OLD[:4].drop(columns="domain").to_csv("history.csv", index=False)
    tables = built(log="log.csv", layout="amazon2018")
    assert tables.items["item_id"][history(tables, "history.csv").events["item"] - 1].tolist() == [*OLD["item_id"][:4]]


def test_counters_may_stand_alone_and_cannot_be_appended():
    tables, log = built(log=counted(OLD, "ms"), time_unit="ms"), OLD[:2].assign(timestamp=[1, 2])
    assert len(history(tables, log).events["time"]) == 2
    with pytest.raises(CDSRError, match="calendar times"):
        history(tables, log, append=True)


@pytest.mark.parametrize("options", [{}, {"target_events": "buy", "ignore_events": "test"}])
def test_a_history_skips_and_counts_what_the_run_does_not_know(options):
    tables = built(log=OLD.assign(event="buy"), **options)
    log = OLD[:6].assign(event=["Buy", "wish", "refund", "test", "buy", "buy"], quantity=[1, 1, 1, 1, -1, 1])
    found = history(tables, log.assign(item_id=[*log["item_id"][:5], "unheard of"]))
    assert found.skipped == {"unknown_items": 1, "unknown_types": 4, "incomplete_rows": 0}
    assert [len(column) for column in found.events.values()] == [1] * (4 if options else 3)


MARKS = {
    "transaction_type": ("Sale", "Return"),
    "kind": ("buy", "return"),
    "status": ("completed", "refunded"),
    "Financial Status": ("not_refunded", "refunded"),
    "orderStatus": (None, "Cancelled"),
    "is_return": (0, 1),
    "returned": (False, True),
    "Lineitem quantity": (1, -1),
}


def test_a_further_column_marks_returns():
    tables = built(log=OLD.assign(status="paid"))
    for name, values in MARKS.items():
        counts = night(tables, with_types(NEW[:10], name, *values)).counts
        assert (counts["rows read"], counts["new events"]) == (10, 5), name
    log = with_types(NEW[:9], "status", "pending", "shipped", "refunded")
    counted(log).to_json("night.jsonl", orient="records", lines=True)
    assert night(tables, "night.jsonl").counts["left out: events of type refunded"] == 3
    assert night(tables, log, ignore_events="").counts["new events"] == 9
    assert len(built(log=log).events) == 6
    innocent = {"returning_customer": 1, "user_type": "returning", "subscription_status": "cancelled"}
    innocent |= {"return_url": "/cart", "stock_qty": -1, "refund_amount": 0.0, "rate_type": "non-refundable"}
    assert night(tables, NEW.assign(**innocent)).counts["new events"] == len(NEW)


def test_an_unclear_mark_is_asked_about_once():
    tables = built(log=OLD)
    for name, values in {"refunded_at": (None, "2024-02-01"), "booking_status": ("done", "cancelled")}.items():
        log = with_types(NEW[:10], name, *values)
        with pytest.raises(CDSRError, match=f"position 1.*return_column='{name}'.*return_column=''"):
            night(tables, log)
        for answer, kept in ((name, 5), ("", 10)):
            answered = night(tables, log, return_column=answer).tables
            assert night(answered, moved(log, "9D")).counts["new events"] == kept
    with pytest.raises(CDSRError, match="no column 'typo'"):
        night(tables, log, return_column="typo")


def test_stored_days_at_another_precision_are_refused():
    export = LOG[LOG["timestamp"] >= "2024-01-25"]
    in_minutes = LOG.assign(timestamp=LOG["timestamp"].dt.floor("min"))
    tables = built(log=OLD)
    cases = [(tables, moved(export, "437ms")), (tables, moved(export, "-1s")), (tables, in_minutes)]
    for stored, log in [*cases, (built("minutes", log=in_minutes[: len(OLD)]), export)]:
        with pytest.raises(CDSRError, match=r"another precision.*insist"):
            night(stored, log)
    assert night(tables, moved(export, "1s"), insist=True).counts["new events"] == len(export)


def test_second_clicks_are_no_other_precision():
    tables = built(log=OLD)
    assert night(tables, pd.concat([OLD, moved(OLD, "1s")])).counts["new events"] == len(OLD)
    assert night(tables, moved(OLD, "20s")).counts["new events"] == len(OLD)
    at_midnight = OLD[:20].assign(timestamp=pd.Timestamp("2024-01-25 23:59:59"))
    assert night(night(tables, at_midnight).tables, moved(at_midnight, "1s")).counts["new events"] == 20


def test_views_alone_do_not_enter_a_run_without_types():
    tables = built(log=OLD)
    with pytest.raises(CDSRError, match=r"'view'.*insist"):
        night(tables, NEW.assign(event_type="view"))
    assert night(tables, NEW.assign(event_type="Order Completed")).counts["new events"] == len(NEW)


def test_a_move_in_a_log_is_named_and_its_cure_is_counted(caplog):
    caplog.set_level("INFO", "recbole_cdsr")
    tables, log = built(log=OLD), NEW[:1].assign(domain="b", item_id="a1")
    ends = pd.DataFrame({"domain": "a", "item_id": ["a1", "a2"], "available_until": ["2024-01-20", "2024-06-01"]})
    cured = merged(tables, log, ends, None, {})
    assert cured.counts["changed items"] == 2 and "The log has" not in caplog.text
    assert "1 item has ended" in caplog.text and "1 item is still listed" in caplog.text
    assert merged(cured.tables, None, ends, None, {}).counts["changed items"] == 0
    night(tables, log)
    assert "The log has 'a1' in b, and the run has that id in a" in caplog.text
