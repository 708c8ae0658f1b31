"""Control characters in the data reach no terminal or document, and stay in files of data."""

import io
import logging
import re
import sys
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
import pytest
from helpers import cli

from recbole_cdsr import CDSRError, Recommender
from recbole_cdsr.console import track
from recbole_cdsr.errors import printable
from recbole_cdsr.runs.curves import learning_curves

ODD = "\x1b]0;x\x07\x9b2J\u202e"
SHOWN = r"\u001b]0;x\u0007\u009b2J\u202e"


class Terminal(io.StringIO):
    def isatty(self):
        return True


def is_harmless(text):
    return not re.search("\x1b\\]|[\x07\x9b\u202e]", text)


def test_ordinary_text_is_left_alone():
    text = "naïve 书籍 می\u200cخواهم 👩\u200d💻 a\tb\n"
    assert printable(text) == text and printable("a\rb\x00\x7f") == r"a\u000db\u0000\u007f"


def test_every_command_and_document_spells_them_out_and_data_keeps_them(capsys, monkeypatch):
    rows = [(u, ["a", f"b{ODD}"][n % 2], f"{(n + u) % 7}{ODD}", n) for u in range(9) for n in range(6)]
    pd.DataFrame(rows, columns=["user", "domain", "item", "time"]).to_csv("log.csv", index=False)
    assert cli("build", "odd", "--log=log.csv") == 0
    assert cli("train", "--model=Pop", "--dataset=odd", "--run_dir=run") == 0
    assert cli("recommend", "run") == 0
    assert f"b{ODD},1," in capsys.readouterr().out  # a pipe

    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", terminal := Terminal())
        patch.setattr(sys, "stderr", terminal)
        for words in (
            ["inspect", "odd"],
            ["train", "--model=ItemKNN", "--dataset=odd"],
            ["compare", "--runs=run", "--run_dir=out"],
            ["recommend", "run"],
            ["recommend", "run", "--domain=c"],
        ):
            start = terminal.tell()
            cli(*words)
            assert SHOWN in terminal.getvalue()[start:], words
        list(track(range(2), ODD, wanted=True))
    assert is_harmless(terminal.getvalue())
    for file in ("out/results.md", "out/results.tex", "out/report.html", "run/train.log"):
        text = Path(file).read_text(encoding="utf-8").split("</head>")[-1]
        assert is_harmless(text) and "u001b" in text.replace(r"\nolinebreak[3]", ""), file

    with pytest.raises(CDSRError, match=re.escape(SHOWN)):
        Recommender.load("run").recommend("c")
    assert cli("recommend", "run", "--output=top.csv") == 0
    assert set(pd.read_csv("top.csv")["domain"]) == {"a", f"b{ODD}"}


def test_a_programs_own_log_gets_them_spelled_out_and_so_does_one_with_no_log(caplog, capsys, monkeypatch):
    logger = logging.getLogger("recbole_cdsr.ingest")
    logger.warning("In %s", ODD)
    assert caplog.messages == [f"In {SHOWN}"] and not capsys.readouterr().err
    monkeypatch.setattr(logging.root, "handlers", [])
    logger.warning("In %s", ODD)
    assert capsys.readouterr().err == f"In {SHOWN}\n"


def test_the_curves_stay_valid_xml():
    history = [{"epoch": 1, "valid": {"a\x1b\x00": 0.5}}]
    picture = learning_curves({"model": "m", "dataset": "d", "best_epoch": 1, "history": history}, "MRR")
    assert r"a\u001b\u0000" in set(ElementTree.fromstring(picture).itertext())
