"""Recommendations from a saved run, in the user's own ids."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from recbole_cdsr.config.configurator import LayeredConfig
from recbole_cdsr.config.settings import validated
from recbole_cdsr.errors import CDSRError, option
from recbole_cdsr.ingest.cells import objects
from recbole_cdsr.ingest.ids import as_id
from recbole_cdsr.ingest.reading import Log, LogOptions, Sources
from recbole_cdsr.ingest.times import TimeOptions, parse_moment
from recbole_cdsr.model.registry import ModelRef, find_model, in_any_folder, portable
from recbole_cdsr.ranking.lister import Entries, Lister, ListRules
from recbole_cdsr.ranking.pipeline import Pipeline
from recbole_cdsr.ranking.reasons import Reasons
from recbole_cdsr.ranking.related import RelatedItems
from recbole_cdsr.ranking.rules import Filters
from recbole_cdsr.runs.assembly import RunParts
from recbole_cdsr.runs.folder import RunFolder
from recbole_cdsr.serving.audience import Audience, AudienceOptions, check_has_probabilities
from recbole_cdsr.serving.events import CheckedEvents, Events
from recbole_cdsr.serving.frames import ItemColumns, as_column
from recbole_cdsr.serving.histories import NOW, HistoryFinder, UserHistories
from recbole_cdsr.serving.list_options import ListOptions, PersonalOptions
from recbole_cdsr.serving.live import Clock, LiveRun, Observed
from recbole_cdsr.serving.locks import SharedLock
from recbole_cdsr.serving.observer import Observer
from recbole_cdsr.serving.questions import Question, batches_of
from recbole_cdsr.serving.similar import SimilarItems
from recbole_cdsr.serving.stored_items import Items, ListForUsers, Matches
from recbole_cdsr.serving.vectors import Vectors
from recbole_cdsr.serving.where import ItemFilters, conditions_of
from recbole_cdsr.storage import PathLike, refuse_overwriting, write_table

_NOTICES = {
    "unknown_items": "Skipped %s events whose items the model does not know.",
    "unknown_types": "Skipped %s events of types that the run does not know or leaves out.",
    "later_events": "Skipped %s events that are later than the moment asked about.",
    "incomplete_rows": "Skipped %s rows with a missing value.",
    "unknown_users": "%s of the users asked for are not stored in the run, and get the list for new users.",
    "unknown_listed": "Ignored %s unknown items in the allow and block lists.",
    "unknown_values": "No item has %s of the values that the filter names. Check their spelling.",
    "users_not_allowed": "%s of the users have no row in the allow table, and so get no items.",
    "trained_on_later_events": (
        "The run has trained on %s events from the moment asked about or later, so this result knows the future. "
        "To see what could have been recommended then, use a time split or a backtest."
    ),
}

logger = logging.getLogger(__name__)


class _HistoryOptions(LogOptions):
    at: Any = None
    append: bool = False


class RecommendOptions(_HistoryOptions, PersonalOptions):
    pass


class Recommender:
    """A finished run that answers requests. Make one with `load`.

    Several threads may use it at once. A call sees either all or nothing of what another one observes.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        run_files: Iterable[Path] = (),
        model: ModelRef | None = None,
        *,
        clock: Clock | None = None,
        quiet: bool = False,
        observed: Observed | None = None,
    ) -> None:
        self._model = in_any_folder(model) or portable(pipeline.config.model_class)
        self._run_files = [path.resolve() for path in run_files]
        self._batch_size = pipeline.batch_size
        self._clock, self._quiet = clock, quiet
        self._live, self._lock = LiveRun(pipeline, clock, observed), SharedLock()
        self._history_finder, self._observer = HistoryFinder(self._live), Observer(self._live, self._lock)
        self._kept_filters = ItemFilters(pipeline.dataset.tables)

    @classmethod
    def load(
        cls,
        run_dir: PathLike,
        model: ModelRef | None = None,
        use_gpu: bool = True,
        *,
        clock: Clock | None = None,
        quiet: bool = False,
    ) -> "Recommender":
        """Open a finished run.

        Args:
            run_dir: The run's folder.
            model: For a run of your own model, its class or its file.
            use_gpu: Use a GPU if there is one.
            clock: A function such as `time.time_ns`. With it, a request without `at` is made at the present time.
            quiet: Only count what a request skips, and do not log it.
        """
        folder = RunFolder(run_dir)
        pipeline = folder.load(model, {"use_gpu": use_gpu}, serving=True)
        return cls(pipeline, folder.table_files, model, clock=clock, quiet=quiet)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is put together from the run's parts and what has been observed, and so needs no folder."""
        config, parts = self._live.run.config, RunParts.of(self._live.run)
        with self._lock.shared():
            further = {"clock": self._clock, "quiet": self._quiet, "observed": self._live.observed()}
        return _from_parts, (self._model, config["dataset"], config.settings, self._run_files, parts, further)

    @property
    def domains(self) -> list[str]:
        return list(self._pipeline.catalogue.domains)

    @property
    def manifest(self) -> Mapping[str, Any]:
        """That of the run's data set."""
        return self._live.rules.manifest

    @property
    def last_time(self) -> int:
        """Of the latest event, stored or observed, in nanoseconds. A stray date is passed over."""
        return self._live.last_time

    @property
    def has_calendar_times(self) -> bool:
        return self._live.has_calendar_times

    def observe(
        self,
        events: Sources | None = None,
        items: Sources | None = None,
        *,
        item_vectors: Sources | None = None,
        **options: Any,
    ) -> dict[str, int]:
        """Take in new events and items, without training. They count from the next request on.

        If anything is refused, nothing changes.

        Args:
            events: A log, as a frame or a file. It is read as `update` reads it.
            items: New or changed items, likewise.
            item_vectors: Your own vectors for items.
            **options: `build`'s options for reading files.

        Returns:
            The counts that `update` prints.
        """
        return self._observer.observe(events, items, item_vectors, options)

    def forget(self, users: Any, until: int | None = None) -> dict[str, int]:
        """Remove users and their events. What the weights have learned from them stays.

        Args:
            users: Their ids.
            until: Their events up to this time cannot come back. It is in nanoseconds, and by default is that of the
                latest event.

        Returns:
            Counts of what was removed.
        """
        return self._observer.forget(users, until)

    # A server checks what it is sent, stores it, and adds it later, perhaps to another run.

    def check_events(self, rows: Sequence[Mapping[str, Any]], default_times: np.ndarray | int) -> CheckedEvents:
        """Read rows of a log as JSON gives them, and change nothing. A row without a time gets its default."""
        return self._observer.check_events(rows, default_times)

    def add_events(self, events: Events) -> dict[str, int]:
        """As `observe`, for checked events. Those that this run cannot take are left out and counted."""
        return self._observer.add_events(events)

    def check_items(self, rows: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
        """Read rows of an item file, and change nothing. The result is as `read_items` gives it, with all domains."""
        return self._observer.check_items(rows)

    def add_items(self, listing: pd.DataFrame) -> dict[str, int]:
        """As `add_events`, for checked items. Where an item has several rows, its last filled cells count."""
        return self._observer.add_items(listing)

    def prepare(self) -> None:
        """Do all the work that otherwise falls on the first event, the first new item and the first requests."""
        self._observer.prepare()
        with self._lock.shared():
            timelines = self._live.timelines
            stored = timelines.names_of(timelines.everyone()[:1])
            RelatedItems(self._live.index(), None, self._live.now()).chosen_with(
                int(self._pipeline.dataset.popularity.argmax())
            )
        self.answer([Question(user, self._domain_indices(None), 1, None) for user in [*stored, ""]])

    def question(self, user: Any, domain: str | None = None, top_k: int = 10, at: Any = None) -> Question:
        """One request for `answer`, checked as `recommend` checks it."""
        try:
            name = as_id(user, self._live.timelines.names)
        except CDSRError as problem:
            raise CDSRError(f"The user {str(user)[:80]!r} {problem}") from None
        if name is None:
            raise CDSRError("The user is missing.")
        top_k = validated(ListOptions, {"top_k": top_k}).top_k
        moment = None if at is None else self._moment(_HistoryOptions(at=at))
        return Question(name, self._domain_indices(domain), top_k, moment)

    def answer(self, questions: Sequence[Question]) -> list[list[dict[str, Any]]]:
        """For each, the rows that `recommend` gives. They are worked out together, which is far quicker."""
        answers: list[list[dict[str, Any]]] = [[] for _ in questions]
        with self._lock.shared():
            for domain, numbers in batches_of(questions, self._batch_size):
                asked = [questions[number] for number in numbers]
                moments = np.array([NOW if question.at is None else question.at for question in asked])
                users = self._history_finder.named(objects([question.user for question in asked]), moments)
                top_k = max(question.top_k for question in asked)
                best, columns = self._entries(users, slice(None), [domain], ListRules(top_k), Filters())
                entries = zip(*(column.tolist() for column in columns.values()), strict=True)
                for row, rank, entry in zip(best.rows.tolist(), best.ranks.tolist(), entries, strict=True):
                    if rank <= asked[row].top_k:
                        answers[numbers[row]].append(dict(zip(columns, entry, strict=True)))
        return answers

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
        """List the top items for stored users or for new histories.

        Args:
            domain: The domain to list. By default, each domain gets a list.
            top_k: The length of a list.
            users: Ids of stored users. By default, all.
            history: In place of `users`, a log of new histories.
            allow: Only these items: ids, (domain, id) pairs, or a table, which may have a row for each user.
            block: Never these items, in the same forms.
            **options: `merge_domains`, `where`, `max_per`, `seen`, `exclude_seen`, `reasons`, `at`, `append`,
                `item_columns`, and `build`'s options for reading a log. `at` is the moment of the request, by default
                the first at which every known event counts.

        Returns:
            The columns `user_id, domain, rank, item_id, score, source`. The frame's `attrs` count what was skipped.
        """
        with self._lock.shared():
            frames, notices = self._lists(domain, top_k, users, history, allow, block, **options)
            parts = list(frames)
        result = parts[0] if len(parts) == 1 else pd.concat(parts, ignore_index=True)
        result.attrs.update(notices)
        return result

    def write(self, output: PathLike | None, domain: str | None = None, top_k: int = 10, **arguments: Any) -> None:
        """Stream the result of `recommend` to a file.

        Args:
            output: A `.csv` or `.parquet` file, or None for CSV on standard output.
            domain: The domain to list. By default, each domain gets a list.
            top_k: The length of a list.
            **arguments: The other arguments of `recommend`.
        """
        self._refuse_overwriting(output, arguments)
        with self._lock.shared():
            frames, _ = self._lists(domain, top_k, **arguments)
            write_table(frames, output)

    def similar(
        self, item: Items, item_domain: str | None = None, domain: str | None = None, top_k: int = 10, **options: Any
    ) -> pd.DataFrame:
        """List the items that evidently go with an item.

        Args:
            item: An item's id, or several.
            item_domain: Its domain, where the id is in several.
            domain: The domain to list. By default, each domain gets a list.
            top_k: The most items in a list.
            **options: `merge_domains`, `where`, `max_per`, `allow`, `block`, `at` and `item_columns`, as in
                `recommend`.

        Returns:
            The columns `item_id, item_domain, domain, rank, similar_item_id, score`, and any `item_columns`.
        """
        with self._lock.shared():
            return pd.concat(self._similar(item, item_domain, domain, top_k=top_k, **options), ignore_index=True)

    def write_similar(self, output: PathLike | None, item: Items, **arguments: Any) -> None:
        """Write the result of `similar` to a file.

        Args:
            output: A `.csv` or `.parquet` file, or None for CSV on standard output.
            item: An item's id, or several.
            **arguments: The other arguments of `similar`.
        """
        self._refuse_overwriting(output, arguments | {"item": item})
        with self._lock.shared():
            write_table(self._similar(item, **arguments), output)

    def audience(
        self,
        item: Any = None,
        item_domain: str | None = None,
        domain: str | None = None,
        top_k: int = 200,
        **options: Any,
    ) -> pd.DataFrame:
        """List the users who are most likely to take an item, or anything in a domain, within the run's horizon.

        Args:
            item: The item's id.
            item_domain: Its domain, where the id is in several.
            domain: In place of `item`, a domain.
            top_k: The number of users.
            **options: `at`, and `seen`. That is "never" for those who have not had the item or the domain, and "only"
                for those who have.

        Returns:
            The columns `user_id, rank, score, domain, item_id`. For a domain, `item_id` is each user's likeliest item.
        """
        checked = validated(AudienceOptions, {"top_k": top_k, **options})
        if (item is None) == (domain is None) or (item is None and item_domain is not None):
            raise CDSRError(
                f"Give either {option('item')}, perhaps with {option('item_domain')}, or {option('domain')}."
            )
        with self._lock.shared():
            check_has_probabilities(self._pipeline)
            users, notices = self._histories(None, None, _HistoryOptions(at=checked.at))
            self._report(notices)
            if item is None:
                audience = Audience(self._pipeline, self._domain_indices(domain)[0], None, checked)
            else:
                item_id = self._available_item(item, item_domain, int(users.times.max(initial=0)))
                audience = Audience(self._pipeline, self._pipeline.catalogue.item_domains[item_id], item_id, checked)
            return audience.among(users, self._batches(users))

    def write_audience(self, output: PathLike | None, **arguments: Any) -> None:
        """Write the result of `audience` to a file.

        Args:
            output: A `.csv` or `.parquet` file, or None for CSV on standard output.
            **arguments: The arguments of `audience`.
        """
        self._refuse_overwriting(output, {})
        write_table([self.audience(**arguments)], output)

    def item_vectors(self, domain: str | None = None, at: Any = None) -> pd.DataFrame:
        """Give a vector for each item that the model knows. A score is its dot product with a query.

        Args:
            domain: Only this domain's items.
            at: Items that are delisted by this moment are left out.

        Returns:
            The columns `domain, item_id, v0, v1, …`.
        """
        with self._lock.shared():
            return Vectors(self._pipeline).of_items(self._domain_indices(domain), self._moment_or_now(at))

    def query_vectors(
        self,
        domain: str | None = None,
        *,
        users: Iterable[str] | None = None,
        history: Log | None = None,
        **options: Any,
    ) -> pd.DataFrame:
        """Give a vector for each history that has anything usable.

        Args:
            domain: Only the queries for this domain.
            users: Ids of stored users. By default, all.
            history: In place of `users`, a log of new histories.
            **options: `at`, `append`, and `build`'s options for reading a log.

        Returns:
            The columns `user_id, domain, v0, v1, …`.
        """
        with self._lock.shared():
            vectors = Vectors(self._pipeline)
            histories, notices = self._histories(users, history, validated(_HistoryOptions, options))
            self._report(notices)
            result = vectors.of_queries(histories, self._batches(histories), self._domain_indices(domain))
        result.attrs.update(notices)
        return result

    def export(
        self, output: PathLike | None, domain: str | None = None, queries: bool | None = None, **whose: Any
    ) -> None:
        """Write `item_vectors` or `query_vectors` to a file.

        Args:
            output: A `.csv` or `.parquet` file, or None for CSV on standard output.
            domain: Only this domain's vectors.
            queries: Whether to write queries. By default it does if `users`, `history` or `at` is given.
            **whose: The other arguments of `query_vectors`.
        """
        self._refuse_overwriting(output, whose)
        if queries is None:
            queries = "at" in whose
        if queries or whose.keys() & {"history", "users"}:
            write_table([self.query_vectors(domain, **whose)], output)
        else:
            write_table([self.item_vectors(domain, whose.get("at"))], output)

    @property
    def _pipeline(self) -> Pipeline:
        return self._live.pipeline

    def _lists(
        self,
        domain: str | None,
        top_k: int,
        users: Iterable[str] | None = None,
        history: Log | None = None,
        allow: Items | None = None,
        block: Items | None = None,
        **given: Any,
    ) -> tuple[Iterator[pd.DataFrame], dict[str, int]]:
        """All input is checked at once. The frames, one for each batch of users, are made as they are taken."""
        domains = self._domain_indices(domain)
        options = validated(RecommendOptions, {"top_k": top_k, **given})
        rules = options.list_rules(domain, self._item_filters())
        exclude_seen = options.excludes_seen(self._pipeline.dataset, domains)
        histories, notices = self._histories(users, history, options)
        where, notices["unknown_values"] = self._meeting(options.where)
        allowed = self._list_for(histories, allow, options)
        blocked = self._list_for(histories, block, options)
        notices["unknown_listed"] = sum(each.unknown_entries for each in (allowed, blocked) if each)
        notices["users_not_allowed"] = allowed.users_without_rows if allowed else 0
        columns = ItemColumns(self._pipeline.dataset.tables, options.item_columns)
        self._report(notices)
        reasons = None
        if options.reasons:
            reasons = Reasons(self._pipeline, self._live.index(), int(histories.times.min(initial=NOW)))

        def frames() -> Iterator[pd.DataFrame]:
            for batch in self._batches(histories):
                own_allowed = allowed.batch(batch) if allowed else None
                own_blocked = blocked.batch(batch) if blocked else None
                filters = Filters(exclude_seen, own_allowed, own_blocked, where, only_seen=options.seen == "only")
                entries, own = self._entries(histories, batch, domains, rules, filters, reasons)
                yield columns.frame({name: as_column(values) for name, values in own.items()}, entries.items)

        return frames(), notices

    def _entries(
        self,
        users: UserHistories,
        batch: slice,
        domains: list[int],
        rules: ListRules,
        filters: Filters,
        reasons: Reasons | None = None,
    ) -> tuple[Entries, dict[str, np.ndarray]]:
        """With the result's own columns."""
        pipeline, catalogue = self._pipeline, self._pipeline.catalogue
        lister = Lister(pipeline, users.batch(batch), users.times[batch], users.user_ids[batch], filters)
        entries = lister.entries(domains, rules)
        columns = {
            "user_id": users.names[batch][entries.rows],
            "domain": objects(catalogue.domains)[catalogue.item_domains[entries.items]],
            "rank": entries.ranks,
            "item_id": catalogue.item_ids[entries.items],
            "score": entries.scores,
            "source": np.where(entries.from_history, "model", "trending" if pipeline.clock else "popular"),
        }
        if reasons:
            columns["reason"], because_of = reasons(lister, entries)
            columns["because_of"] = np.where(because_of > 0, catalogue.item_ids[because_of], np.array(None))
        return entries, columns

    def _item_filters(self) -> ItemFilters:
        """They are kept until the catalogue changes."""
        if self._kept_filters.tables is not self._pipeline.dataset.tables:
            self._kept_filters = ItemFilters(self._pipeline.dataset.tables)
        return self._kept_filters

    def _meeting(self, where: Any) -> tuple[np.ndarray | None, int]:
        """Marks the item ids that qualify, and counts the values that no item has."""
        conditions = () if where is None else conditions_of(where)
        return self._item_filters().meeting(conditions) if conditions else (None, 0)

    def _histories(
        self, users: Iterable[str] | None, history: Log | None, options: _HistoryOptions
    ) -> tuple[UserHistories, dict[str, int]]:
        """With the count for each notice."""
        at = None if options.at is None else self._moment(options)
        if history is None:
            if options.append:
                append = option("append", True)
                raise CDSRError(f"{append} adds the events of a history to the stored ones. Give a history.")
            histories = self._history_finder.stored(users, at)
        elif users is not None:
            raise CDSRError("Give stored users or a history, not both.")
        elif not self._pipeline.model.takes_new_histories:
            raise CDSRError(f"{self._pipeline.model.name} is a model of user ids, and cannot take new histories.")
        else:
            reading = {key: getattr(options, key) for key in options.model_fields_set & LogOptions.model_fields.keys()}
            histories = self._history_finder.new(history, reading, at, options.append)
        notices = dict.fromkeys(_NOTICES, 0) | histories.skipped
        if at is not None:
            notices["trained_on_later_events"] = self._live.run.events_trained_on_from(at)
        return histories, notices

    def _moment_or_now(self, at: Any) -> int:
        if at is None:
            return self._live.now()
        moment = self._moment(_HistoryOptions(at=at))
        self._report({"trained_on_later_events": self._live.run.events_trained_on_from(moment)})
        return moment

    def _moment(self, options: _HistoryOptions) -> int:
        """What the request leaves open is as it was in the data set's logs. A number is never in a layout of dates."""
        built = self._live.rules.choices
        is_text = isinstance(options.at, str) and not options.at.isdecimal()
        size_tells_unit = self.has_calendar_times
        spelling = TimeOptions(
            time_unit=options.time_unit or (None if size_tells_unit else built.get("time_unit")),
            time_format=options.time_format if is_text else None,
            timezone=options.timezone or built.get("timezone"),
            day_first=built.get("day_first") if options.day_first is None else options.day_first,
        )
        at = parse_moment(options.at, spelling, option("at"))
        first = self._pipeline.rules.availability.first_moment
        if at <= first:
            raise CDSRError(f"{option('at', options.at)} is before any item exists: {pd.Timestamp(first)} UTC.")
        return at

    def _list_for(self, users: UserHistories, items: Items | None, options: LogOptions) -> ListForUsers | None:
        if items is None:
            return None
        return ListForUsers(self._matches(items, options), users.names, self._pipeline.catalogue.n_items)

    def _matches(self, items: Items, options: LogOptions) -> Matches:
        """Of an allow or block list, which may have the column names that the build was given."""
        live = self._live
        return live.items.stored.matches(items, options.also_as_built(live.rules.choices), users=live.timelines.names)

    def _similar(
        self,
        item: Items,
        item_domain: str | None = None,
        domain: str | None = None,
        allow: Items | None = None,
        block: Items | None = None,
        at: Any = None,
        **given: Any,
    ) -> Iterator[pd.DataFrame]:
        options, moment = validated(ListOptions, given), self._moment_or_now(at)
        similar = SimilarItems(self._live, moment)
        items = similar.asked(self._live.items.stored.matches(item, domain=item_domain), item_domain)
        barred = self._pipeline.rules.availability.is_unavailable(slice(None), moment)
        where, unknown_values = self._meeting(options.where)
        self._report({"unknown_values": unknown_values})
        if where is not None:
            barred = barred | ~where
        if allow is not None:
            barred = barred | ~self._listed_for_everyone(allow, "allow")
        if block is not None:
            barred = barred | self._listed_for_everyone(block, "block")
        columns = ItemColumns(self._pipeline.dataset.tables, options.item_columns)
        rules = options.list_rules(domain, self._item_filters())
        return similar.frames(items, self._domain_indices(domain), rules, barred, columns)

    def _available_item(self, item: Any, domain: str | None, moment: int) -> int:
        matches = self._live.items.stored.matches([item], domain=domain)
        matches.check_one_each(domain)
        if len(matches.items) != 1:
            raise CDSRError(f"{option('item', item)} does not name one item.")
        if self._pipeline.rules.availability.is_unavailable(matches.items, moment).any():
            raise CDSRError(f"The item {item!r} is not available at {pd.Timestamp(moment).floor('s')} UTC.")
        return int(matches.items[0])

    def _listed_for_everyone(self, items: Items, name: str) -> np.ndarray:
        matches = self._matches(items, LogOptions())
        if matches.is_personal.any():
            raise CDSRError(f"Similar items are the same for every user. Give {option(name)} without a user column.")
        self._report({"unknown_listed": int((matches.counts == 0).sum())})
        return np.bincount(matches.items, minlength=self._pipeline.catalogue.n_items) > 0

    def _domain_indices(self, domain: str | None) -> list[int]:
        if domain is None:
            return list(range(len(self.domains)))
        return [self._pipeline.catalogue.domain_index(str(domain))]

    def _batches(self, users: UserHistories) -> Iterator[slice]:
        # One batch even for no users, so that the result has its columns.
        return (slice(start, start + self._batch_size) for start in range(0, len(users) or 1, self._batch_size))

    def _refuse_overwriting(self, output: PathLike | None, arguments: dict[str, Any]) -> None:
        inputs = [arguments.get(name) for name in ("history", "users", "item", "allow", "block")]
        refuse_overwriting(output, [*inputs, *self._run_files])

    def _report(self, notices: dict[str, int]) -> None:
        for kind, count in notices.items():
            if count and not self._quiet:
                logger.warning(_NOTICES[kind], f"{count:,}")


def _from_parts(
    model: ModelRef, name: str, settings: dict[str, Any], files: list[Path], parts: RunParts, further: dict[str, Any]
) -> Recommender:
    config = LayeredConfig(find_model(model), name, settings)
    return Recommender(parts.assembled(config, serving=True), files, model, **further)
