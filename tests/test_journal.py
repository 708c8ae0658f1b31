"""The journal, and logs that are read from a database, in SQLite and in a real PostgreSQL."""

import shutil
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pandas as pd
import postgres
import pytest
from helpers import cli, events_of, random_log
from postgres import PASSWORD, execute

from recbole_cdsr import CDSRError, build, train, update
from recbole_cdsr.datasets import atomic
from recbole_cdsr.journal.entries import Entries, Event, Item
from recbole_cdsr.journal.store import Journal
from recbole_cdsr.journal.writer import BARRED, NEW, REPEATED, IdTaken
from recbole_cdsr.runs.folder import RunFolder

LOG = random_log(0, users=20, events=200, items=10)
SECOND, FEBRUARY = 10**9, pd.Timestamp("2024-02-01").value
SAMPLE = Path(__file__).parent / "stored" / "journal-version-1" / "events.db"


@pytest.fixture(scope="module")
def server():
    with postgres.started() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request):
    return "sqlite:///shop.db" if request.param == "sqlite" else request.getfixturevalue("server").new_database()


@pytest.fixture
def journal():
    with closing(Journal.open("sqlite:///events.db")) as journal:
        yield journal


def click(user, item="a1", second=0, event_id=None, event_type=None):
    return Event(user, item, item[0], event_type, FEBRUARY + second * SECOND, event_id)


def add(journal, *events):
    with journal.writing() as writer:
        return Counter(writer.add_events(events))


def everything(journal, after=0):
    pages = [entries for entries, _ in journal.pages(after, journal.head().position)]
    return pages[0] if pages else Entries({}, [], [])


def stored(name):
    return atomic.read(Path("dataset_atomic", name))


def trained(log=LOG, **options):
    build("shop", log=log, **options)
    return train("Trending", "shop", run_dir="first", use_gpu=False)["run_dir"]


def test_a_retry_adds_nothing(url, monkeypatch):
    monkeypatch.setattr("recbole_cdsr.journal.writer._VALUES_A_QUERY", 1)
    longest = "".join(chr(0x20000 + 37 * number) for number in range(1000))
    with closing(Journal.open(url)) as journal:
        first = [click("ann", event_id="x"), click("bob"), click(longest)]
        assert add(journal, *first, click("bob")) == {NEW: 3, REPEATED: 1}
        assert add(journal, click("ann", second=5, event_id="x"), click("bob", event_id="y")) == {REPEATED: 2}
        with pytest.raises(IdTaken, match="'x' belongs to an event with another"):
            add(journal, click("cy"), click("ann", "a2", event_id="x"))
        others = [click("bob", second=1), click("bob", "b1"), click("bob", event_type="buy")]
        assert add(journal, *others) == {NEW: 3}
        assert everything(journal).events == first + others and everything(journal, after=3).events == others


def test_forgetting_deletes_events_and_bars_their_retries(url):
    with closing(Journal.open(url)) as journal:
        add(journal, click("ann"), click("bob"), click("ann", "a2", second=90))
        with journal.writing() as writer:
            assert writer.forget("ann", FEBRUARY + 60 * SECOND) == 2
        assert add(journal, click("ann", "a2", second=90), click("ann", second=91)) == {BARRED: 1, NEW: 1}
        events = [click("bob"), click("ann", second=91)]
        assert everything(journal) == Entries({"ann": FEBRUARY + 90 * SECOND}, [], events)


def test_a_reader_misses_nothing_of_writers_who_start_and_commit_at_once(url):
    """Each writer dawdles until the reader has looked again, which lets a database's own ids overtake each other."""
    writers, looked = 4, threading.Condition()

    def write(number):
        with closing(Journal.open(url)) as own:
            for second in range(6):
                with own.writing() as writer:
                    writer.add_events([click(f"u{number}", second=second), click("shared", second=second)])
                    with looked:
                        looked.wait(0.02 * (number % 2))

    seen, position = [], 0
    with ThreadPoolExecutor(writers) as pool:
        writing = [pool.submit(write, number) for number in range(writers)]
        with closing(Journal.open(url)) as journal:
            is_over = False
            while not is_over:
                is_over = all(each.done() for each in writing)
                for entries, reached in journal.pages(position, journal.head().position):
                    seen, position = seen + entries.events, reached
                with looked:
                    looked.notify_all()
    assert [each.exception() for each in writing] == [None] * writers
    users = ["shared", *(f"u{number}" for number in range(writers))]
    assert sorted(seen) == [click(user, second=second) for user in users for second in range(6)]


def test_a_database_that_went_back_to_a_backup_numbers_on_from_its_readers(journal):
    with journal.writing(after=70) as writer:
        writer.add_events([click("ann")])
    assert everything(journal, after=70).events == [click("ann")]


def test_another_table_of_events_is_left_alone(url):
    execute(url, "CREATE TABLE events (name TEXT)")
    with pytest.raises(CDSRError, match="not a journal's"):
        Journal.open(url)
    execute(url, "DROP TABLE events")
    Journal.open(url).close()
    execute(url, "UPDATE recbole_cdsr_journal SET format_version = 2")
    with pytest.raises(CDSRError, match="format version 2"):
        Journal.open(url)


def test_the_stored_sample_opens_whole_and_knows_its_retries():
    shutil.copy(SAMPLE, "events.db")
    with closing(Journal.open("sqlite:///events.db")) as journal:
        events = [click("ann", event_id="first"), click("zoë", "b2", 1, event_type="buy")]
        items = [Item("a77", "a", FEBRUARY, None, {"title": "Grüner Tee"})]
        assert everything(journal) == Entries({"bob": FEBRUARY + 60 * SECOND}, items, events)
        assert journal.head()[1:] == (5, "tuesday", 1)
        retries = [click("ann", second=9, event_id="first"), events[1], click("bob")]
        assert add(journal, *retries) == {REPEATED: 2, BARRED: 1}


def test_any_table_gives_what_its_frame_gives(url, monkeypatch):
    monkeypatch.setattr("recbole_cdsr.ingest.databases._ROWS_PER_FETCH", 64)
    log = LOG.assign(user_id=LOG["user_id"].str[1:].astype(int) + 2**60)
    columns = '"Buyer %" BIGINT, sku TEXT, domain TEXT, created_at TIMESTAMP WITH TIME ZONE, note TEXT'
    execute(url, f'CREATE TABLE "order lines" ({columns})')
    rows = log.assign(timestamp=log["timestamp"].astype(str) + "+00:00").to_dict("records")
    execute(url, 'INSERT INTO "order lines" VALUES (:user_id, :item_id, :domain, :timestamp, NULL)', rows)
    execute(url, 'CREATE VIEW events AS SELECT "Buyer %" AS user_id, sku, domain, created_at FROM "order lines"')
    build("frame", log=log)
    assert cli("build", "table", "--log", url, "--table", "order lines", "--user_column", "Buyer %") == 0
    build("view", log=url, table="main.events" if url.startswith("sqlite") else "public.events")
    assert events_of(stored("table")) == events_of(stored("view")) == events_of(stored("frame"))

    train("Trending", "frame", run_dir="first", use_gpu=False)
    execute(url, """INSERT INTO "order lines" VALUES (7, 'a1', 'a', '2024-01-30 00:00:00+00:00', NULL)""")
    counts = update("first", url, run_dir="second")["update"]["counts"]
    assert (counts["new events"], counts["left out: already stored"]) == (1, len(log))
    assert not [path for path in Path().rglob("*") if path.is_file() and PASSWORD.encode() in path.read_bytes()]

    execute(url, """INSERT INTO "order lines" VALUES (7, NULL, 'a', '2024-01-30 00:00:00+00:00', NULL)""")
    with pytest.raises(CDSRError, match=r"the table events of \S+, row 202: the item is missing"):
        build("gap", log=url)
    with pytest.raises(CDSRError, match="Did you mean 'order lines'"):
        build("typo", log=url, table="order_line")


def test_no_message_shows_a_password(server, capsys):
    place = f"127.0.0.1:{server.port}"
    wrong = [
        f"postgresql://shop:x{PASSWORD}@{place}/postgres",
        f"postgres://shop@{place}/missing?password={PASSWORD}",
        f"postgresql://shop:x@{PASSWORD}@{place}/postgres",
        f"postgresql://{place}/postgres?password=x@{PASSWORD}",
        f"postgresql://shop:{PASSWORD}/postgres",
        f"jdbc:postgresql://{place}/postgres?password={PASSWORD}",
        f"unheard://shop:{PASSWORD}@{place}/postgres",
        server.url("postgres"),
    ]
    LOG.to_csv("log.csv")
    for url in wrong:
        assert cli("build", "shop", "--log", url) == 1
    url = server.url("postgres") + "?sslmode=disable"
    for words in (["--log", url], ["shop", url], ["shop", "--domain", url], ["shop", "--log=log.csv", "--items", url]):
        assert cli("build", *words) != 0
    messages = capsys.readouterr().err
    assert messages.count("error: ") == len(wrong) + 4 and PASSWORD not in messages
    assert f"Cannot use postgresql://{place}/postgres: " in messages


def test_mistakes_with_a_url_are_named(monkeypatch):
    for given, message in [
        ({"log": "sqlite:///missing.db"}, "There is no file missing.db"),
        ({"log": "sqlite://"}, "names no file"),
        ({"log": LOG, "table": "events"}, "names a table of a database"),
    ]:
        with pytest.raises(CDSRError, match=message):
            build("shop", **given)
    assert not Path("missing.db").exists()
    monkeypatch.delitem(sys.modules, "recbole_cdsr.ingest.databases")
    monkeypatch.setitem(sys.modules, "sqlalchemy", None)
    with pytest.raises(CDSRError, match=r'needs sqlalchemy.*pip install ".\[serve\]"'):
        build("shop", log="sqlite:///shop.db")


def test_an_update_takes_events_items_and_forgetting_and_then_only_what_is_new(journal):
    # None of these reading options fits the journal's own columns.
    times = LOG["timestamp"].astype("datetime64[ms]").astype(int)
    log = LOG.assign(timestamp=times, stars=5).rename(columns={"user_id": "who"})
    items = pd.DataFrame({"item_id": ["a1", "a2"], "domain": "a", "Title": ["One", "Two"], "brand": "Old"})
    first = trained(log, user_column="who", time_unit="ms", min_rating=4, items=items)
    add(journal, click("u0001"), click("visitor", "a99"), click("u0002"), click("visitor", "c1"))
    with journal.writing() as writer:
        writer.add_items([Item("a99", "a", None, None, {"title": "Draft", "brand": "New"})])
        writer.add_items([Item("a99", "a", None, None, {"TITLE": "Final"}), Item("a1", "a", None, FEBRUARY + 1, {})])
        writer.add_items([Item("a2", "a", None, None, {"brand": "Posted"})])
        writer.forget("u0002", FEBRUARY + SECOND)
    add(journal, click("u0002", "b1", second=2))

    counts = update(first, ["sqlite:///events.db", log], items=items, run_dir="second")["update"]["counts"]
    tables = RunFolder("second").tables()
    expected = {event for event in events_of(stored("shop")) if event[0] != "u0002"}
    for event in (click("u0001"), click("visitor", "a99"), click("u0002", "b1", second=2)):
        expected.add((event.user_id, event.domain, event.item_id, event.timestamp))
    assert sorted(events_of(tables)) == sorted(expected)
    assert (counts["users forgotten"], counts["left out: events of other domains"]) == (1, 1)
    listed = tables.items.set_index("item_id")
    assert listed.loc["a99", ["text", "column:brand"]].tolist() == ["Final", "New"]
    assert listed.loc["a1", ["text", "available_until"]].tolist() == ["One", FEBRUARY + 1]
    assert listed.loc["a2", "column:brand"] == "Posted"

    add(journal, click("u0003", second=3))
    counts = update("second", "sqlite:///events.db", table="events", run_dir="third")["update"]["counts"]
    assert (counts["rows read"], counts["new events"]) == (1, 1) and "users forgotten" not in counts
    assert RunFolder("third").tables().manifest["journal"] == {
        "id": journal.id,
        "position": journal.head().position,
        "latest": FEBRUARY + 3 * SECOND,
    }
    assert update("third", "sqlite:///events.db", run_dir="fourth")["update"]["counts"]["rows read"] == 0
    with closing(Journal.open("sqlite:///other.db")) as other:
        add(other, click("u0004"))
    assert update("third", "sqlite:///other.db", run_dir="fifth")["update"]["counts"]["new events"] == 1


def test_a_lone_live_event_after_a_long_silence_ends_the_log_for_items_and_for_forgetting(journal, caplog):
    first, a_year = trained(), 365 * 86_400
    caplog.set_level("INFO")
    add(journal, click("u0001", second=a_year))
    with journal.writing() as writer:
        writer.add_items([Item("a2", "a", None, FEBRUARY + a_year * SECOND // 2, {})])
    update(first, "sqlite:///events.db", forget_users=["u0002"], run_dir="second")
    assert "1 item has ended" in caplog.text and "still listed" not in caplog.text
    earlier = LOG.query("user_id == 'u0002'")[:1].assign(timestamp=pd.Timestamp(FEBRUARY + a_year * SECOND // 2))
    assert update("second", earlier, run_dir="third")["update"]["counts"]["new events"] == 0


def test_a_model_that_has_learned_such_an_event_is_dated_by_it(journal):
    build("shop", log=LOG)
    train("SASRec", "shop", run_dir="first", embedding_size=8, epochs=1, use_gpu=False)
    a_year = 365 * 86_400
    add(journal, click("u0001", second=a_year))
    update("first", "sqlite:///events.db", run_dir="second", epochs=1)
    add(journal, click("u0002", second=a_year + 60))
    update("second", "sqlite:///events.db", run_dir="third", epochs=0)
    assert RunFolder("third").trained_on.until == FEBRUARY + a_year * SECOND


def test_a_build_from_a_journal_and_older_logs_leaves_forgotten_users_out(journal):
    add(journal, click("ann", event_type="view"), click("ann", "a2", 1, event_type="buy"))
    with journal.writing() as writer:
        writer.add_items([Item("b77", "b", None, None, {"title": "New"})])
        writer.forget("u0002", FEBRUARY)
    counts = build("shop", log=[LOG.assign(event="buy"), "sqlite:///events.db"], target_events="buy")
    tables, gone = stored("shop"), (LOG["user_id"] == "u0002").sum()
    assert counts == {"rows read": len(LOG) + 2, "events of forgotten users": gone, "events kept": len(LOG) + 2 - gone}
    assert "u0002" not in tables.users and tables.manifest["event_types"] == ["buy", "view"]
    assert tables.items.set_index("item_id").loc["b77", "text"] == "New"
    assert tables.manifest["journal"]["position"] == 4
    with pytest.raises(CDSRError, match="domains of its own"):
        build("other", {"a": "sqlite:///events.db"})
