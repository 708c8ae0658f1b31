from collections import Counter
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from helpers import setup
from hypothesis import given
from hypothesis import strategies as st

from recbole_cdsr import CDSRError
from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.ingest.ids import as_id
from recbole_cdsr.ingest.item_lists import read_item_list, read_user_list
from recbole_cdsr.ingest.reading import LogOptions, read_log
from recbole_cdsr.ranking.pipeline import Pipeline
from recbole_cdsr.serving.histories import HistoryFinder
from recbole_cdsr.serving.live import LiveRun
from recbole_cdsr.serving.stored_items import StoredItems
from recbole_cdsr.storage import csv_text


def entries(items):
    listed = read_item_list(items)
    assert listed.users.tolist() == [None] * len(listed)
    return list(zip(listed.domains, listed.items, strict=True))


def users_of(log, **options):
    if not isinstance(log, Path):
        log = pd.DataFrame({"user": log, "item": "i", "time": 1})
    return read_log(log, LogOptions(**options), [], Counter())["user"].tolist()


def arrow(values):
    return pd.Series(pd.arrays.ArrowExtensionArray(values))


def columns_of(numbers):
    """The same ids, with gaps, in every type that can hold them."""
    whole = pa.array(numbers, pa.int64())
    text = whole.cast(pa.string())
    kinds = [pa.large_string(), pa.string_view(), pa.binary(), pa.decimal128(30, 2)]
    for values in (whole, text, whole.dictionary_encode(), text.dictionary_encode(), *map(text.cast, kinds)):
        yield arrow(values)
    yield arrow(pa.chunked_array([whole[:1], whole[1:]]))
    for kind in ("Int64", "UInt64", "string[python]", "str", object):
        yield pd.Series(numbers, dtype=object).astype(kind)
    yield pd.Series(numbers, dtype="Int64").astype("category")
    yield pd.Series([str(n) if n and n % 2 else n for n in numbers], dtype=object)
    if max(filter(None, numbers), default=0) < 2**24:
        yield from (pd.Series(numbers, dtype=kind) for kind in ("float64", "float32", "Float64", "Sparse[float]"))


@given(st.lists(st.none() | st.integers(0, 99) | st.integers(2**62, 2**62 + 9), min_size=2, max_size=5))
def test_ids_are_the_same_under_every_type(numbers):
    expected = [str(number) for number in numbers if number is not None]
    for column in columns_of(numbers):
        assert users_of(column, drop_incomplete=True) == expected, column.dtype
        assert list(filter(None, read_user_list(column).tolist())) == expected, column.dtype


def test_binary_ids_in_parquet():
    ids = [UUID(int=2**127 + n) for n in range(2)]
    raw = [each.bytes for each in ids]
    for column in (pa.array(raw, pa.binary(16)), pa.array(raw, pa.uuid())):
        pyarrow.parquet.write_table(pa.table({"user": column, "item": [1, 2], "time": [1, 2]}), "log.parquet")
        assert users_of(Path("log.parquet")) == users_of(ids) == list(map(str, ids))


@pytest.mark.parametrize(
    "text", ["007", "007.0", "NA", "1.50", "1e5", "12E45", "[PAD]", "[1]", "'a", "'-5", "a, b", "-5"]
)
def test_text_that_stays_as_typed(text):
    assert as_id(text) == text


@pytest.mark.parametrize("value", [1001, 1001.0, np.float32(1001), Decimal("1001.00"), "1001.0", " 1001\xa0", b"1001"])
def test_spellings_of_one_id(value):
    assert as_id(value) == "1001"


def test_accents_and_invisible_padding_make_no_other_id():
    assert as_id("cafe\u0301") == as_id("\ufeffcaf\xe9\u200b ") == "caf\xe9"


@given(st.text(" '=+-@1.0a", max_size=6))
def test_an_id_is_itself_again_and_after_our_own_csv(text):
    if name := as_id(text):
        assert as_id(name) == as_id(csv_text(pd.DataFrame({"id": [name]}), header=False)) == name


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (["a", "9.78014E+12"], "rounded"),
        (["a", "1.2345678901234568e+18"], "rounded"),
        (["a", "9007199254740992.0"], "rounded"),
        ([1, 2.5], "rounded"),
        (np.array([1, 2**24], "float32"), "rounded"),
        (["a", [528, 521]], "several values"),
        (["a", np.array([528])], "several values"),
        (["a", "[528, 521]"], "several values"),
        (["a", "{B01,B02}"], "several values"),
        (["a", "['x' 'y']"], "several values"),
        (arrow(pa.array([None, [528, 521]])), "several values"),
        (["a", pd.Timestamp("2024-03-01")], "date"),
        (["a", "x" * 1001], "longer"),
        (["a", "\\N"], "missing"),
    ],
)
def test_values_that_are_no_ids(column, message):
    with pytest.raises(CDSRError, match=f"position 1: the user.*{message}"):
        users_of(column)


@pytest.mark.parametrize("word", ["NA", "NULL", "nan", "undefined", "-1"])
def test_a_word_for_nobody_is_missing_only_where_it_is_too_frequent_for_a_person(word):
    people = [f"u{n % 5}" for n in range(20)]
    assert users_of(people + [word] * 5) == people + [word] * 5
    assert users_of([word] * 80 + people, drop_incomplete=True) == people
    with pytest.raises(CDSRError, match=r"position 20.*drop_incomplete=True.*missing_ids="):
        users_of(people + [word] * 80)
    assert users_of([word] * 80 + people, missing_ids="").count(word) == 80
    assert users_of([0, 1, 2], missing_ids=0, drop_incomplete=True) == ["1", "2"]


@pytest.mark.parametrize(
    "text",
    [
        "7\n-a\n",
        " 7.0 \r\n\r\n'-a\r\n",
        "Item ID\n7\n-a\n",
        "Blocked, May\nrank;sku\n1;7\n2;'-a\n",
        '[{"asin": 7}, {"asin": "-a"}]',
    ],
)
def test_list_files_name_the_ids_that_logs_do(text):
    Path("list").write_text(text, newline="")
    assert entries(Path("list")) == [(None, "7"), (None, "-a")]


def test_other_forms_of_lists():
    frame = pd.DataFrame({"domain": ["a", None, "a"], "item_id": [7, 8, None]})
    frame.to_parquet("list.parquet")
    for items in (frame, Path("list.parquet"), [("a", 7.0), np.int8(8), None], frame.to_numpy().tolist()):
        assert entries(items) == [("a", "7"), (None, "8")]
    assert entries(7) == entries("7") == entries(frame["item_id"][:1]) == [(None, "7")]
    assert entries({"a": [7.0]}) == [("a", "7")]
    assert entries(pd.DataFrame({"domain": ["a"], "item_id": 1, "similar_item_id": 7})) == [("a", "7")]
    Path("list.json").write_text('[7, "x"]')
    with pytest.raises(CDSRError, match="give Path"):
        entries("list.json")
    for items in (Path("list.json"), pd.DataFrame({"blocked": [7, "x"]})):
        assert entries(items) == [(None, "7"), (None, "x")]
    Path("list.txt").write_text("pan\nproduct\npot\n")
    assert [item for _, item in entries(Path("list.txt"))] == ["pan", "product", "pot"]
    Path("list.txt").write_text("a,pan\nb,pot\n")
    with pytest.raises(CDSRError, match="several columns needs a header"):
        entries(Path("list.txt"))


def test_ids_that_an_earlier_release_stored_stay_addressable():
    stored = ["1001.0", " x", "5", "5.0", "9.78014E+12", "'-a"]
    config, dataset = setup([[1, 2]] * 6, [6])
    dataset.tables.items["item_id"], dataset.tables.users = stored, pd.Index(stored)
    dataset = CDSRDataset(config, dataset.tables)
    items = StoredItems(dataset.catalogue)
    finder = HistoryFinder(LiveRun(Pipeline(config, dataset, config.model_class(config, dataset))))
    for typed, position in [*zip(stored, range(6), strict=True), (1001, 0), ("x", 1), (5.0, 2), ("-a", 5)]:
        assert items.matches([typed]).items.tolist() == [position + 1]
        history = pd.DataFrame({"user": "u", "item": [typed], "time": 1})
        request = finder.new(history, {}, None, append=False)
        assert request.batch(slice(None)).items.tolist() == [position + 1]
        request = finder.stored([typed], None)
        assert (request.names.tolist(), request.user_ids.tolist()) == ([stored[position]], [position + 1])
