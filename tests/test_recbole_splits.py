"""RecBole's ready-split files."""

from pathlib import Path

import pytest

from recbole_cdsr import CDSRConfig, CDSRError, Recommender, build, evaluate, inspect, train
from recbole_cdsr.datasets.atomic import CONTEXT, TEST, TRAIN, VALID
from recbole_cdsr.datasets.named import open_dataset

SESSIONS = "session_id:token\titem_id_list:token_seq\titem_id:token"
LOG = "user_id:token\titem_id:token\ttimestamp:float"
DATA = Path("dataset")


def save(header=SESSIONS, **parts):
    (DATA / "s").mkdir(parents=True, exist_ok=True)
    for part, rows in parts.items():
        (DATA / "s" / f"s.{part}.inter").write_text("\n".join([header, *(row.replace("|", "\t") for row in rows)]))


def windows(tables):
    events = tables.events.assign(item=tables.items["item_id"].to_numpy()[tables.events["item"]])
    return [(" ".join(each["item"]), each["split"].tolist()) for _, each in events.groupby("sequence")]


def test_sessions_are_windows_and_each_training_target_counts_once():
    # Longest first and with an id for each row, as RecBole publishes them; and one row cut to three items.
    save(train=["1|a b c|007", "2|a b|c", "3|a|b", "4|a|b", "5|b c 007|e"], valid=["6|c  a |b"], test=["7|e|new"])
    tables = open_dataset("s", DATA)
    assert windows(tables) == [
        ("a b", [TRAIN] * 2),
        ("a b c 007 e", [TRAIN] * 5),
        ("c a b", [CONTEXT, CONTEXT, VALID]),
        ("e new", [CONTEXT, TEST]),
    ]
    assert tables.events["time"].diff()[1:].min() > 0
    build("copy", dataset="s", data_path=DATA)
    assert windows(open_dataset("copy", DATA)) == windows(tables)
    assert inspect("s", DATA) and CDSRConfig("Pop", "s", None, {"data_path": DATA})["eval_args"]["split"] == "given"


def test_two_users_rows_are_not_joined_and_the_fields_may_have_other_names():
    header = "who:token\tsong_seq:token_seq\tsong:token"
    save(header, first=["ann|a|b", "bob|a,b|c", "ann|a,b|d"], last=["bob|a,b,c|d"])
    names = {"USER_ID_FIELD": "who", "ITEM_ID_FIELD": "song", "LIST_SUFFIX": "_seq", "seq_separator": ","}
    with pytest.raises(CDSRError, match=r"parts: first, last.*benchmark_filename"):
        open_dataset("s", DATA, names)
    tables = open_dataset("s", DATA, names | {"benchmark_filename": ["first", "last"]})
    assert [items for items, _ in windows(tables)] == ["a b d", "a b c", "a b c d"]
    assert tables.events["split"].iloc[-1] == TEST


def test_recboles_session_example_trains_and_reloads():
    rows = [f"{n}|t{n % 9} t{(n + 1) % 9}|t{(n + 2) % 9}" for n in range(40)]
    save(train=rows[:30], test=rows[30:])
    given = {"USER_ID_FIELD": "session_id", "benchmark_filename": ["train", "test"], "load_col": None}
    given |= {"alias_of_item_id": ["item_id_list"], "eval_args": {"split": {"RS": [8, 1, 1]}}, "epochs": 1}
    assert train("SASRec", "s", data_path=DATA, run_dir="run", **given)["test"]["s"]["targets"] == 10
    assert evaluate("run")["test"]["s"]["targets"] == 10
    assert len(Recommender.load("run").recommend(users=["39"], top_k=2)) == 2


def test_ready_split_logs_keep_their_split_and_are_chosen_over_the_whole_file():
    save(LOG, train=["u|a|1", "u|b|2"], valid=["u|c|3"], test=["u|d|4"])
    (DATA / "s" / "s.inter").write_text(f"{LOG}\nu\ta\t1")
    assert len(open_dataset("s", DATA, {"benchmark_filename": None}).events) == 1
    given = {"benchmark_filename": ["train", "valid", "test"], "data_path": DATA}
    config = CDSRConfig("Pop", "s", None, given)
    assert config["eval_args"]["split"] == "given"
    assert open_dataset("s", DATA, config.settings).events["split"].tolist() == [TRAIN, TRAIN, VALID, TEST]
    with pytest.raises(CDSRError, match="demo is no folder of those"):
        CDSRConfig("Pop", "demo", None, given)
    assert "benchmark_filename" not in CDSRConfig("Pop", "demo", None, {"benchmark_filename": None}).settings


def test_sequences_are_never_read_as_a_log():
    save(train=["1|a b|c"])
    with pytest.raises(CDSRError, match=r"ready-split sessions.*give dataset="):
        build("x", log=DATA / "s" / "s.train.inter")
    save(LOG.replace("item_id:token", "item_id:token_seq"), train=["u|3 4|1"], test=["u|5|2"])
    for read in (lambda: build("x", log=DATA / "s" / "s.train.inter"), lambda: open_dataset("s", DATA)):
        with pytest.raises(CDSRError, match=r"holds sequences.*Give each item a row"):
            read()


def test_the_filters_of_older_recbole_are_judged_as_the_intervals_are(data_path):
    harmless = {"min_user_inter_num": 2, "min_item_inter_num": 0, "max_user_inter_num": None, "lowest_val": None}
    assert not harmless.keys() & CDSRConfig("Pop", "planted", None, harmless | {"data_path": data_path}).settings.keys()
    given = {"min_user_inter_num": 1000, "max_item_inter_num": 1, "min_item_inter_num": "few", "data_path": data_path}
    with pytest.raises(CDSRError, match=r"(?s)write a number.*would drop|would drop.*write a number") as refusal:
        CDSRConfig("Pop", "planted", None, given)
    assert "--min_user_events" in str(refusal.value) and "max_item_inter_num=1 would drop" in str(refusal.value)
