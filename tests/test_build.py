import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import cli, events_of
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from recbole_cdsr import CDSRError, Recommender, build, inspect, train
from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.datasets import atomic
from recbole_cdsr.datasets.ordering import event_order
from recbole_cdsr.runs.configuration import CDSRConfig

T = 1_700_000_000
in_one_folder = settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])


def log(*rows, extra=()):
    return pd.DataFrame(rows, columns=["user", "domain", "item", "time", *extra])


def loaded(name="mine", **given):
    return CDSRDataset(CDSRConfig("ABXI", name, config_dict=given))


def built(frame, **options):
    build("mine", log=frame, replace=True, **options)
    return atomic.read(Path("dataset_atomic/mine"))


def items_of(tables):
    return "".join(event[2] for event in events_of(tables))


def write(name, *rows):
    Path(name).write_text("user,item,time\n" + "".join(",".join(map(str, row)) + "\n" for row in rows))
    return name


@pytest.mark.parametrize("spell", [str, lambda t: t * 1000, lambda t: pd.Timestamp(t, unit="s").isoformat()])
def test_events_seconds_apart_keep_their_order(spell):
    built(log(("u", "x", "c", spell(T + 50)), ("u", "y", "a", spell(T + 1)), ("u", "x", "b", spell(T + 20))))
    dataset = loaded()
    assert items_of(dataset.tables) == "abc"
    assert dataset.describe(dataset.targets("test"))["item_id"].tolist() == ["c"]


@pytest.mark.parametrize(("start", "factor"), [(0, 1), (T, 1000)])
def test_files_interleave_by_time_whichever_comes_first(start, factor):
    files = {
        "a": write("a.csv", ("u", "1", start + 10), ("u", "3", start + 30)),
        "b": write("b.csv", ("u", "2", (start + 20) * factor)),
    }
    build("one", files)
    build("two", dict(reversed(files.items())))
    one, two = (atomic.read(Path("dataset_atomic", name)) for name in ("one", "two"))
    assert items_of(one) == "123" and one.fingerprint() == two.fingerprint()


def test_counters_and_calendar_times_are_not_mixed():
    with pytest.raises(CDSRError, match="cannot be put in one order"):
        build("mine", {"a": write("a.csv", ("u", "1", T)), "b": write("b.csv", ("u", "2", 12))})


ids = st.text(st.characters(codec="utf-8", exclude_characters="\t\r\n\0"), min_size=1, max_size=5).filter(
    lambda t: t == t.strip() and t[0] not in "'[{\\" and not t.endswith(".0")
)


@in_one_folder
@given(
    st.lists(
        st.tuples(ids, ids | st.sampled_from(["007", "NA", '"', '12" pan', "\\"]), st.integers(-(10**18), 8 * 10**18)),
        min_size=1,
        max_size=8,
    )
)
def test_ids_and_times_come_back_exactly(rows):
    events = [(user, domain, item, time) for user, item, time in rows for domain in "ab"]
    assert sorted(events_of(built(log(*events), time_unit="ns"))) == sorted(events)


def test_the_same_id_in_two_domains_is_two_items():
    built(log(*[("u", "A", n, n) for n in (1, 2, 3)], *[("v", "b", 1, 1), ("v", " B", 2, 2)]))
    catalogue = loaded().catalogue
    assert (catalogue.domains, catalogue.sizes.tolist()) == (["A", "b"], [3, 2])


def test_tied_events_depend_on_no_row_order_and_differ_between_users():
    frame = log(*[(f"u{user}", "ab"[n % 2], str(n), T) for user in range(400) for n in range(4)])
    tables = built(frame)
    assert built(frame.sample(frac=1, random_state=0)).fingerprint() == tables.fingerprint()
    assert built(frame, tie_seed=1).fingerprint() != tables.fingerprint()
    assert np.bincount(tables.events["item"][3::4]).min() > 70  # each item is about a quarter of the last events
    assert items_of(built(frame[:4][::-1], ties="file")) == "3210"


def test_ready_made_splits_are_kept_and_test_events_stay_out_of_validation():
    parts = {
        "log": log(("u", "a", "1", 1), ("u", "b", "2", 2), ("u", "a", "5", 5)),
        "valid": log(("u", "a", "4", 4)),
        "test": log(("u", "b", "3", 3)),
    }
    build("mine", **parts)
    dataset = loaded()
    training, valid, test = dataset.build()
    named = [dataset.catalogue.item_ids[each.items].tolist() for each in (training, valid, valid.histories([0]), test)]
    assert named == [["1", "2", "5"], ["4"], ["1", "2"], ["3"]]
    marked = pd.concat(frame.assign(part=name.replace("log", "Train")) for name, frame in parts.items())
    assert built(marked, split_column="part").fingerprint() == dataset.tables.fingerprint()


def test_ready_made_splits_by_domain_on_the_command_line():
    files = [
        f"--{option}={d}={write(f'{d}{n}.csv', ('u', n, n))}"
        for n, option in enumerate(["domain", "valid", "test"])
        for d in "ab"
    ]
    assert cli("build", "mine", *files) == 0
    assert [inspect("mine")["total"][key] for key in ("training events", "validation targets", "test targets")] == [
        2,
        2,
        2,
    ]


def test_a_time_split_trains_on_nothing_later():
    january = [("u1", "ab"[n % 2], f"jan{n}", f"2024-01-0{n + 1}") for n in range(3)]
    march = [("u2", "ab"[n % 2], f"mar{n}", f"2024-03-0{n + 1}") for n in range(3)]
    built(log(*january, *march, ("u1", "a", "feb", "2024-02-01")), split_dates="2024-02-01,2024-03-01")
    dataset = loaded()
    assert set(dataset.catalogue.item_ids[dataset.popularity > 0]) == {"jan0", "jan1", "jan2"}
    assert dataset.targets("valid").history_lengths.tolist() == [3]
    assert dataset.targets("test").history_lengths.tolist() == [0, 1, 2]
    # Neither the first event of March has a history, nor the third, whose earlier items are untrained.
    assert train("CA-CDSR", "mine", embedding_size=8, epochs=1)["test"]["a"]["without_history"] == 2


def test_the_cut_is_in_the_logs_zone_and_is_stored_with_its_offset():
    days = ["2024-04-30 23:30", "2024-05-01 00:30", "2024-05-31 23:30", "2024-06-01 00:30"]
    frame = log(*[("u", "a", n, day) for n, day in enumerate(days)])
    built(frame, split_dates="2024-05-01,2024-06-01", timezone="Asia/Tokyo")
    found = inspect("mine")
    assert found["split"] == {"TS": ["2024-05-01T00:00:00+09:00", "2024-06-01T00:00:00+09:00"]}
    assert [found["total"][key] for key in ("training events", "validation targets", "test targets")] == [1, 2, 1]


def test_one_person_however_each_file_spells_them():
    files = {"a": write("a.csv", ("1001.0", "i", 1), ("", "i", 2)), "b": write("b.csv", (" 1001", "j", 3))}
    build("mine", files, drop_incomplete=True)
    assert inspect("mine")["total"]["users"] == inspect("mine")["users in all domains"] == 1


def test_a_word_for_nobody_is_counted_over_all_logs():
    days = [pd.DataFrame({"user": [f"u{day}", "NULL"], "item": ["a", "b"], "time": day}) for day in range(9)]
    with pytest.raises(CDSRError, match="'NULL' is too frequent for one user"):
        build("mine", log=days)
    counts = build("mine", log=days, drop_incomplete=True)
    assert counts == {"rows read": 18, "rows with a missing value": 9, "events kept": 9}
    with pytest.raises(CDSRError, match="position 1: the domain 'NULL' is missing"):
        build("other", log=days[0].assign(domain=["NA", "NULL"]))


def test_empty_parts_are_passed_over():
    Path("none.csv").touch()
    assert items_of(built([FILTERED[:0], "none.csv", FILTERED])) == items_of(built(FILTERED))


def test_a_log_without_a_domain_column_has_one_domain():
    assert built(FILTERED.drop(columns="domain")).domains == ["mine"]
    run_dir = train("SASRec", "mine", embedding_size=8, epochs=1)["run_dir"]
    history = pd.DataFrame({"user": ["new"], "item": "p", "time": 1})
    assert set(Recommender.load(run_dir).recommend(history=history)["source"]) == {"model"}


def test_of_two_builds_at_once_the_later_is_refused(monkeypatch):
    write_tables = atomic.write

    def overtaken(tables, folder, replace):
        monkeypatch.setattr(atomic, "write", write_tables)
        build("mine", log=FILTERED[:5])
        return write_tables(tables, folder, replace)

    monkeypatch.setattr(atomic, "write", overtaken)
    with pytest.raises(CDSRError, match="already exists"):
        build("mine", log=FILTERED)
    assert inspect("mine")["total"]["events"] == 5


def test_building_and_inspecting_import_no_torch():
    FILTERED.to_csv("log.csv", index=False)
    commands = [["build", "mine", "--log=log.csv"], *(["inspect", name] for name in ("mine", "demo", "ml-100k"))]
    code = f"import sys, recbole_cdsr.cli as c; sys.exit(any(map(c.main, {commands})) or 'torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_stored_data_does_not_grow_with_the_length_limit(data_path):
    short, long = (loaded("planted", data_path=data_path, MAX_ITEM_LIST_LENGTH=limit) for limit in (5, 200))
    assert short.sequences.items.nbytes == long.sequences.items.nbytes == 8 * len(long.tables.events)


FILTERED = log(
    *[
        ("u", "a", "p", 1, 5),
        ("u", "a", "p", 1, 5),
        ("u", "b", "q", 2, 1),
        ("u", "a", "p", 3, 4),
        ("u", "b", "r", 4, 5),
    ],
    *[("v", "a", "p", 1, 5), ("v", "a", "s", 2, 5), ("w", "b", "q", 1, 5), ("w", "a", "t", 2, 5)],
    extra=["rating"],
)


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({}, "ppqprpsqt"),
        ({"min_rating": 4}, "ppprpsqt"),
        ({"duplicates": "exact"}, "pqprpsqt"),
        ({"duplicates": "first"}, "pqrpsqt"),
        ({"duplicates": "last"}, "qprpsqt"),
        ({"users": "in_all_domains"}, "ppqprqt"),
        ({"min_domain_events": 2}, "ppqpr"),
        ({"max_length": 2}, "prpsqt"),
        ({"min_item_events": 2, "min_user_events": 2, "single_pass": True}, "ppqp"),
        ({"preset": "abxi", "min_item_events": 2}, "ppqp"),
    ],
)
def test_choices_are_applied_counted_and_recorded(options, kept):
    tables = built(FILTERED, **options)
    read, *dropped, left = tables.manifest["counts"].values()
    assert items_of(tables) == kept and (read, left, sum(dropped)) == (9, len(kept), 9 - len(kept))
    assert all(tables.manifest["choices"][key] == value for key, value in options.items() if key != "preset")


def test_filters_repeat_until_all_of_them_hold():
    with pytest.raises(CDSRError, match="No event of 'b' is left"):
        built(FILTERED, min_item_events=2, min_user_events=2)


def test_replacing_takes_a_flag_and_a_failed_build_changes_nothing():
    before = built(FILTERED).fingerprint()
    with pytest.raises(CDSRError, match="replace=True"):
        build("mine", log=FILTERED[:5])
    with pytest.raises(CDSRError, match="four-digit"):
        built(FILTERED.assign(time="soon"))
    Path("dataset_atomic/mine/notes.txt").write_text("mine")
    with pytest.raises(CDSRError, match=r"notes\.txt"):
        built(FILTERED[:5])
    assert loaded().tables.fingerprint() == before


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("demo", {"log": FILTERED}, "comes with the package"),
        ("../x", {"log": FILTERED}, "cannot name"),
        ("x", {}, "Give one of"),
        ("x", {"log": FILTERED, "test": {"aa": FILTERED}}, "Unknown domain among the training events 'aa'"),
        ("x", {"log": log(*[("u", f"d{n}", "i", n) for n in range(65)])}, "limit is 64"),
        ("x", {"log": [FILTERED, FILTERED.drop(columns="domain")]}, "has no domain column"),
        ("x", {"log": FILTERED.drop(columns="domain"), "domain_column": "area"}, "no column 'area'"),
        ("x", {"domains": {"a": FILTERED, "b": FILTERED[:0]}}, "holds no events"),
        ("x", {"log": FILTERED, "split_dates": "2024-01-01,2024-02-01"}, "within the events' times"),
        ("x", {"log": FILTERED, "min_item_event": 2}, "min_item_events"),
        ("x", {"domains": {"a": "missing.csv", "b": "missing.csv"}}, "missing.csv"),
    ],
)
def test_bad_builds_write_nothing(name, arguments, message):
    with pytest.raises(CDSRError, match=message):
        build(name, **arguments)
    assert not list(Path().iterdir())


@pytest.mark.parametrize("model", ["ABXI", "ABXIPlus", "CA-CDSR", "SASRec"])
def test_users_with_one_domain_stay_and_get_items_of_the_others(model):
    rows = [("u1", "a", n, n) for n in range(4)] + [("u2", "b", n, n) for n in range(4)]
    counts = build("mine", log=log(*rows, *[("u3", "abc"[n % 3], n, n) for n in range(6)]))
    assert counts == {"rows read": 14, "events kept": 14}
    run_dir = train(model, "mine", embedding_size=8, epochs=1)["run_dir"]
    assert set(Recommender.load(run_dir).recommend("b", users=["u1"])["source"]) == {"model"}


def test_repeats_can_be_predicted():
    favourites = np.random.default_rng(0).integers(20, size=(100, 2))
    built(log(*[(user, "ab"[n % 2], own[n % 2], n) for user, own in enumerate(favourites) for n in range(8)]))
    result = train(
        "ABXI", "mine", embedding_size=16, epochs=10, learning_rate=0.02, dropout_prob=0, weight_decay=0, topk=1
    )
    assert not result["protocol"]["exclude_seen"] and result["test"]["b"]["hit@1"] > 0.8


def test_inspect(capsys):
    built(FILTERED)
    found = inspect("mine")
    assert found["domains"]["b"] == {
        **{"users": 2, "users also in another domain": 2, "items": 2, "events": 3},
        **{"history length, mean": 1.5, "history length, median": 1.5, "history length, longest": 2},
        **{"training events": 2, "validation targets": 0, "test targets": 1},
        **{"validation targets never seen in training": 0, "test targets never seen in training": 1},
        **{"share tied in time with the event before": 0, "repeats of an earlier item": 0},
    }
    assert found["domains"]["a"]["share tied in time with the event before"] == 0.25
    assert found["domains"]["a"]["repeats of an earlier item"] == 2
    assert found["transitions"] == {"a": {"a": 2, "b": 2}, "b": {"a": 2, "b": 0}}
    assert cli("inspect", "mine") == 0 and "25.0%" in capsys.readouterr().out


def c2dsr_folder(second_list="9\tb0\t0\n9\tb1\t1\n"):
    folder = Path("Food-Kitchen")
    folder.mkdir()
    files = {
        "Alist.txt": "7\ta0\t0\n8\ta1\t1\n5\tunused\t2\n",
        "Blist.txt": second_list,
        "userlist.txt": "ann\t0\nbo\t1\n",
        "traindata_new.txt": "0\t0\t0|1|d|\t3|2|d|\t1|3|d|\t\n0\t1\t3|2|d|\t1|3|d|\t4|4|d|\n",
        "validdata_new.txt": "1\t2\t4|9|d|\t1|5|d|\t0|9|d|\n",
        "testdata_new.txt": "0\t3\t1|3|d|\t4|4|d|\t3|6|d|\n",
    }
    for name, text in files.items():
        (folder / name).write_text(text)
    return folder


@pytest.mark.parametrize("second_list", ["9\tb0\t0\n9\tb1\t1\n", "9\tb0\t3\n9\tb1\t4\n"])
def test_c2dsr_import_keeps_windows_split_and_catalogue(second_list):
    assert cli("build", "mine", "--c2dsr", c2dsr_folder(second_list)) == 0
    dataset = loaded()
    assert (dataset.config["MAX_ITEM_LIST_LENGTH"], dataset.config["eval_args"]["mode"]) == (30, "full")
    assert dataset.train.lengths.tolist() == [3, 3, 0, 0] and dataset.catalogue.sizes.tolist() == [3, 2]
    assert dataset.describe(dataset.targets("valid")).iloc[0].tolist() == ["valid", "bo", "food", "a0"]
    assert dataset.targets("valid").histories([0]).items.tolist() == [2, 5]
    run_dir = train("C2DSR", "mine", embedding_size=8, epochs=1)["run_dir"]
    assert set(Recommender.load(run_dir).recommend(users=["ann"])["item_id"]) == {"a0", "unused"}  # her latest window
    with pytest.raises(CDSRError, match="would leak"):
        loaded(**{"eval_args.split": "leave_one_out"})


def test_c2dsr_import_names_a_broken_row_and_a_missing_file():
    folder = c2dsr_folder()
    (folder / "testdata_new.txt").write_text("0\t3\t1|3|d|\n0\t4\t99|3|d|\n")
    with pytest.raises(CDSRError, match=r"testdata_new\.txt, line 2"):
        build("mine", c2dsr=folder)
    (folder / "traindata_new.txt").unlink()
    with pytest.raises(CDSRError, match=r"Cannot read .*traindata_new\.txt"):
        build("mine", c2dsr=folder)


def test_real_c2dsr_files_give_table_1_of_the_ca_cdsr_paper(real_data):
    Path("Food-Kitchen").mkdir()
    for path in (real_data / "c2dsr" / "Food-Kitchen").iterdir():
        shutil.copyfile(path, Path("Food-Kitchen", path.name))
    Path("Food-Kitchen/traindata_new.txt").write_text("0\t0\t0|1|d|\t29300|2|d|\n")
    build("mine", c2dsr="Food-Kitchen")
    found = [
        [domain[key] for key in ("items", "validation targets", "test targets")]
        for domain in inspect("mine")["domains"].values()
    ]
    assert found == [[29207, 2722, 2747], [34886, 5451, 5659]]


def test_real_logs_as_one_data_set_of_four_domains(real_data):
    build(
        "four",
        {path.name.split(".")[0]: path for path in (real_data / "logs").glob("[A-Z]*.csv.gz")},
        layout="amazon2014",
    )
    found = inspect("four")
    assert (found["total"]["events"], found["users in all domains"]) == (321_753, 916)


@given(st.lists(st.tuples(*[st.integers(0, 2)] * 4), max_size=30))
def test_ties_kept_in_file_order_are_those_of_a_plain_sort(events):
    users, items, times, splits = np.array(events, dtype=np.int64).reshape(-1, 4).T
    columns = {"user": users, "item": items, "time": times - 1, "split": splits}
    order = event_order(columns, [], [], {"ties": {"order": "file"}})
    assert order.tolist() == np.lexsort([splits, times, users]).tolist()
