"""Items that end, item files with several rows for an item, and later item files laid over the stored one."""

import json
from datetime import date, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import cli, events_of
from test_item_files import DAY, ITEMS, LOG, built

from recbole_cdsr import CDSRError, inspect
from recbole_cdsr.datasets import atomic
from recbole_cdsr.datasets.merging import merged
from recbole_cdsr.ingest.availability import NO_END

MARCH = pd.Timestamp("2024-03-01").value
SHOP = pd.DataFrame(
    [
        ("007", "food", "Olives", "Sun", "3"),
        ("tea", "food", "Tea", "Leaf", "4"),
        ("pan", "kitchen", "Pan", "Acme", "9"),
    ],
    columns=["item_id", "domain", "title", "brand", "price"],
)


def column(tables, name):
    return dict(zip(tables.items["item_id"], tables.items[name], strict=True))


def changed(tables, items, **options):
    return merged(tables, None, items if isinstance(items, str | list) else pd.DataFrame(items), None, options).tables


def test_an_end_is_stored_counted_and_needs_version_3():
    tables = built(items=SHOP.assign(available_until=["2024-03-01", None, ""]))
    assert column(tables, "available_until") == {"007": MARCH, "tea": NO_END, "pan": NO_END}
    assert tables.items["available_until"].dtype == np.int64
    assert json.loads(Path("dataset_atomic/shop/dataset.json").read_text())["format_version"] == 3
    assert inspect("shop")["total"]["items with an end time"] == 1


def test_the_stored_sample_of_version_3_opens():
    tables = atomic.read(Path(__file__).with_name("stored") / "data-set-version-3")
    assert column(tables, "available_until") == {"007": MARCH, "tea": NO_END, "pan": NO_END}
    night = LOG[:2].assign(timestamp=DAY + 50, item_id=["(not set)", "pan"], event=["buy", "test"])
    assert merged(tables, night, None, None, {}).counts["new events"] == 0
    assert tables.fingerprint() == "8ab96134ecc41da30ebfd7606f5f5f439eb5220295063150bffe8d5d5aae282f"


@pytest.mark.parametrize(
    ("end", "never"),
    [
        *(("2024-03-01", never) for never in ("9999-12-31", "2999-01-01 23:59:59.999", "31/12/9999", "infinity")),
        *(("1 Mar 2024", never) for never in ("Dec 31, 9999", "31-DEC-4712", "12/31/9999 11:59 PM")),
        ("2024-03-01T00:00:00.0000+0000", "9999-12-31T23:59:59Z"),
        (20240301, 99991231),
        (MARCH // 10**9, 253_402_300_799),
        (MARCH // 10**6, 253_402_300_799_000),
        (MARCH, NO_END),
        (date(2024, 3, 1), date.max),
        (datetime(2024, 3, 1), datetime(9999, 12, 31)),
    ],
)
def test_a_date_too_far_away_is_no_end(end, never):
    ends = column(built(items=SHOP.assign(available_until=[end, never, never])), "available_until")
    assert ends == {"007": MARCH, "tea": NO_END, "pan": NO_END}


@pytest.mark.parametrize("early", ["0", "-1", "1900-01-01", "1709251"])
def test_an_end_that_may_mean_none_is_refused(early):
    with pytest.raises(CDSRError, match=r"'tea' would end on 19.*leave it empty"):
        changed(built(items=SHOP.assign(available_until="2024-03-01")), SHOP[1:2].assign(available_until=early))


def test_a_product_ends_and_is_listed_again():
    tables = changed(built(items=SHOP), {"item_id": ["tea", "pan"], "Available Until": "2024-03-01"})
    tables = changed(tables, {"item_id": ["tea", "pan"], "available_until": ["9999-12-31", None]})
    assert column(tables, "available_until") == {"007": NO_END, "tea": NO_END, "pan": MARCH}
    with pytest.raises(CDSRError, match="'pan' would end before its launch"):
        changed(tables, {"item_id": ["pan"], "available_from": "2024-04-01"})
    with pytest.raises(CDSRError, match="'jam' would end before its launch"):
        built(items=ITEMS.assign(available_until="2024-01-01"))
    grown = merged(tables, LOG.assign(item_id="new"), None, None, {}).tables
    assert column(grown, "available_until")["new"] == NO_END


@pytest.mark.parametrize(("text", "end", "further"), [("2024-03-01", MARCH, []), ("sold out", NO_END, ["_note"])])
def test_an_older_column_of_text_gives_way(text, end, further):
    tables = built(items=SHOP)
    tables.items["column:available_until"] = [text, "", ""]
    assert merged(tables, LOG, None, None, {}).tables.items.equals(tables.items)
    tables = changed(tables, {"item_id": ["pan"], "available_until": "2024-03-01"})
    assert column(tables, "available_until") == {"007": end, "tea": NO_END, "pan": MARCH}
    assert [name.removeprefix("column:available_until") for name in tables.items.filter(like="column:avail")] == further


def test_a_product_that_moves_does_not_stay_behind_in_silence(caplog):
    tables, moved = built(items=SHOP), SHOP[1:2].assign(domain="kitchen")
    with pytest.raises(CDSRError, match=r"'tea' in kitchen.*in food.*available_until.*insist"):
        changed(tables, moved)
    assert len(changed(tables, moved, insist=True).items) == 4
    tables = changed(tables, pd.concat([moved, SHOP[1:2].assign(available_until="2024-03-01")]))
    assert tables.items.query("item_id == 'tea'")["available_until"].tolist() == [MARCH, NO_END]
    assert changed(tables, moved).items.equals(tables.items)
    with pytest.raises(CDSRError, match="'007' in kitchen"):
        changed(tables, SHOP[:1].assign(domain="kitchen"))
    built(items=moved)
    assert "listed only in another" in caplog.text


def test_domains_that_number_their_own_products_may_share_one_more_id(caplog):
    items = pd.DataFrame({"item_id": list("12312"), "domain": ["food"] * 3 + ["kitchen"] * 2})
    assert len(changed(built(items=items), {"item_id": ["3"], "domain": "kitchen"}).items) == 9
    assert "both would be recommended" in caplog.text


@pytest.mark.parametrize("blank", ["", None, " ", "\\N"])
def test_an_empty_cell_changes_nothing(blank):
    tables = built(items=SHOP.assign(available_from="2024-01-01"))
    empty = SHOP.assign(title=blank, brand=blank, price=blank, available_from=blank)
    assert changed(tables, empty).items.equals(tables.items)
    assert column(changed(tables, empty.assign(title=[blank, "Green", "NULL"])), "text") == {
        **{"007": "Olives", "tea": "Green", "pan": "Pan"}
    }


@pytest.mark.parametrize("options", [{}, {"text_columns": "title"}])
def test_columns_are_merged_before_the_text_is_joined(options):
    tables = built(items=SHOP, text_columns="title,brand")
    tables = changed(tables, {"item_id": ["tea"], "Price": "5"}, **options)
    tables = changed(tables, {"item_id": ["pan", "wok"], "domain": "kitchen", "title": ["Big", "Wok"]}, **options)
    assert column(tables, "text") == {"007": "Olives\nSun", "tea": "Tea\nLeaf", "pan": "Big\nAcme", "wok": "Wok"}
    assert column(tables, "column:price") == {"007": "3", "tea": "5", "pan": "9", "wok": ""}


def test_a_further_text_column_is_remembered_and_a_wrong_one_refused():
    tables = changed(built(items=SHOP), SHOP[:1], text_columns="brand")
    assert column(changed(tables, {"item_id": ["tea"], "brand": "Bud"}), "text") == {
        **{"007": "Olives\nSun", "tea": "Tea\nBud", "pan": "Pan\nAcme"}
    }
    with pytest.raises(CDSRError, match="Did you mean 'brand'"):
        changed(tables, SHOP, text_columns="bran")


def test_a_first_item_file_may_come_in_an_update():
    pd.testing.assert_frame_equal(changed(built(), SHOP).items, built(items=SHOP).items, check_like=True)


@pytest.mark.parametrize("content", ["", "item_id,domain,title\n", "item_id,title\n,\n"])
def test_an_item_file_without_rows_is_no_change(content):
    Path("none.csv").write_text(content)
    tables = built(items=SHOP)
    assert merged(tables, None, "none.csv", "none.csv", {}).tables.fingerprint() == tables.fingerprint()
    assert column(changed(tables, ["none.csv", SHOP.assign(title="x")]), "text")["tea"] == "x"


def test_a_row_for_each_variant():
    Path("items.csv").write_text("id,domain,title,price\ntea,food,Tea,\ntea,,,4\npan,kitchen,Pan,9\ntea,,,5\n")
    with pytest.raises(CDSRError, match=r"line 5.*'tea'.*price.*line 3"):
        built(items="items.csv")
    assert column(built(items="items.csv", item_conflicts="last"), "column:price")["tea"] == "5"
    LOG.to_csv("log.csv")
    assert cli("build", "shop", "--log", "log.csv", "--items", "items.csv", "--item_conflicts=first", "--replace") == 0
    tables = atomic.read(Path("dataset_atomic/shop"))
    assert (column(tables, "text")["tea"], column(tables, "column:price")["tea"]) == ("Tea", "4")
    assert changed(tables, "items.csv").items.equals(tables.items) and events_of(tables) == events_of(built())
