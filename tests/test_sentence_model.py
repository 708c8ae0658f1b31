"""Sentence models, with a stand-in for the library whose weights are a seed in a folder."""

import json
import sys
import zlib
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from helpers import tables_of
from test_text import QUICK, encoded, shop

from recbole_cdsr import CDSRConfig, CDSRError, Recommender, build, refit, train, update
from recbole_cdsr.data.text import ItemText
from recbole_cdsr.experiments.tuning.space import Space
from recbole_cdsr.runs.folder import RunFolder

TITLES = [f"title {n}" for n in range(40)]


def save_model(seed=0, width=24, noise=0.0):
    Path("models/mini").mkdir(parents=True, exist_ok=True)
    Path("models/mini/weights").write_text(json.dumps([seed, width, noise]))


@pytest.fixture(autouse=True)
def devices(isolated, monkeypatch):
    """The device of each model that was loaded."""
    asked = []

    class SentenceTransformer:
        def __init__(self, name, device=None):
            self.seed, self.width, self.noise = json.loads(Path(name, "weights").read_text())
            asked.append(device)

        def encode(self, texts, **_):
            generators = [np.random.default_rng([self.seed, zlib.crc32(text.encode())]) for text in texts]
            rows = np.array([each.normal(size=self.width) + self.noise * each.normal() for each in generators])
            return (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(np.float32)

    monkeypatch.setitem(sys.modules, "sentence_transformers", SimpleNamespace(SentenceTransformer=SentenceTransformer))
    save_model()
    return asked


def with_more(text, more, **options):
    def tables(titles):
        plain = tables_of([[1]], [len(titles)])
        return replace(plain, items=plain.items.assign(text=titles))

    return text.extended(tables(TITLES), tables(TITLES + more), np.arange(41), np.ones(40 + len(more), bool), **options)


@pytest.mark.parametrize("change", [{"seed": 1}, {"width": 32}, {"noise": 0.5}])
def test_other_weights_under_the_same_name_are_refused_once_there_is_a_title_to_encode(change):
    text = ItemText.deserialised(encoded(TITLES, encoder="models/mini").serialised())
    save_model(**change)
    assert (with_more(text, []).vectors == text.vectors).all()
    with pytest.raises(CDSRError, match="no longer the one that this run was trained with"):
        with_more(text, ["new"])


def test_another_devices_rounding_is_no_other_model(devices):
    text = encoded(TITLES, encoder="models/mini")
    save_model(noise=1e-3)
    later = with_more(text, [TITLES[0]], device="cuda:1")
    assert later.vectors[1] @ later.vectors[-1] == pytest.approx(1, abs=2e-3) and devices == ["cpu", "cuda:1"]


def test_a_relative_path_in_a_stored_file_becomes_absolute_in_the_same_format():
    later = with_more(encoded(TITLES, encoder="models/mini"), ["new"])
    header = json.loads(safetensors.numpy.load(later.serialised())["header"].tobytes())
    assert header == [str(Path("models/mini").absolute()), [], None]


def test_only_a_folder_is_made_absolute():
    Path("tfidf").mkdir()
    names = ["models/mini", "tfidf", "someone/hub-model", None]
    expected = [str(Path("models/mini").absolute()), *names[1:]]
    assert [CDSRConfig("ABXI", "demo", None, {"text_encoder": name})["text_encoder"] for name in names] == expected
    space = Space({"text_encoder": names})
    assert [space.settings(point)["text_encoder"] for point in space.grid()] == expected


def test_an_update_from_elsewhere_finds_the_model_and_a_refit_cures_a_changed_one(monkeypatch):
    log, items = shop()
    build("shop", log=log[:300], items=items)
    train("SASRec", "shop", run_dir="run", use_text=True, text_encoder="models/mini", **QUICK | {"epochs": 1})
    new = pd.DataFrame({"domain": ["a"], "item_id": ["twin"], "title": items["title"][:1]})
    with monkeypatch.context() as patch:
        patch.chdir("models")
        update("../run", items=new, run_dir="../next", epochs=0)
    vectors = ItemText.deserialised(RunFolder("next").text_file.read_bytes()).vectors
    assert len(vectors) == len(items) + 2 and len(np.unique(vectors, axis=0)) == items["title"].nunique() + 1
    save_model(seed=1)
    with pytest.raises(CDSRError, match="refit the run"):
        update("run", items=new, run_dir="refused", epochs=0)
    refit("run", run_dir="again")
    update("again", items=new, run_dir="refused", epochs=0)
    assert len(Recommender.load("refused").recommend())
