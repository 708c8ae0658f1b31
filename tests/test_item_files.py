"""Item files, own vectors and event types, from the user's table to the stored data set."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import cli, events_of

from recbole_cdsr import CDSRError, build, inspect
from recbole_cdsr.datasets import atomic
from recbole_cdsr.datasets.named import dataset_settings, open_dataset
from recbole_cdsr.ingest.item_files import NO_LAUNCH

DAY = 1_704_067_200  # 2024-01-01
LOG = pd.DataFrame(
    [("u", "007", "food", 0), ("u", "pan", "kitchen", 1), ("v", "007", "food", 2), ("v", "tea", "food", 3)],
    columns=["user_id", "item_id", "domain", "timestamp"],
).eval("timestamp = timestamp + @DAY")
ODD = '=12" 平底锅,\tnew\n<b>😀</b>'
ITEMS = pd.DataFrame(
    [
        ("pan", "kitchen", ODD, "Acme", None),
        ("007", "Food", "NA", None, None),
        ("jam", "food", None, "Bee", "2024-01-02"),
    ],
    columns=["item_id", "domain", "title", "brand", "available_from"],
)
EXPECTED = {
    "domain": [0, 0, 0, 1],
    "item_id": ["007", "jam", "tea", "pan"],
    "text": ["NA", "", "", ODD],
    "listed": [True, True, False, True],
    "column:title": ["NA", "", "", ODD],
    "column:brand": ["", "Bee", "", "Acme"],
    "available_from": [NO_LAUNCH, (DAY + 86_400) * 10**9, NO_LAUNCH, NO_LAUNCH],
}


def built(name="shop", **options):
    build(name, **({} if "dataset" in options else {"log": LOG}) | options, replace=True)
    return atomic.read(Path("dataset_atomic", name))


SAVERS = {
    "items.csv": lambda path: ITEMS.to_csv(path),
    "items.tsv.gz": lambda path: ITEMS.to_csv(path, sep="\t", index=False),
    "windows.csv": lambda path: Path(path).write_text(ITEMS.to_csv(sep=";", index=False), "utf-8-sig", newline="\r\n"),
    "items.parquet": lambda path: ITEMS.set_index(pd.Index([5, 3, 9])).to_parquet(path),
    "items.jsonl": lambda path: ITEMS.to_json(path, orient="records", lines=True),
    "items.xlsx": lambda path: ITEMS.replace(ODD, f" {ODD}").to_excel(path, index=False),
    "parts": lambda path: ITEMS.to_parquet(path, partition_cols=["domain"]),
}


@pytest.mark.parametrize("path", SAVERS)
def test_every_form_of_an_item_file_gives_one_catalogue(path):
    SAVERS[path](path)
    tables = built(items=path)
    assert tables.items.to_dict("list") == EXPECTED
    assert tables.fingerprint() == built(items=ITEMS).fingerprint()
    assert events_of(tables) == events_of(built())


def test_a_file_for_each_domain_on_the_command_line():
    LOG.rename(columns={"item_id": "ref"}).to_csv("log.csv")
    Path("food.csv").write_text("item_id,Title,brand\n007,Olives,Sun\n")
    Path("kitchen.item").write_text('ref:token\ttitle:token_seq\tsize:float\npan\t"Pan\t28\n')
    words = ["--log", "log.csv", "--item_column", "ref", "--items", "food=food.csv", "kitchen=kitchen.item"]
    assert cli("build", "shop", *words, "--text_columns", "title,brand") == 0
    items = atomic.read(Path("dataset_atomic/shop")).items
    assert items["text"].tolist() == ["Olives\nSun", "", '"Pan']
    assert items["column:size"].tolist() == ["", "", "28"]


def test_lists_and_numbers_become_text_and_frequent_nulls_none():
    items = pd.DataFrame({"item_id": range(10), "domain": "food", "title": ["NULL"] * 9 + ["None"]})
    items["tags"], items["year"] = [["red", "dry"]] + [[]] * 9, [1995] + [None] * 9
    text = built(items=items, text_columns=["title", "tags", "year"]).items["text"]
    assert text[text != ""].tolist() == ["red, dry\n1995", "None"]


def test_spellings_of_one_domain_type_or_text():
    log = LOG.assign(domain=["food.", "kitchen", "ＦＯＯＤ", "Food"], event=["buy", "Buy.", "view", "ＢＵＹ"])
    tables = built(log=log, target_events="buy", items=ITEMS.replace("NA", "cre\u0300me\0"))
    assert tables.domains == ["food", "kitchen"] and tables.manifest["event_types"] == ["buy", "view"]
    assert tables.items["text"][0] == "cr\xe8me"


def test_the_domain_column_can_be_text_too():
    log, items = (frame.rename(columns={"domain": "area"}) for frame in (LOG, ITEMS))
    assert (
        built(log=log, items=items, domain_column="area", text_columns="brand,area").items["text"][3] == "Acme\nkitchen"
    )


def test_a_users_file_in_the_folder_is_neither_read_nor_replaced():
    before = built().fingerprint()
    ITEMS.to_parquet(path := Path("dataset_atomic/shop", atomic.ITEM_COLUMNS))
    with pytest.raises(CDSRError, match="no build wrote"):
        built(items=path)
    assert atomic.read(path.parent).fingerprint() == before and path.exists()


def test_a_bare_id_takes_the_domain_of_its_events():
    assert built(items=ITEMS[:2].drop(columns="domain")).items["text"].tolist() == ["NA", "", ODD]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"items": pd.concat([ITEMS, ITEMS[2:].assign(domain="FOOD", brand="x")])},
            "position 3.*'jam'.*brand.*position 2.*item_conflicts='first'",
        ),
        ({"items": ITEMS.drop(columns="domain")}, "'jam' has no domain"),
        ({"items": ITEMS.assign(domain="garden")}, "Unknown domain among the items 'garden'"),
        ({"items": {"food": ITEMS}}, "position 0: the domain 'kitchen' is not 'food'"),
        ({"items": ITEMS.assign(item_id=["a", None, "b"])}, "position 1: the item is missing"),
        ({"items": ITEMS.assign(available_from="soon")}, "position 0: the available_from 'soon'"),
        ({"items": ITEMS.assign(available_from=2024)}, "small numbers"),
        ({"items": ITEMS.assign(Title="x")}, "two columns named 'Title'"),
        ({"items": ITEMS[:0]}, "holds no items"),
        ({"items": ITEMS, "text_columns": "titel"}, "Did you mean 'title'"),
        ({"text_columns": "title"}, "Give one with items"),
        ({"dataset": "demo", "min_item_events": 2}, "keeps the events"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(CDSRError, match=message):
        built(**options)
    assert not Path("dataset_atomic/shop").exists()


def test_rows_that_agree_are_one_item():
    assert built(items=pd.concat([ITEMS, ITEMS])).items.to_dict("list") == EXPECTED


def test_an_item_that_a_filter_removed_is_not_a_new_product(caplog):
    log = pd.concat([LOG, LOG[1:2].assign(user_id="w")])
    items = built(log=log, items=ITEMS.replace("007", "tea"), min_item_events=2).items
    assert items["item_id"].tolist() == ["007", "jam", "pan"]
    assert "1 listed items are left out" in caplog.text


def test_later_events_do_not_move_an_item():
    later = pd.concat([LOG, LOG[-1:].assign(item_id="jam", timestamp=DAY + 10**6)])
    assert built(log=later, items=ITEMS).items.to_dict("list") == EXPECTED


def test_a_copy_keeps_events_order_and_protocol():
    demo = open_dataset("demo", Path("dataset_atomic"))
    items = pd.DataFrame({"item_id": ["a", "books-00-01"], "domain": "books", "title": ["New", "Old"]})
    copy = built(dataset="demo", items=items)
    assert events_of(copy) == events_of(demo) and len(copy.items) == len(demo.items) + 1
    assert dataset_settings("shop", Path("dataset_atomic")) == {"MAX_ITEM_LIST_LENGTH": 30}
    again = built(dataset="shop", items=items[1:])
    assert again.items[["domain", "item_id"]].equals(demo.items) and again.items["listed"].sum() == 1


KEYS, VECTORS = ITEMS[["item_id", "domain"]], np.arange(36, dtype=np.float32).reshape(3, 12) / 7
WIDE = KEYS.join(pd.DataFrame(VECTORS).add_prefix("v"))


@pytest.mark.parametrize(
    "frame", [WIDE[sorted(WIDE)], KEYS.assign(vector=list(VECTORS)), KEYS.assign(vector=VECTORS.tolist())]
)
def test_own_vectors_in_every_form(frame):
    frame.to_csv("vectors.csv", index=False)
    frame.to_parquet("vectors.parquet")
    frame.to_json("vectors.json", orient="records")
    for source in (frame, "vectors.csv", "vectors.parquet", "vectors.json"):
        vectors = built(items=ITEMS, item_vectors=source).vectors
        assert vectors.dtype == np.float32
        np.testing.assert_allclose(vectors, [VECTORS[1], VECTORS[2], np.zeros(12), VECTORS[0]], rtol=1e-6)
    np.testing.assert_array_equal(built(dataset="shop", items=ITEMS[:1]).vectors, vectors[[0, 2, 3]])


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        *((KEYS.assign(v=[1, bad, 2]), "position 1.*finite") for bad in (np.nan, np.inf, 1e300, "x", "(1.5)")),
        (KEYS.assign(v=[[1, 2], [1, np.inf], [1, 2]]), "position 1.*finite"),
        *((KEYS.assign(v=[[1, 2], bad, [1, 2]]), "position 1.*other rows, 2") for bad in ([1], None, [1, 2, 3], [])),
        *((KEYS.assign(v=[bad] * 3), "position 0.*finite") for bad in ({"a": 1}, pd.Timestamp("2024"))),
        (KEYS, "columns of numbers"),
        (pd.concat([WIDE, WIDE.assign(v3=0)]), "another vector"),
        (WIDE.assign(item_id=["a", "b", "c"]), "No item of"),
    ],
)
def test_bad_vectors(frame, message):
    with pytest.raises(CDSRError, match=message):
        built(item_vectors=frame)


FUNNEL = pd.DataFrame(
    [(user, "x", 5, event) for user in range(30) for event in ("Buy", "view", " cart", "VIEW")],
    columns=["user", "item", "time", "step"],
)


def steps(tables):
    return np.take(tables.manifest["event_types"], tables.events["event"]).tolist()


def test_targets_come_last_in_a_tie_whatever_the_order_of_rows():
    tables = built(log=FUNNEL, event_column="step", target_events="BUY ")
    assert (tables.manifest["event_types"], tables.manifest["target_events"]) == (["buy", "cart", "view"], ["buy"])
    assert steps(tables) == ["cart", "view", "view", "buy"] * 30 and tables.events["event"].dtype == np.int8
    assert built(log=FUNNEL[::-1], event_column="step", target_events="buy").fingerprint() == tables.fingerprint()
    assert steps(built(log=FUNNEL, event_column="step", target_events="buy", ties="file"))[:2] == ["buy", "view"]


@pytest.mark.parametrize("duplicates", ["exact", "first", "last"])
def test_duplicates_respect_the_type(duplicates, caplog):
    tables = built(log=FUNNEL, event_column="step", duplicates=duplicates)
    assert steps(tables) == ["buy", "cart", "view"] * 30 and "copies" not in caplog.text
    assert tables.manifest["target_events"] == ["buy", "cart", "view"]


def test_an_unknown_target_type_is_refused():
    with pytest.raises(CDSRError, match=r"'order'.*buy, cart, view"):
        built(log=FUNNEL, event_column="step", target_events="order")


def test_the_fingerprint_covers_every_part():
    typed = {"log": LOG.assign(event=list("abab")), "event_column": "event"}
    variants = [
        *({"items": ITEMS.assign(**change)} for change in ({}, {"brand": "x"}, {"available_from": None})),
        *({}, {"items": ITEMS, "text_columns": "brand"}, {"item_vectors": WIDE}, {"item_vectors": WIDE.assign(v0=1)}),
        *(typed, typed | {"target_events": "a"}),
    ]
    assert len({built(**options).fingerprint() for options in variants}) == len(variants)


def test_inspect_counts_text_launches_vectors_and_types():
    built(log=LOG.assign(event=["view", "buy"] * 2), target_events="buy", items=ITEMS, item_vectors=WIDE[:2])
    expected = {
        **{"items": 3, "listed items": 2, "items without events": 1, "items with text": 1, "events with text": 2},
        **{"items with a launch time": 1, "items with a vector": 1},
        **{"events of type buy (target)": 1, "events of type view (history only)": 2},
    }
    assert inspect("shop")["domains"]["food"].items() >= expected.items()


SAMPLE = Path(__file__).with_name("stored") / "data-set-version-2"


def test_the_stored_sample_of_version_2_opens():
    tables = atomic.read(SAMPLE)
    assert tables.items.to_dict("list") == EXPECTED
    assert steps(tables) == ["view", "buy", "view", "buy"] and tables.manifest["target_events"] == ["buy"]
    np.testing.assert_array_equal(tables.vectors, [VECTORS[1], VECTORS[2], np.zeros(12), VECTORS[0]])
    assert tables.fingerprint() == "903014ebb33159ca23c3958764fd1d3ee085cf8e4692dd0a82d4472bd529be0f"


def test_only_a_data_set_that_needs_it_has_version_2():
    for version, options in ((2, {"items": ITEMS}), (1, {})):
        built(**options)
        assert json.loads(Path("dataset_atomic/shop/dataset.json").read_text())["format_version"] == version
    assert list(built().items) == ["domain", "item_id"]


@pytest.mark.parametrize("name", [atomic.ITEM_COLUMNS, atomic.VECTORS, atomic.MANIFEST])
@pytest.mark.parametrize("removed", [False, True])
def test_a_changed_file_is_named(name, removed):
    path = shutil.copytree(SAMPLE, Path("copy")) / name
    content = path.read_bytes()
    path.write_bytes(content.replace(b'"view"', b'"look"') if name == atomic.MANIFEST else content[:-1] + b"!")
    if removed:
        path.unlink()
    with pytest.raises(CDSRError, match=f"{name} is damaged"):
        atomic.read(path.parent)
