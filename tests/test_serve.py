"""examples/serve.py, on a real loopback server."""

import runpy
import shutil
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
import uvicorn
from helpers import random_log

from recbole_cdsr import Recommender, build, train, update

create_app = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "serve.py"))["create_app"]
USERS, PATIENCE = [f"u{user:04}" for user in range(4)], 60


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """`old` and its update `new`, and a folder beside theirs with a run that is not to be served."""
    folder, log = tmp_path_factory.mktemp("serve"), random_log(0, growing=True)
    build("shop", log=log[log["timestamp"] < "2024-01-22"], data_path=folder)
    settings = {"embedding_size": 8, "epochs": 1, "blend": True, "use_gpu": False}
    train("SASRec", "shop", data_path=folder, run_dir=folder / "runs/old", **settings)
    update(folder / "runs/old", log, run_dir=folder / "runs/new", epochs=0, use_gpu=False)
    shutil.copytree(folder / "runs/new", folder / "private")
    shutil.copytree(folder / "runs/new", folder / "runs/damaged")
    (folder / "runs/damaged/weights.safetensors").write_bytes(b"")
    return folder / "runs"


@pytest.fixture
def client(runs):
    server = uvicorn.Server(uvicorn.Config(create_app(runs, "old"), log_level="error"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        with httpx.Client(base_url=address, trust_env=False, timeout=PATIENCE) as client:
            yield client
        server.should_exit = True
        thread.join()


def test_no_request_is_dropped_or_mixed_during_a_move(runs, client, monkeypatch):
    def alone(name):
        recommender = Recommender.load(runs / name)
        return [{"run": name, "items": recommender.recommend(users=[user]).to_dict("records")} for user in USERS]

    def ask(user):
        return client.get("/recommend", params={"user": user}).raise_for_status().json()

    def held(function, arrived, go_on, when=lambda **_: True):
        def waiting(*arguments, **keywords):
            if when(**keywords):
                arrived.wait(PATIENCE)
                assert go_on.wait(PATIENCE)
            return function(*arguments, **keywords)

        return waiting

    old, new = alone("old"), alone("new")
    assert [answer["items"] for answer in old] != [answer["items"] for answer in new]
    loading, loaded = threading.Barrier(2), threading.Event()
    in_flight, moved = threading.Barrier(len(USERS) + 1), threading.Event()
    monkeypatch.setattr(Recommender, "load", held(Recommender.load, loading, loaded))
    with ThreadPoolExecutor(len(USERS) + 1) as pool:
        move = pool.submit(client.put, "/run/new")
        loading.wait(PATIENCE)
        assert list(pool.map(ask, USERS)) == old
        with monkeypatch.context() as patch:
            slow = held(Recommender.recommend, in_flight, moved, lambda users: users[0] in USERS)
            patch.setattr(Recommender, "recommend", slow)
            begun = pool.map(ask, USERS)
            in_flight.wait(PATIENCE)
            loaded.set()
            assert move.result().json() == {"run": "new"}
        assert list(pool.map(ask, USERS[:1])) == new[:1]
        moved.set()
        assert list(begun) == old and list(pool.map(ask, USERS)) == new


def test_a_bad_request_is_refused_and_the_old_run_goes_on(runs, client):
    answer = client.put("/run/damaged")
    assert answer.status_code == 400 and "damaged" in answer.json()["detail"]
    for name in ("missing", "%2E%2E", "..%2Fprivate", str(runs.parent / "private").replace("/", "%2F"), "%00"):
        assert client.put(f"/run/{name}").status_code in (400, 404)
    assert client.put("/run/new", headers={"Host": "elsewhere.test"}).status_code == 400
    for bad in ({"domain": "c"}, {"top_k": 0}):
        assert client.get("/recommend", params={"user": USERS[0], **bad}).status_code == 400
    answer = client.get("/recommend", params={"user": "stranger", "domain": "a", "top_k": 3}).json()
    assert answer["run"] == "old" and [item["source"] for item in answer["items"]] == ["trending"] * 3
