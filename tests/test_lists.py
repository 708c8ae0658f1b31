"""Allow and block lists, and lists of users."""

from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest

from recbole_cdsr import CDSRError
from recbole_cdsr.ingest.item_lists import read_item_list, read_user_list
from recbole_cdsr.ingest.tables import TableOptions


def forms(frame):
    frame.to_csv("list.csv", index=False)
    frame.to_parquet("list.parquet")
    frame.to_json("list.jsonl", orient="records", lines=True)
    return [frame, pa.table(frame).to_reader(), *map(Path, ["list.csv", "list.parquet", "list.jsonl"])]


def test_each_row_keeps_its_user():
    frame = pd.DataFrame({"Customer": ["ann", "007", None], "sku": ["a", "b", None], "domain": ["x", None, None]})
    for form in forms(frame):
        listed = read_item_list(form)
        assert [each.tolist() for each in (listed.users, listed.items, listed.domains)] == [
            ["ann", "007"],
            ["a", "b"],
            ["x", None],
        ]
    frame = frame.rename(columns={"Customer": "buyer"})
    for options in (TableOptions(user_column="buyer"), TableOptions().also_as_built({"user_column": ["buyer"]})):
        assert read_item_list(frame, options).users.tolist() == ["ann", "007"]
        assert read_item_list(frame[["sku"]], options).users.tolist() == [None, None]


def test_a_table_whose_id_column_has_its_own_name():
    Path("list.csv").write_text("Handle,Title\np1,Pan\n")
    with pytest.raises(CDSRError, match="item_file_id='NAME'"):
        read_item_list(Path("list.csv"))
    assert read_item_list(Path("list.csv"), TableOptions(item_file_id="Handle")).items.tolist() == ["p1"]


def test_a_row_without_its_user_is_refused():
    Path("list.csv").write_text("user_id,item_id\nann,a\n,b\n")
    with pytest.raises(CDSRError, match="line 3: the user is missing"):
        read_item_list(Path("list.csv"))


@pytest.mark.parametrize(
    ("name", "meant", "other"),
    [
        ("in_stock", True, False),
        ("in_stock", 1, 0),
        ("InStock", "x", None),
        ("stock", 12, 0),
        ("Variant Inventory Qty", 3.0, -1.0),
        ("stock_level", 3, None),
        ("bestand", 7, 0),
        ("sellable", "Yes", "No"),
        ("flag", "Active", "Discontinued"),
        ("availability", "in stock", "out_of_stock"),
        ("status", "lieferbar", "ausverkauft"),
        ("status_id", 1, 2),
        ("discontinued", False, True),
        ("deleted_at", None, "2024-03-14"),
    ],
)
def test_a_column_that_may_say_no_is_refused_and_both_cures_work(name, meant, other):
    frame = pd.DataFrame({"item_id": ["a", "b", "c"], name: [meant, other, meant]})
    for form in forms(frame):
        with pytest.raises(CDSRError, match=f"Keep only the rows that are meant.*drop the column '{name}'"):
            read_item_list(form)
    assert read_item_list(frame.iloc[[0, 2]]).items.tolist() == ["a", "c"]
    assert read_item_list(frame.drop(columns=name)).items.tolist() == ["a", "b", "c"]


def test_a_list_in_which_every_row_says_no_is_refused():
    with pytest.raises(CDSRError, match="position 0: the in_stock '0'"):
        read_item_list(pd.DataFrame({"item_id": ["a"], "in_stock": [0]}))


def test_harmless_columns_pass():
    harmless = {
        "title": ["No", "Hidden"],
        "unitPrice": [0, 3],
        "rank": [0, 1],
        "score": [0.0, -1.0],
        "source": ["model", "popular"],
        "reason": ["discontinued", None],
        "because_of": [0, 7],
        "margin": [0.0, 0.25],
        "stock": [4, 1],
        "available_from": ["2024-01-01", None],
        "remark": [None, None],
    }
    for form in forms(pd.DataFrame({"item_id": ["a", "b"], **harmless})):
        assert read_item_list(form).items.tolist() == ["a", "b"]


@pytest.mark.parametrize(
    "text",
    [
        "ann\n007\n",
        "\ufeffuser_id\r\nann\r\n\r\n007\r\n",
        "asked;Customer ID;done\nMay;ann;no\nJune;007;no\n",
        "id,email\nann,a@example.org\n007,b@example.org\n",
        '["ann", "007"]',
    ],
)
def test_files_of_users(text):
    Path("users.json" if text[0] == "[" else "users.txt").write_text(text, newline="")
    [path] = Path().glob("users.*")
    assert read_user_list(path).tolist() == ["ann", "007"]
    with pytest.raises(CDSRError, match="give Path"):
        read_user_list(str(path))


def test_tables_of_users():
    frame = pd.DataFrame({"buyer": ["ann", "bob"], "active": [False, True]})
    with pytest.raises(CDSRError, match=r"no user column.*Rename the right one to user_id"):
        read_user_list(frame)
    for form in forms(frame.rename(columns={"buyer": "user_id"})):
        assert read_user_list(form).tolist() == ["ann", "bob"]
    assert read_user_list(frame, options=TableOptions(user_column="buyer")).tolist() == ["ann", "bob"]
    assert read_user_list(frame[["buyer"]]).tolist() == ["ann", "bob"]
    Path("empty.txt").touch()
    assert len(read_user_list(Path("empty.txt"))) == len(read_item_list(Path("empty.txt"))) == 0


def test_a_list_may_use_the_id_column_of_the_builds_item_file():
    options = TableOptions().also_as_built({"item_file_id": ["Handle"]})
    for name in ("Handle", "item_id"):
        assert read_item_list(pd.DataFrame({name: ["p1"], "Title": "Pan"}), options).items.tolist() == ["p1"]


@pytest.mark.parametrize(("name", "ids"), [("email", ["a@x", "b@x"]), ("shopper_id", [0, 2]), ("who", [17850, 12346])])
def test_users_under_an_unfamiliar_name_are_refused(name, ids):
    frame, users = pd.DataFrame({name: ids, "item_id": ["a", "b"]}), [str(each) for each in ids]
    with pytest.raises(CDSRError, match=f"user_column='{name}'.*drop the column"):
        read_item_list(frame, users=users)
    assert read_item_list(frame, TableOptions(user_column=name), users=users).users.tolist() == users


def test_numbers_that_happen_to_be_user_ids_pass():
    frame = pd.DataFrame({"item_id": [1001, 1002], "similar_item_id": ["a", "b"], "rank": [1, 2], "aisle": [3, 4]})
    frame = frame.assign(price=1999, because_of=1500, stock=1200, category_id=1100)
    assert read_item_list(frame, users={str(user) for user in range(2000)}).items.tolist() == ["a", "b"]
