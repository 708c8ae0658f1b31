"""The tutorials' own commands and files, on a smaller scale and without Ray."""

import re
import runpy
import shlex
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
from helpers import cli

import recbole_cdsr
from recbole_cdsr.serving.http.server import Server

ROOT = Path(__file__).parents[1]
TINY = ["--epochs=1", "--embedding_size=8", "--use_gpu=false"]
SMALLER = {
    "train": TINY,
    "tune": TINY,
    "compare": [*TINY, "--seeds=0"],
    "backtest": [*TINY, "--end=2024-06-17"],
    "examples/make_shop.py": ["--customers=20"],
}
BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)


class Reader:
    """Saves each block that has a file's name, and runs each command."""

    def __init__(self, patch, running):
        self.patch, self.running = patch, running
        self.address, self.answers = None, []
        patch.setattr(recbole_cdsr, "serve", self.serve_in_a_thread)

    def follow(self, text):
        for language, name, content in BLOCK.findall(text):
            if name:
                Path(name).write_text(content)
            elif language == "bash":
                for line in content.splitlines():
                    self.run(*shlex.split(line))

    def run(self, program, *words):
        if program == "recbole-cdsr":
            assert cli(*words, *SMALLER.get(words[0], [])) == 0, words
        elif program == "python":
            self.patch.setattr(sys, "argv", [*words, *SMALLER[words[0]]])
            runpy.run_path(words[0], run_name="__main__")
        elif program == "curl":
            words = [word.replace("http://127.0.0.1:8000", self.address) for word in words]
            self.answers.append(subprocess.check_output(["curl", "--silent", "--noproxy", "*", *words], text=True))
        else:
            assert program in ("source", "pytest")  # test_contract.py runs the example's contract

    def serve_in_a_thread(self, run_dir):
        server = self.running.enter_context(Server(run_dir, "127.0.0.1", 0, None, None, False))
        thread = threading.Thread(target=server.run)
        thread.start()
        self.running.callback(thread.join)
        self.running.callback(server.stop)
        while thread.is_alive() and not server.is_listening:
            time.sleep(0.01)
        self.address = server.url


@pytest.fixture
def reader(monkeypatch, without_ray, without_page):
    Path("examples").symlink_to(ROOT / "examples")
    monkeypatch.delenv("RECBOLE_CDSR_API_KEY", raising=False)
    with ExitStack() as running:
        yield Reader(monkeypatch, running)


def page(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def test_from_a_new_model_to_a_papers_table(reader):
    text = page("first-paper.md")
    reader.follow(text)
    assert [path for path in re.findall(r"runs/[\w/-]+\.\w+", text) if not Path(path).exists()] == []
    assert "Improv." in Path("runs/paper/results.tex").read_text()


def test_from_logs_to_production(reader):
    on_this_machine, _ = page("production.md").split("## 7. Let other machines in")
    reader.follow(on_this_machine)
    before, posted, after, *others, swapped = reader.answers
    assert '"source":"trending"' in before and '"stored":1' in posted and '"source":"model"' in after
    assert others == ['{"received":1,"stored":1}', '{"received":1,"stored":1}', '{"deleted":0}']
    assert swapped == '{"run":"2024-07-01"}'
