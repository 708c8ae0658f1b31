import errno
import subprocess
import sys
from pathlib import Path
from unittest.mock import MagicMock

import pytest
import torch
from helpers import cli

import recbole_cdsr
from recbole_cdsr.cli import commands, printing
from recbole_cdsr.errors import option


@pytest.fixture
def api(monkeypatch):
    """Stands in for the public functions, and records their calls."""
    monkeypatch.setattr(commands, "printing", MagicMock())
    monkeypatch.setattr(commands, "api", MagicMock())
    return commands.api


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (
            "evaluate --topk [1,5] 007 --eval_args.mode=full --exclude_seen null",
            {"run_dir": "007", "topk": [1, 5], "eval_args.mode": "full", "exclude_seen": None},
        ),
        ("evaluate --config_files=a.yaml,b run", {"run_dir": "run", "config_files": ["a.yaml", "b"]}),
        (
            "train --config_files a b --model ABXI --seed -1",
            {"config_files": ["a", "b"], "model": "ABXI", "seed": "-1"},
        ),
        ("compare --runs a b --runs c --transfer=false", {"runs": ["a", "b", "c"], "transfer": False}),
        ("compare --transfer --gpus_per_trial 0.5", {"transfer": True, "gpus_per_trial": 0.5}),
        ("build shop --log p1 p2 --valid v1 v2 --test t", {"log": ["p1", "p2"], "valid": ["v1", "v2"], "test": ["t"]}),
        ("build --log p1 p2 shop --replace false", {"log": ["p1", "p2"], "replace": False}),
        ("build --replace shop --log=p1 --log=p2", {"log": ["p1", "p2"], "replace": True}),
        (
            "build shop --domain a=x b=y --domain a=z=1 --test a=t b=u",
            {"domains": {"a": ["x", "z=1"], "b": ["y"]}, "test": {"a": ["t"], "b": ["u"]}},
        ),
    ],
)
def test_spellings(words, expected, api):
    assert cli(*words.split()) == 0
    command = words.split()[0]
    getattr(api, command).assert_called_once_with(*["shop"] * (command == "build"), **expected)


@pytest.mark.parametrize(("command", "method"), [("recommend", "write"), ("export", "export")])
def test_requests(command, method, api):
    assert cli(command, "run", "--users", "007", "-x", "--at", "2024-05-01 10:00", "--model=m.py") == 0
    api.Recommender.load.assert_called_once_with(run_dir="run", model="m.py")
    getattr(api.Recommender.load(), method).assert_called_once_with(None, users=["007", "-x"], at="2024-05-01 10:00")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("trian", "Did you mean 'train'"),
        ("build shop --lgo x", "Did you mean '--log'"),
        ("build shop --log --replace", "--log needs a value"),
        ("build --log part1 part2", "Missing argument 'NAME'"),
        ("build shop --domain food.csv", "NAME=FILE"),
        ("build shop --replace=perhaps", "--replace"),
        ("recommend run --top_k=ten", "--top_k"),
        ("evaluate run --run_dir=other", "takes run_dir once"),
        ("train extra", "extra"),
    ],
)
def test_bad_words_reach_no_function(words, message, api, capsys):
    Path("part2").touch()
    assert cli(*words.split()) != 0
    assert message in capsys.readouterr().err and not api.mock_calls


def caused_by(error):
    outer = RuntimeError("unexpected pos")
    outer.__context__ = error
    return outer


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (lambda **_: bytearray(2**60), "machine ran out of memory"),
        (lambda **_: torch.empty(2**58), "machine ran out of memory"),
        (torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB"), "GPU ran out of memory"),
        (caused_by(OSError(errno.ENOSPC, "No space left on device", "runs/a")), "disk of runs/a is full"),
    ],
)
def test_running_out_of_room_ends_with_the_cause(error, message, api, capsys):
    api.train.side_effect = error
    assert cli("train") == 1 and message in capsys.readouterr().err


def test_a_bug_keeps_its_traceback_and_messages_name_flags_only_meanwhile(api):
    def fail():
        raise RuntimeError(option("top_k"))

    api.train.side_effect = fail
    with pytest.raises(RuntimeError, match="--top_k"):
        cli("train")
    assert option("top_k") == "top_k=..."


def test_the_metrics_table_has_every_metric_and_the_counts_that_occur(capsys):
    domain = {"mrr": 0.0, "novelty@10": 0.25, "targets": 0, "unknown_targets": 3, "without_history": 0}
    result = {"model": "M", "dataset": "d", "description": "", "protocol": {"mode": "full"}, "knows_request_time": True}
    printing.metrics(result | {"valid": {}, "test": {"a": domain}})
    title, *_, mrr, other, targets, unknown, note = capsys.readouterr().out.strip().splitlines()
    rows = [" ".join(line.split()) for line in (mrr, other, targets, unknown)]
    assert rows == ["MRR 0.0000", "novelty@10 0.2500", "targets 0", "unknown targets 3"]
    assert title.startswith("M ‡") and note.startswith("‡ marks")


def test_help_imports_nothing_heavy():
    code = "import sys, recbole_cdsr.cli as c; c.main(['--version']); c.main(['build', 'x', '--help'])\n"
    code += "print({'torch', 'pandas', 'numpy'} & set(sys.modules))"
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert output.startswith(recbole_cdsr.__version__) and "--domain" in output and output.endswith("set()\n")


def test_the_advice_names_the_list_and_the_domain_in_which_it_wins(capsys):
    figures = {"a": {"mrr": 0.2, "targets": 300}, "b": {"mrr": 0.2, "targets": 300}}
    lists = {"Trending": {"a": 0.1, "b": 0.1}, "Repeat": {"a": 0.3, "b": 0.1}}
    baselines = {"model": {"a": 0.2, "b": 0.2}, "lists": lists, "metric": "MRR", "targets": 600}
    baselines["targets_by_domain"] = {"a": 300, "b": 300}
    result = {"model": "ABXILive", "dataset": "shop", "protocol": {"mode": "full"}, "valid": figures, "test": figures}
    printing.metrics(result | {"description": "", "blend": {"signals": ["trend"]}, "baselines": baselines})
    assert "Serve Repeat in a, or try `tune`." in capsys.readouterr().out
