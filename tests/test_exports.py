"""Exports of warehouses, analytics tools and public data sets, and other libraries' frames."""

import gzip
import json
from datetime import datetime
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from helpers import cli
from test_logs import EVENTS, FRAME, T, read, times

from recbole_cdsr import CDSRError, build
from recbole_cdsr.datasets.atomic import read_manifest
from recbole_cdsr.datasets.named import open_dataset
from recbole_cdsr.ingest import records
from recbole_cdsr.ingest.item_files import ItemOptions, read_items, read_vectors, with_text
from recbole_cdsr.ingest.item_lists import read_item_list, read_user_list
from recbole_cdsr.ingest.times import TimeOptions

TEN = pd.Timestamp("2024-03-14 10:00").value
HOUR = 3600 * 10**9


class Stream:
    """All that is asked of another library's frame."""

    def __init__(self, content):
        self.content = content

    def __arrow_c_stream__(self, requested_schema=None):
        return self.content.__arrow_c_stream__(requested_schema)


def forms(rows):
    table = pa.Table.from_struct_array(pa.array(rows))
    pyarrow.parquet.write_table(table, "log.parquet")
    Path("log.jsonl").write_text("\n".join(map(json.dumps, rows)))
    frames = [pd.DataFrame(rows), table.to_pandas(), table.to_pandas(types_mapper=pd.ArrowDtype)]
    return [Path("log.jsonl"), Path("log.parquet"), Stream(table), *frames]


def test_sparks_times_are_in_utc_whatever_the_zone():
    ten = datetime(2024, 3, 14, 10)
    table = pa.table({"user": ["u"], "item": ["i"], "time": [ten], "lines": [[{"sku": "i", "at": ten}]]})
    pyarrow.parquet.write_table(table, "spark.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    pyarrow.parquet.write_table(table, "local.parquet")
    for names in ({}, {"item_column": "lines.sku", "time_column": "lines.at"}):
        assert read(Path("spark.parquet"), timezone="America/New_York", **names)[0][2] == TEN
        assert read(Path("local.parquet"), timezone="America/New_York", **names)[0][2] == TEN + 4 * HOUR


def test_dates_without_separators():
    assert times(2024031410, 2024031423) == [TEN, TEN + 13 * HOUR]
    assert times(20240314100000250) == times("20240314100000.25") == times(20240314100000250000) == [TEN + 250 * 10**6]
    assert times(2024031410, time_unit="s") == [2024031410 * 10**9]
    assert times(1701011030, 1701011031) == [1701011030 * 10**9, 1701011031 * 10**9]


@pytest.mark.parametrize("layout", ["%d%m%Y", "%y%m%d%H%M", "%y%m%d%H%M%S", "%d%m%Y%H%M", "%d%m%Y%H%M%S"])
def test_an_unclear_date_without_separators_is_refused_with_its_layout(layout):
    days = [pd.Timestamp("2024-11-01"), pd.Timestamp("2024-11-14")]
    numbers = [int(day.strftime(layout)) for day in days]
    with pytest.raises(CDSRError, match="date without separators") as refusal:
        times(*numbers)
    assert repr(layout) in str(refusal.value)
    assert times(*numbers, time_format=layout) == [day.value for day in days]


def test_pm_is_never_lost():
    clocks = {"10:00 PM": 12, "10:00 am": 0, "12:00 AM": -10, "12:00 PM": 2, "22:00 PM": 12, "00:00 AM": -10}
    found = times(*(f"14/03/2024 {clock}" for clock in clocks), time_format="%d/%m/%Y %H:%M %p")
    assert found == [TEN + hours * HOUR for hours in clocks.values()]
    with pytest.raises(CDSRError, match="noon"):
        times("14/03/2024 22:00 AM", time_format="%d/%m/%Y %H:%M %p")
    for layout in ("%Y-%M-%d %H", "%Y-%m-%d %I"):
        with pytest.raises(CDSRError, match="not a layout"):
            times("2024-03-14 12", time_format=layout)


def test_the_unit_that_all_logs_had_is_recorded_and_changes_nothing():
    def found(name, *logs):
        build(name, log=list(logs), items=pd.DataFrame({"item_id": ["007"], "available_from": [T]}))
        return read_manifest(Path("dataset_atomic", name))["choices"]["found_time_unit"]

    in_ms = FRAME.assign(timestamp=FRAME["timestamp"] // 10**6)
    assert found("ms", in_ms) == "ms"
    assert found("both", in_ms, FRAME) is None
    assert found("dates", FRAME.assign(timestamp="2024-03-14")) is None
    assert times(T, found_time_unit="ms") == [T * 10**9]
    assert TimeOptions(found_time_unit="ms").as_used()["found_time_unit"] == "ms"


@pytest.mark.parametrize(
    ("marker", "folder"),
    [("_delta_log/0.json", "t"), (".hoodie/hoodie.properties", "t"), ("metadata/v1.metadata.json", "t/data")],
)
def test_no_part_of_a_versioned_table_is_read(marker, folder):
    FRAME.assign(year=1, day=2).to_parquet(Path("lake", folder), partition_cols=["year", "day"])
    assert read(Path("lake", folder, "year=1")) == EVENTS
    Path("lake/t", marker).parent.mkdir()
    Path("lake/t", marker).touch()
    [file] = Path("lake").rglob("*.parquet")
    for place in [file, *file.parents[:-1]]:
        with pytest.raises(CDSRError, match="superseded rows"):
            read(place)
    FRAME.to_parquet("lake/export.parquet")
    assert read(Path("lake/export.parquet")) == EVENTS


def test_dotted_names():
    # The keys are in alphabetical order, since some versions of Arrow sort them.
    rows = [
        {"at": {"s": time}, "properties": {"code": "c", "page": {"domain": "x"}, "product_id": item}, "userId": user}
        for user, item, time in EVENTS
    ]
    for log in forms(rows):
        assert read(log, time_column="at.s") == EVENTS
        assert read(log, time_column="at.s", item_column="properties.code")[0][1] == "c"
        with pytest.raises(CDSRError, match=r"Columns found: at\.s, properties\.code.*properties\.product_id, userId"):
            read(log)


def test_the_keys_of_a_map_can_be_named():
    properties = pa.array([[("x", "1"), ("id", item)] for _, item, _ in EVENTS], pa.map_(pa.string(), pa.string()))
    pyarrow.parquet.write_table(pa.table(FRAME).append_column("properties", properties).drop("item_id"), "map.parquet")
    assert read(Path("map.parquet"), item_column="properties.id") == EVENTS


def test_a_list_of_objects_gives_an_event_for_each(monkeypatch):
    monkeypatch.setattr(records, "ROWS_PER_CHUNK", 1)
    tags = [{"name": "x"}, {"name": "y"}]
    rows = [
        {"user": {"id": "ann"}, "ts": 1, "tags": tags, "items": [{"item_id": "a", "shelf": "x"}, {"item_id": "b"}]},
        {"user": None, "ts": 2, "tags": tags, "items": []},
        {"user": {"id": "bob"}, "ts": 3, "tags": tags, "items": None},
        {"user": {"id": "bob"}, "ts": 4, "tags": tags, "items": [{"item_id": "c", "shelf": "y"}]},
    ]
    for log in forms(rows):
        assert read(log, drop_incomplete=True) == [["ann", "a", 1e9], ["ann", "b", 1e9], ["bob", "c", 4e9]]
        found = read(log, roles=["domain"], domain_column="items.shelf", drop_incomplete=True)
        assert found == [["ann", "a", 1e9, "x"], ["bob", "c", 4e9, "y"]]
        with pytest.raises(CDSRError, match=r"(line 2|row 2|position 1): the user is missing"):
            read(log)
        with pytest.raises(CDSRError, match="several values"):
            read(log, user_column="tags.name")


def test_a_return_within_a_list_is_no_purchase():
    lines = [{"sku": "kept", "quantity": 1}, {"sku": "returned", "quantity": -1}]
    for log in forms([{"user": "ann", "time": 1, "lines": lines}]):
        assert read(log) == [["ann", "kept", 1e9]]


def test_lists_within_lists():
    orders = [{"time": 1, "lines": [{"sku": "a"}, {"sku": "b"}]}, {"time": 2, "lines": [{"sku": "c"}]}]
    for log in forms([{"user": "ann", "orders": orders}]):
        assert read(log) == [["ann", "a", 1e9], ["ann", "b", 1e9], ["ann", "c", 2e9]]


def test_an_item_file_keeps_its_objects_and_may_name_their_fields():
    rows = [{"title": "Pan", "details": {"brand": "Acme"}, "variants": [{"code": "p1"}, {"code": "p2"}]}]
    for table in forms(rows):
        options = ItemOptions(item_file_id="variants.code", text_columns="title,details.brand")
        items = with_text(read_items(table, options), options)
        assert items[["item_id", "text", "column:details"]].to_numpy().tolist() == [
            [code, "Pan\nAcme", "brand: Acme"] for code in ("p1", "p2")
        ]


def test_objects_without_an_event_are_refused_before_the_end(monkeypatch):
    monkeypatch.setattr(records, "_MAX_USELESS_RECORDS", 4000)
    empty = b"{}\n" * 8000 + b"never read"
    with pytest.raises(CDSRError, match="no user column"):
        read(gzip.compress(empty), "log.gz")
    with pytest.raises(CDSRError, match="in a row without an event"):
        read(gzip.compress(b'{"user": 1, "item": 1, "time": 1}\n' + empty), "log.gz")


def test_movielens_is_read_by_following_the_messages(capsys):
    Path("ratings.dat").write_text(f"1::10::5::{T}\n1::20::3::{T + 1}\n2::20::4::{T}\n")
    titles = ['"Great" Misérables, Les (1995)', "Alien: Two (1986)"]
    Path("movies.dat").write_text(f"10::{titles[0]}::Drama|Musical|War\n20::{titles[1]}::Horror\n", "latin-1")
    words = ["build", "ml", "--log=ratings.dat", "--items=movies.dat"]
    for cure in ("--encoding=cp1252", "--item_file_columns=item,title,genres", "--columns=user,item,rating,time"):
        assert cli(*words) != 0
        assert cure in capsys.readouterr().err
        words.append(cure)
    for more in ([], ["--replace", "--separator=::"]):
        assert cli(*words, *more) == 0
        tables = open_dataset("ml", Path("dataset_atomic"))
        assert len(tables.events) == 3 and tables.items["text"].tolist() == titles


def test_a_separator_of_the_users_own():
    assert read("u i,j 1\n", separator=" ", columns="user,item,time") == [["u", "i,j", 1e9]]
    assert read("user~|~item~|~time\nu~|~i~|~1\n", separator="~|~") == [["u", "i", 1e9]]
    assert read("u\ti,j,k\t1\n", separator=r"\t", columns="user,item,time") == [["u", "i,j,k", 1e9]]
    assert read(FRAME.to_csv(), separator=" ") == EVENTS


def test_lines_of_python_literals():
    lines = "{'asin': '007', 'title': \"Kid's\", 'price': 3.5, 'categories': [['Toys']]}\n\n{'asin': 'b'}\n"
    Path("meta.json.gz").write_bytes(gzip.compress(lines.encode()))
    options = ItemOptions(text_columns="title,categories,price")
    items = with_text(read_items("meta.json.gz", options), options)
    assert items[["item_id", "text"]].to_numpy().tolist() == [["007", "Kid's\nToys\n3.5"], ["b", ""]]
    Path("meta.json").write_text(lines + "{'asin': open('made', 'w')}\n")
    with pytest.raises(CDSRError, match=r"line 4.*plain values"):
        read_items("meta.json", ItemOptions())
    assert not Path("made").exists()


@pytest.mark.parametrize("header", ["Handle,Title,Code", "id,Title,sku"])
@pytest.mark.parametrize("in_log", [{}, {"item_column": "bought"}])
def test_the_cure_for_an_item_files_own_id_column_leaves_the_log_alone(header, in_log):
    log = FRAME.rename(columns={"item_id": in_log.get("item_column", "item_id")})
    Path("items.csv").write_text(f"{header}\n007,Pan,x\n")
    with pytest.raises(CDSRError, match="item_file_id='NAME'"):
        build("shop", log=log, items="items.csv", **in_log)
    build("shop", log=log, items="items.csv", item_file_id=header.split(",")[0], **in_log)
    assert open_dataset("shop", Path("dataset_atomic")).items["text"].tolist() == ["Pan", "", ""]


def test_a_row_of_totals_is_no_item():
    Path("items.csv").write_text("sku,price\na,2\nTotal,2\n\n")
    with pytest.raises(CDSRError, match=r"line 3: the last row.*move it up"):
        read_items("items.csv", ItemOptions())
    Path("items.csv").write_text("sku,price\nTotal,2\na,2\n")
    assert read_items("items.csv", ItemOptions())["item_id"].tolist() == ["Total", "a"]


def test_arrow_streams_stand_for_frames():
    # As polars has them: views, also as categories and within lists.
    users = pa.DictionaryArray.from_arrays([0, 1, 1], pa.array(["NA", "u2"], pa.string_view()))
    lines = pa.array([[{"sku": item}] for _, item, _ in EVENTS], pa.large_list(pa.struct({"sku": pa.string_view()})))
    table = pa.table({"user": users, "lines": lines, "time": FRAME["timestamp"]})
    for log in (table, table.to_batches()[0], table.to_reader(1), Stream(table)):
        assert read(log) == EVENTS

    vectors = pa.array([[1, 2], [3, 4]], pa.list_(pa.float32(), 2))
    table = pa.table({"item_id": [7, 8], "vector": vectors})
    keys, found = read_vectors(Stream(table), ItemOptions())
    assert keys["item_id"].tolist() == ["7", "8"] and found.tolist() == [[1, 2], [3, 4]]
    for listed in (Stream(table), Stream(table["item_id"]), {"a": Stream(table["item_id"])}):
        assert read_item_list(listed).items.tolist() == ["7", "8"]
    assert read_user_list(Stream(table["item_id"])).tolist() == ["7", "8"]
