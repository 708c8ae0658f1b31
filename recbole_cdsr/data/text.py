"""Items' text, or a user's own vectors, as short unit vectors."""

import html
import json
import math
import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy
import scipy.sparse

from recbole_cdsr.config.text_encoder import OWN_VECTORS, TFIDF, with_absolute_path
from recbole_cdsr.data.sentence_model import Device, SentenceModel
from recbole_cdsr.data.sequences import offsets_of
from recbole_cdsr.datasets.atomic import Tables
from recbole_cdsr.errors import CDSRError

WIDTH = 128
# Another device's rounding moves a title's vector far less than this, and other weights far more.
_CHECKED_TITLES, _LEAST_COSINE = 16, 0.995
_SVD_WIDTH, _MOST_TERMS, _MOST_FITTED, _FEW_TEXTS, _ROWS_AT_ONCE = 192, 2**16, 100_000, 1000, 20_000
_MOST_CHARACTERS, _MOST_ITEMS_OF_A_RARE_WORD = 2000, 250
_SPARSE_PARTS = ("data", "indices", "indptr")
_TAG = re.compile(r"</?[a-zA-Z][^<>]*>")
# Thai, Lao, Burmese, Khmer, Japanese and Chinese put no space between words, so each character is a token.
_UNSPACED = r"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
# \w leaves out the vowel signs of Indic scripts.
_TOKEN = rf"[{_UNSPACED}]|(?:[^\W{_UNSPACED}]|[\u0900-\u0dff])+"


def _cleaned(text: str) -> str:
    return unicodedata.normalize("NFKC", html.unescape(_TAG.sub(" ", text[:_MOST_CHARACTERS]))).casefold()


def _tfidf(**options: Any) -> Any:
    from sklearn.feature_extraction.text import TfidfVectorizer  # slow to import

    common = {"preprocessor": _cleaned, "token_pattern": _TOKEN, "ngram_range": (1, 2), "sublinear_tf": True}
    return TfidfVectorizer(dtype=np.float32, **common, **options)


def has_content(tables: Tables, encoder: str | None) -> np.ndarray:
    """For each row of `tables.items`, whether this encoder has anything to read."""
    if encoder_for(tables, encoder) == OWN_VECTORS:
        return np.zeros(len(tables.items), bool) if tables.vectors is None else np.asarray(tables.vectors.any(1))
    return (tables.items["text"] != "").to_numpy() if "text" in tables.items else np.zeros(len(tables.items), bool)


def encoder_for(tables: Tables, chosen: str | None) -> str:
    return chosen or (TFIDF if tables.vectors is None else OWN_VECTORS)


@dataclass(frozen=True)
class TextEncoder:
    """A vector is `features @ projection - offset`, at length 1. The features are TF-IDF's, a model's or the user's."""

    name: str
    terms: list[str]
    idf: np.ndarray
    projection: np.ndarray
    offset: np.ndarray

    def tfidf(self) -> Any:
        tfidf = _tfidf(vocabulary=self.terms)
        tfidf.idf_ = self.idf
        return tfidf

    def vectors(self, features: Any) -> np.ndarray:
        """Zeros where nothing in the text is known."""
        projected = features @ self.projection.astype(np.float32)
        vectors = (projected - self.offset) * projected.any(1, keepdims=True)
        return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-6)).astype(np.float16)


def _whitening(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The projection to the main components, each scaled by its variance to the power −¼, and the mean's."""
    mean = features.mean(0, dtype=np.float64)
    variances, directions = np.linalg.eigh((features - mean).T @ (features - mean) / len(features))
    kept = np.flatnonzero(variances > max(variances[-1] * 1e-6, 1e-12 * (mean @ mean)))[::-1][:WIDTH]
    projection = np.zeros((features.shape[1], max(len(kept), 1)))
    projection[:, : len(kept)] = directions[:, kept] * (variances[kept] / variances[-1]) ** -0.25
    return projection, (mean @ projection).astype(np.float32)


class _Rows(NamedTuple):
    with_content: np.ndarray
    """Rows of the item table."""
    to_fit_on: np.ndarray
    """Places among those."""
    stride: int
    """How many trained items each of those stands for."""


def _fitted_rows(tables: Tables, encoder: str, trained: np.ndarray) -> _Rows:
    rows = np.flatnonzero(has_content(tables, encoder))
    of_trained = np.flatnonzero(trained[rows])
    stride = math.ceil(len(of_trained) / _MOST_FITTED)
    return _Rows(rows, of_trained[::stride], stride)


class _Words(NamedTuple):
    tfidf: Any
    """Fitted on trained items."""
    features: Any
    """Of the items with text."""
    rare: scipy.sparse.csr_array
    """By item id, the features of the terms that few items have."""
    is_rare: np.ndarray
    """Marks those terms."""


def _words(tables: Tables, trained: np.ndarray) -> _Words:
    rows, fitted, stride = _fitted_rows(tables, TFIDF, trained)
    tfidf, features = _fitted_tfidf(_texts(tables, rows[fitted]))
    items_per_term = np.bincount(features.indices, minlength=features.shape[1]) * stride
    others = np.setdiff1d(np.arange(len(rows)), fitted)
    if len(others):
        of_others = [tfidf.transform(_texts(tables, part)) for part in _in_parts(rows[others])]
        in_order_of_rows = np.append(fitted, others).argsort()
        features = scipy.sparse.vstack([features, *of_others], format="csr")[in_order_of_rows]
    is_rare = items_per_term <= _MOST_ITEMS_OF_A_RARE_WORD
    return _Words(tfidf, features, _by_item_id(features[:, is_rare], rows, len(tables.items) + 1), is_rare)


def _fitted_tfidf(texts: list[str]) -> tuple[Any, Any]:
    """With the features of these texts."""
    tfidf = _tfidf(min_df=2 if len(texts) > _FEW_TEXTS else 1, max_features=_MOST_TERMS)
    try:
        return tfidf, tfidf.fit_transform(texts)
    except ValueError:  # no word, or in a large catalogue none that two items share
        empty = _tfidf(vocabulary=[" "])
        return empty, empty.fit_transform(texts)


def _by_item_id(features: Any, rows: np.ndarray, item_count: int) -> scipy.sparse.csr_array:
    """The features of these rows of the item table, with empty rows for all other ids."""
    lengths = np.zeros(item_count, dtype=np.int64)
    lengths[rows + 1] = np.diff(features.indptr)
    parts = features.data, features.indices, offsets_of(lengths)
    return scipy.sparse.csr_array(parts, (item_count, features.shape[1]))


def _texts(tables: Tables, rows: np.ndarray) -> list[str]:
    return tables.items["text"].take(rows).tolist()


def _in_parts(rows: np.ndarray) -> list[np.ndarray]:
    return [rows[start : start + _ROWS_AT_ONCE] for start in range(0, len(rows), _ROWS_AT_ONCE)]


def _tfidf_encoder(tfidf: Any, features: Any) -> TextEncoder:
    from sklearn.utils.extmath import randomized_svd

    components = randomized_svd(features, min(_SVD_WIDTH, *features.shape), n_iter=2, random_state=0)[2].T
    projection, offset = _whitening(features @ components)
    terms = tfidf.get_feature_names_out().tolist()
    return TextEncoder(TFIDF, terms, tfidf.idf_, (components @ projection).astype(np.float16), offset)


@dataclass(frozen=True)
class ItemText:
    encoder: TextEncoder
    vectors: np.ndarray
    """By item id. An item without text has zeros."""
    rare_words: scipy.sparse.csr_array | None
    """By item id, TF-IDF's features of the terms that few items have."""

    @staticmethod
    def fitted(tables: Tables, chosen: str | None, trained: np.ndarray, device: Device = "cpu") -> "ItemText":
        """The encoder is fitted on the items marked `trained` alone, and gives vectors to all.

        A sentence model runs on `device`.
        """
        name, rare_words = encoder_for(tables, chosen), None
        rows, fitted, _ = _fitted_rows(tables, name, trained)
        if name == TFIDF:
            tfidf, features, rare_words, _ = _words(tables, trained)
            encoder = _tfidf_encoder(tfidf, features[fitted])
        else:
            if name == OWN_VECTORS and tables.vectors is not None:
                features = tables.vectors[rows]
            else:
                features = SentenceModel(name, device).features(_texts(tables, rows))
            projection, offset = _whitening(features[fitted])
            encoder = TextEncoder(name, [], np.empty(0), projection.astype(np.float32), offset)
        vectors = np.zeros((len(tables.items) + 1, len(encoder.offset)), np.float32)
        for part in _in_parts(np.arange(len(rows))):
            vectors[rows[part] + 1] = encoder.vectors(features[part])
        return ItemText(encoder, vectors, rare_words)

    def extended(
        self, earlier: Tables, tables: Tables, new_ids: np.ndarray, trained: np.ndarray, device: Device = "cpu"
    ) -> "ItemText":
        """For a later catalogue, in which the item id i is `new_ids[i]`.

        A model's weights rest on the encoder, so that stays. Rare words are counted afresh, for new brands' sake.
        """
        reader = TextReader(self, earlier, device)
        encoder = reader.encoder
        vectors = np.zeros((len(tables.items) + 1, self.vectors.shape[1]), np.float32)
        to_encode = has_content(tables, encoder.name).copy()
        if encoder.name != OWN_VECTORS:
            later_texts = tables.items["text"].array.take(new_ids[1:] - 1)
            unchanged = np.flatnonzero(later_texts == earlier.items["text"].array) + 1
            vectors[new_ids[unchanged]] = self.vectors[unchanged]
            to_encode[new_ids[unchanged] - 1] = False
        rows = np.flatnonzero(to_encode)
        vectors[rows + 1] = reader.vectors(tables, rows)
        return ItemText(encoder, vectors, _words(tables, trained).rare if encoder.name == TFIDF else None)

    def with_rows(self, sources: np.ndarray, *more: "ItemText") -> "ItemText":
        """The item id i has the row `sources[i]`, among these rows followed by those of any `more`."""
        vectors = np.concatenate([text.vectors for text in (self, *more)])[sources]
        if self.rare_words is None:
            return ItemText(self.encoder, vectors, None)
        rare_words = scipy.sparse.vstack([text.rare_words for text in (self, *more)], format="csr")[sources]
        return ItemText(self.encoder, vectors, rare_words)

    def serialised(self) -> bytes:
        encoder, rare = self.encoder, self.rare_words
        header = json.dumps([encoder.name, encoder.terms, None if rare is None else rare.shape]).encode()
        arrays = {"header": np.frombuffer(header, np.uint8), "vectors": self.vectors.astype(np.float16)}
        arrays |= {name: getattr(encoder, name) for name in ("idf", "projection", "offset")}
        if rare is not None:
            arrays |= {f"rare_words.{name}": getattr(rare, name) for name in _SPARSE_PARTS}
        return safetensors.numpy.save({name: np.ascontiguousarray(array) for name, array in arrays.items()})

    @staticmethod
    def deserialised(content: bytes) -> "ItemText":
        arrays = safetensors.numpy.load(content)
        name, terms, shape = json.loads(arrays["header"].tobytes())
        encoder = TextEncoder(name, terms, arrays["idf"], arrays["projection"], arrays["offset"])
        rare = None
        if shape:
            parts = tuple(arrays[f"rare_words.{part}"] for part in _SPARSE_PARTS)
            rare = scipy.sparse.csr_array(parts, tuple(shape))
        return ItemText(encoder, arrays["vectors"].astype(np.float32), rare)


class TextReader:
    """It reads further items as a run's own were read, and keeps what takes time to load."""

    def __init__(self, text: ItemText, tables: Tables, device: Device, trained: np.ndarray | None = None) -> None:
        """`text` is that of `tables`. Rare words need to know which of those items were `trained` on."""
        self._text, self._tables, self._device, self._trained = text, tables, device, trained
        # Earlier releases stored a sentence model's folder as it was typed.
        self.encoder = replace(text.encoder, name=with_absolute_path(text.encoder.name))

    def read(self, tables: Tables, rows: np.ndarray) -> ItemText:
        """With one row for each of these rows of the item table, which have content."""
        rare_words = self._text.rare_words
        if rare_words is not None and len(rows):
            tfidf, is_rare = self._rare_terms
            rare_words = scipy.sparse.csr_array(tfidf.transform(_texts(tables, rows))[:, is_rare])
        elif rare_words is not None:
            rare_words = rare_words[:0]
        return ItemText(self.encoder, self.vectors(tables, rows), rare_words)

    def vectors(self, tables: Tables, rows: np.ndarray) -> np.ndarray:
        vectors = np.zeros((len(rows), self._text.vectors.shape[1]), np.float32)
        for part in _in_parts(np.arange(len(rows))):
            if self.encoder.name == OWN_VECTORS and tables.vectors is not None:
                features = tables.vectors[rows[part]]
            else:
                features = self._features(_texts(tables, rows[part]))
            vectors[part] = self.encoder.vectors(features)
        return vectors

    @cached_property
    def _rare_terms(self) -> tuple[Any, np.ndarray]:
        """They are not stored, and follow from the run's items."""
        assert self._trained is not None
        words = _words(self._tables, self._trained)
        return words.tfidf, words.is_rare

    @cached_property
    def _features(self) -> Callable[[list[str]], Any]:
        if self.encoder.name == TFIDF:
            return self.encoder.tfidf().transform
        model = SentenceModel(self.encoder.name, self._device)
        if not self._has_encoded_the_run(model):
            raise CDSRError(
                f"The sentence model '{self.encoder.name}' is no longer the one that this run was trained with: it "
                "gives stored titles other vectors. Put the earlier model back. Or refit the run, which encodes all "
                "titles anew, and update the result."
            )
        return model.features

    def _has_encoded_the_run(self, model: SentenceModel) -> bool:
        """Whether a few titles from all over the catalogue get their stored vectors again."""
        rows = np.flatnonzero(has_content(self._tables, self.encoder.name))
        rows = rows[:: math.ceil(len(rows) / _CHECKED_TITLES)]
        features = model.features(_texts(self._tables, rows))
        if features.shape[1] != len(self.encoder.projection):
            return False
        stored = self._text.vectors[rows + 1]
        cosines = (self.encoder.vectors(features) * stored).sum(1)
        return bool((cosines[stored.any(1)] >= _LEAST_COSINE).all())
