"""`recbole-cdsr serve`, as real servers on loopback."""

import inspect
import logging
import os
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import httpx
import pandas as pd
import postgres
import pytest
import sqlalchemy as sql
from helpers import cli, events_of, random_log
from postgres import PASSWORD, execute
from prometheus_client.parser import text_string_to_metric_families

from recbole_cdsr import CDSRError, Recommender, build, serve, train, update
from recbole_cdsr.journal.store import Journal
from recbole_cdsr.runs.folder import RunFolder
from recbole_cdsr.serving.http import limits
from recbole_cdsr.serving.http.bodies import RecommendBody
from recbole_cdsr.serving.http.server import Server
from recbole_cdsr.serving.service.service import PlainRequest, Service

LOG = random_log(0, growing=True)
USERS, PATIENCE = [f"u{user:04}" for user in range(4)], 60
KEY_VARIABLE, JOURNAL = "RECBOLE_CDSR_API_KEY", "sqlite:///runs/events.db"
LATER = "2024-01-23"
RULES = {"where": {"brand": {"not": "acme"}}, "max_per": {"domain": 1}}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """`old` and its update `new`. Both leave out what a user has seen, which shows whether an event counts."""
    folder = tmp_path_factory.mktemp("serve")
    items = pd.DataFrame({"item_id": ["a1", "a2"], "domain": "a", "brand": ["Acme", None]})
    build("shop", log=LOG[LOG["timestamp"] < "2024-01-22"], items=items, data_path=folder)
    settings = {"embedding_size": 8, "epochs": 1, "blend": True, "exclude_seen": True, "use_gpu": False}
    train("SASRec", "shop", data_path=folder, run_dir=folder / "runs/old", **settings)
    update(folder / "runs/old", LOG, run_dir=folder / "runs/new", epochs=0, use_gpu=False)
    return folder / "runs"


@pytest.fixture(scope="module")
def database():
    with postgres.started() as database:
        yield database


class Shop(httpx.Client):
    def items(self, user, **parameters):
        parameters = {"user": user, "domain": "a", "top_k": 100} | parameters
        return self.get("/recommend", params=parameters).raise_for_status().json()["items"]

    def ids(self, user):
        return [item["item_id"] for item in self.items(user)]

    def tell(self, *rows, route="/events"):
        return self.post(route, json=rows).raise_for_status().json()

    def health(self):
        return self.get("/health").raise_for_status().json()

    def metric(self, name, **labels):
        samples = (
            sample for each in text_string_to_metric_families(self.get("/metrics").text) for sample in each.samples
        )
        return sum(each.value for each in samples if each.name == name and labels.items() <= each.labels.items())


@pytest.fixture
def start(trained, monkeypatch):
    """It starts a server in a thread, on this test's own copy of the runs, and gives a client of it."""
    shutil.copytree(trained, "runs")
    monkeypatch.delenv(KEY_VARIABLE, raising=False)
    with ExitStack() as running:

        def start(name="old", events=None):
            server = running.enter_context(Server(f"runs/{name}", "127.0.0.1", 0, events, None, False))
            thread = threading.Thread(target=server.run)
            thread.start()
            running.callback(thread.join)
            running.callback(server.stop)
            until(lambda: server.is_listening)
            return running.enter_context(Shop(base_url=server.url, trust_env=False, verify=False, timeout=PATIENCE))

        yield start


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def click(user, item, **more):
    return {"user_id": user, "item_id": item, "domain": item[0], **more}


def assert_same_rows(rows, frame):
    found = pd.DataFrame(rows)
    pd.testing.assert_frame_equal(found.astype(frame.dtypes), frame, atol=1e-4)


class Gate:
    """It holds up the calls of a method until it is opened."""

    def __init__(self, monkeypatch, owner, name):
        self.calls, self._is_open, method = [], threading.Event(), getattr(owner, name)

        def held(*arguments, **keywords):
            self.calls.append(arguments)
            assert self._is_open.wait(PATIENCE)
            return method(*arguments, **keywords)

        monkeypatch.setattr(owner, name, held)

    def open(self):
        self._is_open.set()


def test_lists_are_those_of_python_after_the_same_events(start):
    shop, recommender = start(), Recommender.load("runs/old")
    events = [
        click("visitor", "a1", timestamp="2024-01-22 10:00"),
        click(USERS[0], "a77", timestamp="2024-01-22 11:00"),
    ]
    assert shop.tell(*events) == {"received": 2, "stored": 2, "repeated": 0, "left_out": {}}
    assert shop.tell(*events)["repeated"] == 2
    recommender.observe(pd.DataFrame(events))
    for user in (USERS[0], "visitor", "stranger"):
        answer = shop.get("/recommend", params={"user": user, "top_k": 3, "at": LATER}).json()
        assert answer["run"] == "old"
        assert_same_rows(answer["items"], recommender.recommend(top_k=3, users=[user], at=LATER))

    history = [click("guest", "b1", timestamp="2024-01-22")]
    for body, in_python in [
        ({"users": USERS[:1]}, {}),
        ({"users": USERS, "allow": ["a1", ["a", "a2"]], "exclude_seen": False, "item_columns": ["brand"]}, {}),
        ({"users": USERS[:2], "block": {"a": ["a1"]}, "domain": "a"}, {}),
        ({"users": USERS[:2], "block": [{"item_id": "a3"}]}, {"block": ["a3"]}),
        ({"history": history}, {"history": pd.DataFrame(history)}),
        ({"users": USERS[:1], "merge_domains": True, "reasons": True, "seen": "never", **RULES}, {}),
    ]:
        answer = shop.post("/recommend", json=body | {"at": LATER}).raise_for_status().json()
        assert_same_rows(answer["items"], recommender.recommend(**body | in_python, at=LATER))

    assert shop.metric("recbole_cdsr_lists_total") == 3 * 2 + 2 + 4 + 2 + 4 + 2 + 1
    assert shop.metric("recbole_cdsr_fallback_lists_total") == 2
    assert shop.metric("recbole_cdsr_request_seconds_count", route="/recommend") == 9
    assert shop.metric("recbole_cdsr_events_total") == 2
    assert shop.health()["latest_event"] == "2024-01-22T11:00:00+00:00"

    pairs = [click(f"fan{n}", item, timestamp="2024-01-22") for n in range(3) for item in ("a88", "b88", "b89")]
    shop.tell(*pairs)
    recommender.observe(pd.DataFrame(pairs))
    similar = shop.get("/similar", params={"item": "a88", "domain": "b", "top_k": 3}).json()
    assert_same_rows(similar["items"], recommender.similar("a88", domain="b", top_k=3))
    body = {"item": "b88", "block": ["a88"], **RULES}
    assert_same_rows(shop.post("/similar", json=body).json()["items"], recommender.similar(**body))
    assert shop.post("/similar", json=body | {"where": {"brand": {"max": 1}}}).status_code == 400


def test_the_body_has_every_argument_of_the_method_and_no_file():
    assert set(inspect.signature(Recommender.recommend).parameters) - {"self", "options"} <= set(
        RecommendBody.model_fields
    )
    assert not [name for name, field in RecommendBody.model_fields.items() if "Path" in str(field.annotation)]


def test_a_day_in_the_shop_reaches_the_update_and_outlasts_a_rollback(start):
    shop, began = start(), time.time_ns()
    assert {item["source"] for item in shop.items("visitor")} == {"trending"}
    ahead = pd.Timestamp.now("UTC") + pd.Timedelta(minutes=2)
    shop.tell(click("visitor", "a1", event_id="first"), click("visitor", "a2"), click("leaver", "a1"))
    shop.tell(click("hasty", "a3", timestamp=ahead.isoformat()))
    assert shop.tell(click("visitor", "a1", event_id="first"))["repeated"] == 1
    items = [
        {"item_id": "a99", "domain": "a", "brand": "New"},
        {"item_id": "a4", "domain": "a", "available_until": "2024-06-01"},
    ]
    assert shop.tell(*items, route="/items") == {"received": 2, "stored": 2}
    assert [shop.delete(f"/users/{user}").json() for user in ("leaver", USERS[1])] == [{"deleted": 1}, {"deleted": 0}]
    shop.tell(click("leaver", "a5"))

    def assert_that_it_all_counts():
        everything = set(shop.ids("stranger"))
        assert "a99" in everything and "a4" not in everything
        for user, seen in {"visitor": {"a1", "a2"}, "hasty": {"a3"}, "leaver": {"a5"}, USERS[1]: set()}.items():
            assert everything - set(shop.ids(user)) == seen
        assert shop.items(USERS[1])[0]["source"] == "trending"

    assert_that_it_all_counts()
    result = update("runs/old", JOURNAL, run_dir="runs/night", epochs=0, use_gpu=False)
    events = events_of(RunFolder("runs/night").tables())
    live = [(user, item) for user, _, item, moment in events if moment >= began - 1000]
    assert sorted(live) == [("hasty", "a3"), ("leaver", "a5"), ("visitor", "a1"), ("visitor", "a2")]
    assert result["update"]["counts"]["users forgotten"] == 1 and USERS[1] not in {user for user, *_ in events}
    assert Recommender.load("runs/night").last_time == ahead.value
    for name in ("night", "old"):
        assert shop.put(f"/run/{name}").json() == {"run": name} and shop.health()["run"] == name
        assert_that_it_all_counts()

    # The rows that the run has are no longer read, so a restart does not notice this.
    shop.put("/run/night")
    execute(JOURNAL, "UPDATE events SET item_id = 'a6'")
    shutil.rmtree("runs/old")
    shop = start("old")
    assert shop.health()["run"] == "night"
    assert_that_it_all_counts()


def test_a_swap_drops_no_request_and_neither_loses_nor_doubles_an_event(start, monkeypatch):
    shop, other = start(), start()
    known = LOG.iloc[LOG["timestamp"].argmax()].astype(str).to_dict()  # only the new run has it
    events = [known, *(click("visitor", f"a{number}", timestamp=f"2024-01-29 1{number}:00") for number in range(4))]
    shop.tell(*events[:2])
    loading = Gate(monkeypatch, Recommender, "prepare")
    with ThreadPoolExecutor(3) as pool:
        swap = pool.submit(shop.put, "/run/new")
        until(lambda: loading.calls)
        other.tell(*events[2:4])

        def ask_until_it_has_moved(client):
            name = "old"
            while name == "old":
                answer = client.get("/recommend", params={"user": "visitor", "top_k": 100}).raise_for_status().json()
                assert not {"a0", "a1", "a2"} & {item["item_id"] for item in answer["items"]}
                name = answer["run"]
                loading.open()
                time.sleep(0.005)

        list(pool.map(ask_until_it_has_moved, [shop, other]))
        assert swap.result().json() == {"run": "new"}
    shop.tell(events[4])
    recommender = Recommender.load("runs/new")
    recommender.observe(pd.DataFrame(events[1:]))
    for client, user in [(shop, "visitor"), (other, known["user_id"]), (other, "stranger")]:
        expected = recommender.recommend("a", 100, users=[user], at="2024-01-30")
        assert_same_rows(client.items(user, at="2024-01-30"), expected)


def test_a_run_that_cannot_be_loaded_leaves_the_old_one(start):
    shop = start()
    shutil.copytree("runs/new", "private")
    shutil.copytree("runs/new", "runs/damaged")
    Path("runs/damaged/weights.safetensors").write_bytes(b"")
    answer = shop.put("/run/damaged")
    assert answer.status_code == 400 and "damaged" in answer.json()["detail"]
    for name in (
        "missing",
        "events.db",
        "%2E%2E",
        "..%2Fprivate",
        os.path.abspath("private").replace("/", "%2F"),
        "%00",
    ):
        assert shop.put(f"/run/{name}").status_code == 404
    assert execute(JOURNAL, "SELECT run FROM recbole_cdsr_journal") == [(None,)]

    # Another machine has swapped to a folder that has not reached this one yet.
    with closing(Journal.open(JOURNAL)) as journal, journal.writing() as writer:
        writer.swap_to("late")
    restarted = start()
    assert restarted.health().items() >= {"run": "old", "status": "degraded"}.items()
    os.rename("private", "runs/late")
    until(lambda: shop.health()["run"] == restarted.health()["run"] == "late")


def test_bad_input_is_refused_whole(start):
    shop, good = start(), click("ann", "a1", event_id="taken")
    shop.tell(good)
    Path("secret.csv").write_text("user_id,item_id,domain,timestamp\nann,a1,a,2024-01-01\n")
    tomorrow = time.time() + 86_400
    crowd = [click(f"u{number}", "a1", timestamp="2024-01-01") for number in range(limits.MAX_USERS + 1)]
    refusals = [
        ("GET /recommend?user=ann&topk=3", None, 400, "Did you mean 'top_k'"),
        ("GET /recommend?user=ann&user=bob", None, 400, "once"),
        ("GET /recommend?user=ann&top_k=1001", None, 400, "top_k"),
        ("GET /recommend?user=ann&domain=c", None, 400, "Unknown domain"),
        ("GET /recommend?user=ann&at=soon", None, 400, "soon"),
        ("GET /recommend?user=", None, 400, "user"),
        ("GET /recommend", None, 400, "user"),
        ("GET /similar?item=secret.csv", None, 400, "secret.csv"),
        ("GET /health?full=1", None, 400, "Unknown parameter"),
        ("POST /recommend", {}, 400, "users or a history"),
        ("POST /recommend", {"users": ["ann"], "output": "out.csv"}, 400, "Unknown argument 'output'"),
        *(("POST /recommend", {"users": [1], name: "secret.csv"}, 400, f"Bad {name}") for name in ("users", "allow")),
        ("POST /recommend", {"history": "secret.csv"}, 400, "Bad history"),
        ("POST /recommend", {"history": ["secret.csv"]}, 400, "Bad history"),
        ("POST /recommend", {"history": crowd}, 400, "100 users"),
        ("POST /recommend", {"users": list(range(101))}, 400, "100 items"),
        ("POST /events?insist=true", [good], 400, "Unknown parameter"),
        ("POST /events", good, 400, "list"),
        ("POST /events", [{"user_id": "bob", "domain": "a", "items": [{"item_id": 1}] * 10_001}], 400, "10,000 events"),
        ("POST /events", [good] * 1001, 400, "1000 items"),
        ("POST /events", [click("bob", "a1"), click("bob", "a2", timestamp=tomorrow)], 400, "Position 1: the time"),
        ("POST /events", [click("bob", "a1"), click("bob", "c1")], 400, "Unknown domain"),
        ("POST /events", [click("bob", "a1"), click(None, "a1")], 400, "the user is missing"),
        ("POST /events", [{"user_id": "bob", "item_id": "a1"}], 400, "The post has no domain column"),
        ("POST /events", [click("bob", "a1", timestamp=5)], 400, "small numbers"),
        ("POST /events", [click("bob", "a1", event_id="x" * 201)], 400, "event_id"),
        ("POST /events", [click("bob", "a1"), click("ann", "a2", event_id="taken")], 409, "an id of its own"),
        ("POST /events", [click("bob", "a1", note="x" * limits.MAX_BODY_BYTES)], 413, "bytes"),
        ("POST /items", [{"item_id": "a1", "domain": "c"}], 400, "Unknown domain"),
        ("POST /items", [{"item_id": "a1", "\0": "x"}], 400, "printable"),
        ("POST /items", [{"item_id": "a1", **{f"c{number}": 1 for number in range(100)}}], 400, "columns"),
        ("DELETE /users/", None, 400, "Name the user"),
    ]
    for request, body, status, words in refusals:
        answer = shop.request(*request.split(), json=body)
        assert (request, answer.status_code, words in answer.json()["detail"]) == (request, status, True), answer.text
        if request in ("POST /events", "POST /items"):
            assert not any(python in answer.text for python in ("DataFrame", "=", "posted rows"))
    as_json = {"Content-Type": "application/json"}
    for content in (b"[{", b"\xff", b"[" * 100_000, b'[{"user_id": "\\ud800", "item_id": NaN, "domain": "a"}]'):
        assert shop.post("/events", content=content, headers=as_json).status_code == 400
    assert shop.post("/events", content=iter([b" " * 2**20] * 5), headers=as_json).status_code == 413
    assert shop.tell() == {"received": 0, "stored": 0, "repeated": 0, "left_out": {}}
    assert shop.health()["position"] == 1 and shop.metric("recbole_cdsr_responses_total", status="413") == 2


def test_a_web_page_can_neither_post_nor_swap(start):
    shop = start()
    for headers in ({"Origin": "http://page.test"}, {"Origin": "null"}, {"Origin": "http://127.0.0.1:1"}):
        for method, route in [
            ("POST", "/events"),
            ("PUT", "/run/new"),
            ("DELETE", "/users/ann"),
            ("OPTIONS", "/events"),
        ]:
            assert shop.request(method, route, json=[click("ann", "a1")], headers=headers).status_code == 403
    for headers in ({"Content-Type": "text/plain"}, {}):
        assert shop.post("/events", content='[{"user_id": "ann"}]', headers=headers).status_code == 415
    assert shop.put("/run/new", headers={"Host": "page.test", "Origin": "http://page.test"}).status_code == 400
    assert shop.health().items() >= {"run": "old", "position": 0, "status": "ok"}.items()
    paths = shop.get("/openapi.json").json()["paths"]
    assert shop.get("/docs").status_code == 200 and "/users/{user}" in paths
    assert [each["name"] for each in paths["/recommend"]["get"]["parameters"]] == ["user", "domain", "top_k", "at"]


def test_a_key_guards_all_but_health(start, monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, "sesame")
    shop = start()
    routes = ["/recommend?user=ann", "/similar?item=a1", "/metrics", "/docs", "/openapi.json"]
    requests = [*(("GET", route) for route in routes), ("POST", "/events"), ("DELETE", "/users/ann")]
    for method, route in requests:
        for given in ("", "Bearer", "Bearer sesam", "Basic sesame", "Bearer é".encode()):
            assert shop.request(method, route, json=[], headers={"Authorization": given}).status_code == 401
        headers = {"Authorization": "Bearer sesame", "Host": "lists.test"}
        assert shop.request(method, route, json=[], headers=headers).status_code == 200
    assert shop.put("/run/new").status_code == 401 and shop.health()["run"] == "old"


def test_a_server_that_cannot_start_says_why(start, monkeypatch, capsys):
    monkeypatch.setenv(KEY_VARIABLE, " ")
    with monkeypatch.context() as patch:
        patch.delattr(Server, "run")  # a guard that fails must not leave one listening
        with socket.create_server(("127.0.0.1", 0)) as taken:
            for words, message in [
                (["runs/old", "--host=0.0.0.0"], KEY_VARIABLE),
                (["runs/old", f"--port={taken.getsockname()[1]}"], "Cannot listen"),
                (["runs/old", "--port=0", "--events=events.db"], "named by its URL"),
                (["runs/typo", "--port=0"], "not a run folder"),
            ]:
                assert cli("serve", *words) == 1 and message in capsys.readouterr().err
    assert not list(Path().rglob("*.db"))
    monkeypatch.delitem(sys.modules, "recbole_cdsr.serving.http.server")
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    with pytest.raises(CDSRError, match=r'needs uvicorn.*pip install ".\[serve\]"'):
        serve("runs/old")


def test_waiting_requests_share_a_pass_and_too_many_get_a_503(start, monkeypatch):
    shop = start()
    alone = [shop.items(user, at=LATER) for user in USERS]
    answering = Gate(monkeypatch, Recommender, "answer")
    with ThreadPoolExecutor(8) as pool:
        first = pool.submit(shop.items, "first")
        until(lambda: answering.calls)
        together = [pool.submit(shop.items, user, at=LATER) for user in USERS]
        bad = pool.submit(shop.get, "/recommend?user=ann&domain=c")
        until(lambda: shop.metric("recbole_cdsr_open_requests") == len(USERS) + 3)
        for limit in ("SECONDS_IN_A_QUEUE", "MAX_OPEN_REQUESTS"):
            with monkeypatch.context() as patch:
                patch.setattr(limits, limit, 0)
                refused = shop.get("/recommend?user=ann")
                assert (refused.status_code, refused.headers["Retry-After"], shop.health()["status"]) == (
                    503,
                    "1",
                    "ok",
                )
        answering.open()
        assert first.result() and bad.result().status_code == 400
        for found, expected in zip(together, alone, strict=True):
            assert_same_rows(found.result(), pd.DataFrame(expected))
    assert [len(questions) for _, questions in answering.calls] == [1, len(USERS)]


@pytest.mark.parametrize("domains", [["a"], ["a", "b", None]])
def test_a_batch_that_threads_share_gives_each_request_its_own_answer(start, domains):
    requests = [PlainRequest(f"u{number:04}", domains[number % len(domains)], 3, LATER) for number in range(20)]
    with closing(Service("runs/old", None, None, False)) as service:
        bad, *answers = service.answer([PlainRequest("ann", "c", 3, None), *requests])
        assert isinstance(bad, CDSRError)
        for request, answer in zip(requests, answers, strict=True):
            assert_same_rows(answer.items, pd.DataFrame(service.answer([request])[0].items))


@pytest.mark.parametrize("last_id", ["free", "taken"])
def test_waiting_posts_share_a_commit_and_each_gets_its_own_answer(start, monkeypatch, last_id):
    shop, taken = start(), click("ann", "a1", event_id="taken")
    writing = Gate(monkeypatch, Journal, "writing")
    posts = [[taken, click("bob", "a1")], [click("cy", "a1"), click("cy", "a2")], [click("di", "a1", event_id=last_id)]]
    with ThreadPoolExecutor(4) as pool:
        pool.submit(shop.tell, taken)
        until(lambda: writing.calls)
        waiting = [pool.submit(shop.post, "/events", json=rows) for rows in posts]
        until(lambda: shop.metric("recbole_cdsr_open_requests") == len(posts) + 2)
        writing.open()
        first, second, last = (answer.result() for answer in waiting)
    assert [(each.json()["stored"], each.json()["repeated"]) for each in (first, second)] == [(1, 1), (2, 0)]
    assert last.status_code == {"free": 200, "taken": 409}[last_id] and len(writing.calls) == 2
    assert execute(JOURNAL, "SELECT count(*) FROM events") == [(4 + last.is_success,)]


def test_events_do_not_wait_for_the_check_of_items(start, monkeypatch):
    shop, checking = start(), Gate(monkeypatch, Recommender, "check_items")
    with ThreadPoolExecutor(1) as pool:
        items = pool.submit(shop.tell, {"item_id": "a99", "domain": "a"}, route="/items")
        until(lambda: checking.calls)
        assert shop.tell(click("ann", "a1"))["stored"] == 1
        checking.open()
        assert items.result()["stored"] == 1


def test_with_the_disk_full_or_the_database_hanging_lists_go_on(start, monkeypatch):
    shop = start()
    many = [click("ann", "a1", event_id=f"{number:0200}") for number in range(500)]

    def leave_no_room(connection, *_):
        if isinstance(connection, sqlite3.Connection):
            connection.execute(f"PRAGMA max_page_count = {pages}")

    pages = 1
    sql.event.listen(sql.Pool, "checkout", leave_no_room)
    try:
        answer = shop.post("/events", json=many)
        assert answer.status_code == 503 and "disk is full" in answer.json()["detail"]
        assert "a1" in shop.ids("ann") and shop.health()["status"] == "degraded"
        pages = 10**6
        assert shop.tell(*many)["stored"] == len(many) and shop.health()["status"] == "ok"
    finally:
        sql.event.remove(sql.Pool, "checkout", leave_no_room)

    monkeypatch.setattr("recbole_cdsr.serving.service.follower._PATIENCE", 0.05)
    assert "a1" not in shop.ids("ann")
    hanging = Gate(monkeypatch, Journal, "head")
    assert "a1" not in shop.ids("ann") and shop.health()["status"] == "degraded"
    hanging.open()


def test_two_servers_of_one_postgresql(start, database, caplog):
    caplog.set_level(logging.INFO)
    url = database.new_database()
    shops = [start(events=url), start(events=url)]

    def browse(visitor):
        for step in range(6):
            here, there = shops[(visitor + step) % 2], shops[(visitor + step + 1) % 2]
            event = click(f"visitor{visitor}", f"a{step}", event_id=f"{visitor}-{step}")
            assert here.tell(event)["stored"] == 1
            assert not {f"a{seen}" for seen in range(step + 1)} & set(there.ids(event["user_id"]))
            assert there.tell(event)["repeated"] == 1

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(browse, range(4)))
    assert execute(url, "SELECT count(*) FROM events") == [(24,)]
    shops[0].tell(click("quiet", "a1"))
    until(lambda: shops[1].health()["position"] == 25)  # though it gets no request

    database.stop()
    refusal = shops[0].post("/events", json=[click("ann", "a1")])
    assert refusal.status_code == 503 and shops[1].put("/run/new").status_code == 503
    assert (
        "a1" not in shops[1].ids("quiet") and shops[1].health().items() >= {"status": "degraded", "run": "old"}.items()
    )
    database.start()
    until(lambda: shops[0].post("/events", json=[click("ann", "a1")]).is_success)
    until(lambda: shops[1].health()["status"] == "ok")
    assert "a1" not in shops[1].ids("ann")

    update("runs/old", url, run_dir="runs/night", epochs=0, use_gpu=False)
    shops[0].put("/run/night").raise_for_status()
    until(lambda: shops[1].health()["run"] == "night")
    assert "Cannot use postgresql://127.0.0.1" in caplog.text and PASSWORD not in caplog.text + refusal.text
    assert not [path for path in Path().rglob("*") if path.is_file() and PASSWORD.encode() in path.read_bytes()]


def test_a_run_whose_times_are_counts_goes_on_counting(start):
    build("counts", log=LOG.assign(timestamp=LOG.groupby("user_id").cumcount()))
    train("Pop", "counts", run_dir="runs/counts", exclude_seen=True, use_gpu=False)
    shop = start("counts")
    shop.tell(click("ann", "a1"), click("ann", "a2"))
    assert set(shop.ids("stranger")) - set(shop.ids("ann")) == {"a1", "a2"}
    update("runs/counts", JOURNAL, run_dir="runs/night")
    last = LOG["user_id"].value_counts().max() - 1
    own = [
        (item, moment / 10**9) for user, _, item, moment in events_of(RunFolder("runs/night").tables()) if user == "ann"
    ]
    assert own == [("a1", last + 1), ("a2", last + 2)]


def test_sigterm_answers_the_open_requests_and_closes_the_journal(start, monkeypatch, caplog):
    caplog.set_level(logging.INFO)
    storing = Gate(monkeypatch, Journal, "writing")

    def post():
        until(lambda: "Serving" in caplog.text)
        url = next(word for word in caplog.text.split() if word.startswith("http://")).rstrip(",")
        with Shop(base_url=url, trust_env=False, verify=False, timeout=PATIENCE) as shop:
            return shop.tell(click("ann", "a1"))

    def terminate():
        until(lambda: storing.calls)
        signal.raise_signal(signal.SIGTERM)
        time.sleep(0.2)
        storing.open()

    handler = signal.getsignal(signal.SIGTERM)
    with ThreadPoolExecutor(2) as pool:
        counts, _ = pool.submit(post), pool.submit(terminate)
        serve("runs/old", port=0)
    assert counts.result()["stored"] == 1 and signal.getsignal(signal.SIGTERM) == handler
    assert [path.name for path in Path("runs").glob("events.db*")] == ["events.db"]


def test_an_acknowledged_event_survives_a_kill(start):
    program = "import sys; from recbole_cdsr.cli import main; sys.exit(main())"
    command = [sys.executable, "-c", program, "serve", "runs/old", "--port=0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = next(word for line in process.stderr for word in line.split() if word.startswith("http://"))
            with Shop(base_url=url.rstrip(","), trust_env=False, verify=False, timeout=PATIENCE) as shop:
                shop.put("/run/new").raise_for_status()
                for number in range(5):
                    shop.tell(click("ann", f"a{number}", event_id=number))
        finally:
            process.kill()
    assert process.returncode == -signal.SIGKILL
    shop = start("old")
    assert shop.health()["run"] == "new"
    assert set(shop.ids("stranger")) - set(shop.ids("ann")) == {f"a{number}" for number in range(5)}
    assert shop.tell(click("ann", "a4", event_id=4))["repeated"] == 1
