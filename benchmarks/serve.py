"""The server's speed and memory, as its own process on loopback, with a copy of the run. It needs wrk."""

import argparse
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from http.client import HTTPConnection
from itertools import count
from pathlib import Path
from urllib.parse import urlencode
from uuid import uuid4

import httpx
import psutil

from recbole_cdsr.runs.folder import RunFolder
from recbole_cdsr.testing import log_of

HERE = Path(__file__).parents[1]
CLIENTS, EVENTS_A_SECOND, EVENTS_A_POST = 32, 100, 1000
STAGES = 10
WRK_SCRIPT = """
local paths, turn = {}, 0
function init(arguments)
  for path in io.lines(arguments[1]) do table.insert(paths, wrk.format("GET", path)) end
end
function request()
  turn = turn % #paths + 1
  return paths[turn]
end
function done(summary, latency)
  local errors = summary.errors
  io.write(string.format('{"requests": %d, "seconds": %f, "median": %f, "p99": %f, "errors": %d}\\n',
    summary.requests, summary.duration / 1e6, latency:percentile(50) / 1e3, latency:percentile(99) / 1e3,
    errors.connect + errors.read + errors.write + errors.status + errors.timeout))
end
"""


@contextmanager
def started(checkout, words):
    """A client of the server that these words start with one thread of torch, and its process."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    environment = os.environ | {"PYTHONPATH": str(checkout), "OMP_NUM_THREADS": "1", "RECBOLE_CDSR_API_KEY": ""}
    with tempfile.TemporaryFile("w+") as log, httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
        process = subprocess.Popen([sys.executable, *words, f"--port={port}"], env=environment, stdout=log, stderr=log)
        try:
            while not _answers(client):
                if process.poll() is not None:
                    log.seek(0)
                    sys.exit(f"The server of {checkout} has stopped: {log.read()}")
                time.sleep(0.2)
            yield client, psutil.Process(process.pid)
        finally:
            process.kill()
            process.wait()


def _answers(client):
    with suppress(httpx.TransportError):
        return client.get("/health")
    return None


def ours(run):
    return started(HERE, ["-P", "-c", "from recbole_cdsr.cli import main; main()", "serve", run, "--use_gpu=false"])


def some_events(run, size):
    """Users ask and click as often as they do in the run's log."""
    log = log_of(RunFolder(run).tables()).drop(columns="timestamp")
    return log.sample(size, replace=True, random_state=0).to_dict("records")


def wrk(client, events, connections, seconds):
    """Top 10 of one domain for one user, again and again."""
    with tempfile.TemporaryDirectory() as scratch:
        script, paths = Path(scratch, "script.lua"), Path(scratch, "paths")
        script.write_text(WRK_SCRIPT)
        queries = (urlencode({"user": event["user_id"], "domain": event["domain"]}) for event in events)
        paths.write_text("".join(f"/recommend?{query}\n" for query in queries))
        command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "-s", script, str(client.base_url), "--", paths]
        output = subprocess.run(command, capture_output=True, text=True, check=True, timeout=seconds + 30).stdout
    found = json.loads(re.findall(r"\{.*\}", output)[-1])
    return found | {"rate": found["requests"] / found["seconds"]}


@contextmanager
def arriving(client, events):
    """Events are posted one by one, each at its moment, however slow the answers. It gives their statuses."""
    statuses, is_over, own = [], threading.Event(), threading.local()

    def connect():
        """httpx would take a good part of a core from the server."""
        own.connection = HTTPConnection(client.base_url.host, client.base_url.port, timeout=60)

    def post(number):
        body = json.dumps([events[number % len(events)] | {"event_id": str(uuid4())}]).encode()
        own.connection.request("POST", "/events", body, {"Content-Type": "application/json"})
        with own.connection.getresponse() as response:
            response.read()
        statuses.append(response.status)

    def keep_posting():
        began = time.monotonic()
        with ThreadPoolExecutor(16, initializer=connect) as pool:
            for number in count():
                if is_over.wait(began + number / EVENTS_A_SECOND - time.monotonic()):
                    return pool.shutdown(cancel_futures=True)
                pool.submit(post, number)

    thread = threading.Thread(target=keep_posting)
    thread.start()
    try:
        yield statuses
    finally:
        is_over.set()
        thread.join()


def show(name, found):
    print(
        f"{name}: {found['rate']:.0f} requests a second, median {found['median']:.1f} ms, "
        f"99th percentile {found['p99']:.1f} ms, {found['errors']} errors",
        flush=True,
    )


def speed(run, given):
    """Against the example server of an earlier checkout at its best, which is with one client."""
    events = some_events(run, 20_000)
    old_run = given.old_run.resolve()
    with started(given.against, [given.against / "examples" / "serve.py", old_run.parent, old_run.name]) as (client, _):
        wrk(client, events, 1, 1)
        show("the example server, 1 client", old := wrk(client, events, 1, given.seconds))
    with ours(run) as (client, _):
        wrk(client, events, 1, 1)
        show("serve, 1 client", alone := wrk(client, events, 1, given.seconds))
        with arriving(client, events[::-1]) as statuses:
            busy = wrk(client, events, CLIENTS, 2 * given.seconds)
    show(f"serve, {CLIENTS} clients and {statuses.count(200) / busy['seconds']:.0f} events a second", busy)
    print(f"a lone request takes {alone['median'] / old['median']:.2f} of the time")
    print(f"{busy['rate'] / old['rate']:.1f} times the requests a second")


def memory(run, given):
    """Events first, and then requests, which must add nothing. Last, a new server reads the same events."""
    log = some_events(run, given.events)
    asked = log[:20_000]

    def report(moment):
        wrk(client, asked, CLIENTS, 2)
        print(f"{moment}: {process.memory_info().rss / 1e6:.0f} MB", flush=True)

    with ours(run) as (client, process):
        report("at first")
        for sent in range(EVENTS_A_POST, len(log) + 1, EVENTS_A_POST):
            client.post("/events", json=log[sent - EVENTS_A_POST : sent]).raise_for_status()
            client.get("/recommend", params={"user": log[sent - 1]["user_id"]}).raise_for_status()
            if sent % (len(log) // STAGES) == 0:
                report(f"after {sent:,} events")
        requests = 0
        for stage in range(1, STAGES + 1):
            while requests < given.requests * stage // STAGES:
                found = wrk(client, asked, CLIENTS, 10)
                requests += found["requests"] - found["errors"]
            report(f"and {requests:,} requests")
    with ours(run) as (client, process):
        report("after a restart")


def main():
    options = argparse.ArgumentParser(description=__doc__)
    cases = options.add_subparsers(required=True)

    def case(function):
        own = cases.add_parser(function.__name__, help=function.__doc__)
        own.add_argument("run", type=Path)
        own.set_defaults(measure=function)
        return own

    own = case(speed)
    own.add_argument("--against", type=Path, required=True, help="a checkout of release 0.4.1")
    own.add_argument("--old_run", type=Path, required=True, help="its run of the same model and data")
    own.add_argument("--seconds", type=int, default=10)
    own = case(memory)
    own.add_argument("--events", type=int, default=1_000_000)
    own.add_argument("--requests", type=int, default=1_000_000)
    given = options.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        given.measure(shutil.copytree(given.run, Path(scratch, "run")), given)


if __name__ == "__main__":
    main()
