"""Recommendations from a saved run, in the user's own ids."""

import logging
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from recbole_cdsr.config.configurator import LayeredConfig
from recbole_cdsr.config.settings import Count, ListOf, Settings, validated
from recbole_cdsr.data.dataloader import batch_size_for
from recbole_cdsr.errors import CDSRError, option
from recbole_cdsr.evaluation.scorer import Scorer
from recbole_cdsr.ingest.reading import Log, LogOptions
from recbole_cdsr.ingest.times import parse_moment
from recbole_cdsr.model.base import VectorModel
from recbole_cdsr.model.registry import ModelRef, find_model, in_any_folder, portable
from recbole_cdsr.runs.assembly import assembled
from recbole_cdsr.runs.folder import RunFolder
from recbole_cdsr.runs.weights import serialised
from recbole_cdsr.serving.frames import ItemColumns, best_of, text, vector_frame
from recbole_cdsr.serving.histories import Request, StoredUsers, new_histories
from recbole_cdsr.serving.item_lists import Items, listed_items
from recbole_cdsr.serving.similar import SimilarItems
from recbole_cdsr.storage import PathLike, refuse_overwriting, write_table

_NOTICES = {
    "unknown_items": "Skipped %s events whose items the model does not know.",
    "later_events": "Skipped %s events that are later than the moment asked about.",
    "incomplete_rows": "Skipped %s rows with a missing value.",
    "unknown_users": "%s of the users asked for are not stored in the run, and get the list for new users.",
    "unknown_listed": "Ignored %s unknown items in the allow and block lists.",
}
_AS_BUILT = ("timezone", "day_first")
_UNBLENDED = (
    "These are the vectors of the model inside this %s run. Their dot products leave out its signals (%s), which "
    "change with each request and have no vectors, so they do not give the lists or the accuracy of recommend."
)

logger = logging.getLogger(__name__)


class _RequestOptions(LogOptions):
    at: Any = None
    append: bool = False


class _ListOptions(Settings):
    top_k: Count = 10
    item_columns: ListOf[str] = []  # noqa: RUF012


class _Options(_RequestOptions, _ListOptions):
    exclude_seen: bool | None = None


class Recommender:
    def __init__(self, scorer: Scorer, run_files: Iterable[Path] = (), model: ModelRef | None = None) -> None:
        self._model = in_any_folder(model) or portable(scorer.config.model_class)
        self._run_files = [path.resolve() for path in run_files]
        self._scorer, self._dataset, self._catalogue = scorer, scorer.dataset, scorer.catalogue
        self._batch_size = batch_size_for(scorer.config, scorer.dataset)

    @classmethod
    def load(cls, run_dir: PathLike, model: ModelRef | None = None, use_gpu: bool = True) -> "Recommender":
        """Open a finished run. `model` is needed only for a model of your own, as its class or its file."""
        folder = RunFolder(run_dir)
        return cls(folder.load(model, {"use_gpu": use_gpu}, serving=True), folder.table_files, model)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is put together from the run's parts, and so needs no folder."""
        config, network = self._scorer.config, self._scorer.model
        parts = self._dataset.tables, serialised(network.state_dict()), network.signal_state, self._dataset.item_text
        return _from_parts, (self._model, config["dataset"], config.settings, self._run_files, *parts)

    @property
    def domains(self) -> list[str]:
        return list(self._catalogue.domains)

    def recommend(
        self,
        domain: str | None = None,
        top_k: int = 10,
        *,
        users: Iterable[str] | None = None,
        history: Log | None = None,
        allow: Items | None = None,
        block: Items | None = None,
        **options: Any,
    ) -> pd.DataFrame:
        """The top items of one domain, or of each, as `user_id, domain, rank, item_id, score, source`.

        They are for the stored `users` (all by default), or for the new histories in `history`. `allow` and `block`
        hold item ids or (domain, item id) pairs. `options` are `exclude_seen`, `at`, `append`, `item_columns` and those
        for reading a log. `at` is the moment of the request, by default the first at which every known event counts.
        The frame's `attrs` count what was skipped.
        """
        frames, skipped = self._stream(domain, top_k, users, history, allow, block, **options)
        parts = list(frames)
        result = parts[0] if len(parts) == 1 else pd.concat(parts, ignore_index=True)
        result.attrs.update(skipped)
        return result

    def write(self, output: PathLike | None, domain: str | None = None, top_k: int = 10, **arguments: Any) -> None:
        """As `recommend`, streamed to a CSV or Parquet file, or with None to standard output."""
        refuse_overwriting(output, [*map(arguments.get, ("history", "allow", "block")), *self._run_files])
        write_table(self._stream(domain, top_k, **arguments)[0], output)

    def similar(
        self, item: Items, item_domain: str | None = None, domain: str | None = None, top_k: int = 10, **options: Any
    ) -> pd.DataFrame:
        """The items of one domain, or of each, that are most like an item, or like each of several.

        The columns are `item_id, item_domain, domain, rank, similar_item_id, score`, and any `item_columns`.
        """
        return pd.concat(self._similar(item, item_domain, domain, top_k=top_k, **options), ignore_index=True)

    def write_similar(self, output: PathLike | None, item: Items, **arguments: Any) -> None:
        """As `similar`, to a CSV or Parquet file, or with None to standard output."""
        refuse_overwriting(output, [item, *self._run_files])
        write_table(self._similar(item, **arguments), output)

    def _similar(
        self, item: Items, item_domain: str | None = None, domain: str | None = None, **options: Any
    ) -> Iterator[pd.DataFrame]:
        checked, items = validated(_ListOptions, options), self._similar_items.asked(item, item_domain)
        columns = ItemColumns(self._dataset.tables, checked.item_columns)
        return self._similar_items.frames(items, self._domain_indices(domain), checked.top_k, columns)

    @cached_property
    def _similar_items(self) -> SimilarItems:
        return SimilarItems(self._scorer)

    def item_vectors(self, domain: str | None = None) -> pd.DataFrame:
        """`domain, item_id, v0, v1, …`, for each item that the model knows. Scores are dot products."""
        model, frames = self._vector_model(), []
        for index in self._domain_indices(domain):
            items = self._scorer.network_ids[model.catalogue.span(index)]
            # A run of the first protocol keeps the index that it had.
            trained = np.flatnonzero(self._scorer.known_to_model[items] | (self._scorer.config["protocol"] == 1))
            ids = {"domain": self.domains[index], "item_id": self._catalogue.item_ids[items[trained]]}
            with torch.no_grad():
                frames.append(vector_frame(ids, model.item_vectors(index)[trained]))
        return pd.concat(frames, ignore_index=True)

    def query_vectors(
        self,
        domain: str | None = None,
        *,
        users: Iterable[str] | None = None,
        history: Log | None = None,
        **options: Any,
    ) -> pd.DataFrame:
        """`user_id, domain, v0, v1, …`, for each history that has anything usable."""
        model, frames = self._vector_model(), []
        request = self._request(users, history, validated(_RequestOptions, options))
        _report(request.skipped)
        for part in self._parts(request):
            histories = request.batch(part)
            for index in self._domain_indices(domain):
                inputs, usable = self._scorer.inputs(histories, index)
                with torch.no_grad():
                    vectors = model.query_vectors(inputs, index) if usable.any() else model.item_vectors(index)[:0]
                frames.append(
                    vector_frame({"user_id": request.user_ids[part][usable], "domain": self.domains[index]}, vectors)
                )
        return pd.concat(frames, ignore_index=True)

    def export(self, output: PathLike | None, domain: str | None = None, queries: bool = False, **whose: Any) -> None:
        """Write `item_vectors`, or `query_vectors` if `queries`, `users`, `history` or `at` asks for them."""
        refuse_overwriting(output, [whose.get("history"), *self._run_files])
        of_users = queries or whose.keys() & {"history", "users", "at"}
        write_table([self.query_vectors(domain, **whose) if of_users else self.item_vectors(domain)], output)

    def _vector_model(self) -> VectorModel:
        if not isinstance(network := self._scorer.network, VectorModel):
            raise CDSRError(f"{self._scorer.model.name} has no vectors to export. Use recommend.")
        if self._scorer.live:
            logger.warning(_UNBLENDED, self._scorer.model.name, ", ".join(self._scorer.live.state.signals[1:]))
        return network

    @cached_property
    def _stored(self) -> StoredUsers:
        return StoredUsers(self._dataset)

    def _domain_indices(self, domain: str | None) -> list[int]:
        return list(range(len(self.domains))) if domain is None else [self._catalogue.domain_index(str(domain))]

    def _request(self, users: Iterable[str] | None, history: Log | None, options: _RequestOptions) -> Request:
        # What the request leaves open is as it was in the data set's logs.
        built = self._dataset.tables.manifest.get("choices", {})
        options = options.model_copy(update={key: built.get(key) for key in _AS_BUILT if getattr(options, key) is None})
        at = None if options.at is None else self._moment(options)
        if history is None and options.append:
            raise CDSRError(
                f"{option('append', True)} adds the events of a history to the stored ones. Give a history."
            )
        if history is None:
            return self._stored.request(users, at)
        if users is not None:
            raise CDSRError("Give stored users or a history, not both.")
        if not self._scorer.model.takes_new_histories:
            raise CDSRError(f"{self._scorer.model.name} is a model of user ids, and cannot take new histories.")
        return new_histories(self._dataset, self._stored, history, options.also_as_built(built), at, options.append)

    def _moment(self, options: _RequestOptions) -> int:
        is_text = isinstance(options.at, str) and not options.at.isdecimal()
        at = parse_moment(
            options.at, options if is_text else options.model_copy(update={"time_format": None}), option("at")
        )
        if at <= (first := self._dataset.exists_after[1:].min()):
            raise CDSRError(f"{option('at', options.at)} is before any item exists: {pd.Timestamp(first)} UTC.")
        return at

    def _parts(self, request: Request) -> Iterator[slice]:
        # One part even for no users, so that the result has its columns.
        return (slice(start, start + self._batch_size) for start in range(0, len(request.rows) or 1, self._batch_size))

    def _stream(
        self,
        domain: str | None,
        top_k: int,
        users: Iterable[str] | None = None,
        history: Log | None = None,
        allow: Items | None = None,
        block: Items | None = None,
        **options: Any,
    ) -> tuple[Iterator[pd.DataFrame], dict[str, int]]:
        domains, checked = self._domain_indices(domain), validated(_Options, {"top_k": top_k, **options})
        request = self._request(users, history, checked)
        chosen = checked.exclude_seen
        exclude_seen = self._dataset.exclude_seen if chosen is None else self._dataset.seen_rule(chosen)
        barred, skipped = None, dict.fromkeys(_NOTICES, 0) | request.skipped
        for items, wanted in ((allow, True), (block, False)):
            if items is not None:
                listed, unknown = listed_items(self._catalogue, items, checked)
                barred = (listed != wanted) if barred is None else barred | (listed != wanted)
                skipped["unknown_listed"] += unknown
        columns = ItemColumns(self._dataset.tables, checked.item_columns)
        _report(skipped)
        frames = (
            self._top(request, part, domains, checked.top_k, exclude_seen, barred, columns)
            for part in self._parts(request)
        )
        return frames, skipped

    def _top(
        self,
        request: Request,
        part: slice,
        domains: list[int],
        top_k: int,
        exclude_seen: list[bool],
        barred: np.ndarray | None,
        columns: ItemColumns,
    ) -> pd.DataFrame:
        histories, catalogue = request.batch(part), self._catalogue
        times = self._scorer.present(histories) if request.at is None else np.full(len(histories), request.at)
        usable = np.zeros((len(catalogue.domains), len(histories)), dtype=bool)

        def scored(domain: int) -> tuple[Tensor, slice]:
            span = catalogue.span(domain)
            scores, usable[domain] = self._scorer.scores(
                histories, domain, exclude_seen[domain], times, request.askers[part]
            )
            if barred is not None:
                scores.masked_fill_(torch.from_numpy(barred[span]).to(scores.device), -torch.inf)
            return scores, span

        rows, ranks, items, values = best_of(map(scored, domains), top_k)
        fallback, item_domains = "trending" if self._scorer.clock else "popular", catalogue.item_domains[items]
        own = {
            "user_id": text(request.user_ids[part][rows]),
            "domain": text(np.array(self.domains)[item_domains]),
            "rank": ranks,
            "item_id": text(catalogue.item_ids[items]),
            "score": values,
            "source": text(np.where(usable[item_domains, rows], "model", fallback)),
        }
        return columns.frame(own, items)


def _from_parts(model: ModelRef, name: str, settings: dict[str, Any], files: list[Path], *parts: Any) -> Recommender:
    tables, weights, state, item_text = parts
    return Recommender(
        assembled(LayeredConfig(find_model(model), name, settings), tables, weights, state, item_text, serving=True),
        files,
        model,
    )


def _report(skipped: dict[str, int]) -> None:
    for kind, count in skipped.items():
        if count:
            logger.warning(_NOTICES[kind], f"{count:,}")
