"""Building a data set from logs."""

import logging
from collections.abc import Container, Mapping
from pathlib import Path
from typing import Any

from recbole_cdsr.config.properties import PROPERTIES
from recbole_cdsr.config.settings import validated
from recbole_cdsr.datasets import atomic
from recbole_cdsr.datasets.assembly import BuildOptions, from_logs
from recbole_cdsr.datasets.atomic import TEST, TRAIN, VALID, Tables
from recbole_cdsr.datasets.c2dsr import read_c2dsr
from recbole_cdsr.datasets.cold_start import ColdStart, with_cold_start
from recbole_cdsr.datasets.from_journal import journal_among, refuse_a_table_without_a_url, with_databases
from recbole_cdsr.datasets.item_table import left_behind, with_items, with_vectors
from recbole_cdsr.datasets.merging import with_posted_items
from recbole_cdsr.datasets.named import NAMED, dataset_settings, open_dataset
from recbole_cdsr.datasets.reading_rules import with_choices
from recbole_cdsr.errors import ON_COMMAND_LINE, CDSRError, option, unknown
from recbole_cdsr.ingest.item_files import read_items, read_vectors, with_text
from recbole_cdsr.ingest.reading import Logs, Sources
from recbole_cdsr.storage import PathLike, contents, read_yaml

_ONLY_FOR_ITEM_FILES = {"text_columns", "item_conflicts", "item_file_id", "item_file_columns"}
_FOR_ITEM_FILES = _ONLY_FOR_ITEM_FILES | {
    *("item_column", "domain_column", "encoding", "separator", "drop_incomplete"),
    *("time_unit", "time_format", "timezone"),
}

logger = logging.getLogger(__name__)


def _copy_of(name: str, data_path: Path) -> Tables:
    tables = open_dataset(name, data_path)
    events, counts = len(tables.events), tables.manifest.get("counts", {})
    if counts.get("rows read", events) > events:
        logger.warning(
            "Rows were left out when %s was built. A listed item that lost all its events then counts as a new "
            "product. To leave such items out, build from the logs.",
            name,
        )
    tables.manifest |= {
        "settings": dataset_settings(name, data_path),
        "counts": {"rows read": events, "events kept": events},
    }
    return tables


def _warn_of_moves(tables: Tables) -> None:
    left = left_behind(tables.items, tables.items[tables.items["listed"]])
    if len(left):
        logger.warning(
            "%s items, such as %r in %s, have events in one domain and are listed only in another. They are "
            "recommended in both. If they have moved, list them in the old domain too, with an available_until.",
            f"{len(left):,}",
            left["item_id"].iat[0],
            tables.domains[left["domain"].iat[0]],
        )


def build(
    name: str,
    domains: Mapping[str, Logs] | None = None,
    *,
    log: Logs | None = None,
    table: str | None = None,
    valid: Sources | None = None,
    test: Sources | None = None,
    c2dsr: PathLike | None = None,
    dataset: str | None = None,
    items: Sources | None = None,
    item_vectors: Sources | None = None,
    preset: str | None = None,
    data_path: PathLike = "dataset_atomic",
    replace: bool = False,
    **options: Any,
) -> dict[str, int]:
    """Turn logs into a data set.

    Give one of `domains`, `log`, `c2dsr` and `dataset`. A log is a file, a folder of parts, a DataFrame or the URL of a
    database.

    Args:
        name: The data set's name, which is also that of its folder.
        domains: A log for each domain, by the domain's name.
        log: One log for all domains. Without a domain column, it makes a data set of one domain.
        table: The table or view to read from a database. The default is `events`.
        valid: The validation events of a ready-made split. The main log is then the training part.
        test: The test events of a ready-made split.
        c2dsr: A folder in the format of C2DSR's release.
        dataset: A data set whose events and protocol are copied.
        items: A table with a row for each item, or a mapping from domains to such tables.
        item_vectors: Your own vectors for items, in the same forms.
        preset: A paper's preprocessing, `abxi` or `ca-cdsr`.
        data_path: The folder of data sets.
        replace: Replace the data set if it exists.
        **options: For reading files: `user_column`, `item_column`, `time_column`, `domain_column`, `event_column`,
            `columns`, `layout`, `separator`, `encoding`, `time_unit`, `time_format`, `timezone`, `missing_ids`,
            `drop_incomplete`, `quantity_column`, `return_column`, `ignore_events`, `insist`, `item_file_id`,
            `item_file_columns`, `text_columns` and `item_conflicts`. For filters: `min_rating`, `rating_column`,
            `duplicates`, `users`, `min_item_events`, `min_user_events`, `min_domain_events`, `max_length` and
            `single_pass`. For the protocol: `target_events`, `ties`, `tie_seed`, `split_dates`, `split_column`,
            `cold_start`, `cold_share` and `cold_seed`.

    Returns:
        How many rows each step read, left out or kept.
    """
    atomic.check_name(name)
    folder = Path(data_path, name)
    if name.lower() in NAMED:
        raise CDSRError(f"'{name}' is the name of a data set that comes with the package. Choose another.")
    taken = CDSRError(f"{folder} already exists. Replace it with {option('replace', True)}.")
    if atomic.exists(folder) and not replace:
        raise taken
    if others := contents(folder) - atomic.built_files(folder):
        raise CDSRError(
            f"{folder} holds files that no build wrote, such as {min(others)}. Move them, or use another name."
        )
    if sum(source is not None for source in (domains, log, c2dsr, dataset)) != 1:
        each_domain = option("domain" if ON_COMMAND_LINE.get() else "domains")
        raise CDSRError(
            f"Give one of: {each_domain} with each domain's log, {option('log')} with one log, "
            f"{option('dataset')} with a data set to copy, or {option('c2dsr')} with a folder."
        )
    presets = read_yaml(PROPERTIES / "preprocessing.yaml")
    if preset and preset.lower() not in presets:
        raise unknown("preset", preset, presets)
    given_cold = {key: options.pop(key) for key in ColdStart.model_fields if key in options}
    cold = validated(ColdStart, given_cold) if given_cold else None
    choices = validated(BuildOptions, (presets[preset.lower()] if preset else {}) | options)
    if choices.text_columns and items is None:
        raise CDSRError(f"{option('text_columns')} names columns of an item file. Give one with {option('items')}.")
    refuse_a_table_without_a_url(table, log, domains, valid, test)

    journal = None
    if c2dsr is None and dataset is None:
        # First, so that a fault in a small item file does not wait for a large log.
        listing = None if items is None else with_text(read_items(items, choices), choices)
        logs = with_databases({TRAIN: log if domains is None else domains, VALID: valid, TEST: test}, table, {})
        journal = journal_among(logs[TRAIN])
        tables = from_logs(name, logs, choices, ask_about_types=True)
        stored: Container[str] = ()
    else:
        allowed = _FOR_ITEM_FILES if items is not None or item_vectors is not None else set()
        if options.keys() - allowed or preset or valid is not None or test is not None:
            raise CDSRError(
                f"{option('dataset' if c2dsr is None else 'c2dsr')} keeps the events and the split as they are, "
                "and takes no other choices than those for items."
            )
        tables = _copy_of(str(dataset), Path(data_path)) if c2dsr is None else read_c2dsr(Path(c2dsr))
        stored = set(tables.items["item_id"])
        listing = None if items is None else with_text(read_items(items, choices, stored), choices)
    if listing is not None:
        tables = with_items(tables, listing)
        tables.manifest = with_choices(tables.manifest, choices.model_dump(include=_ONLY_FOR_ITEM_FILES))
        _warn_of_moves(tables)
    if journal:
        tables = with_posted_items(tables, journal, choices)
    if item_vectors is not None:
        tables = with_vectors(tables, *read_vectors(item_vectors, choices, stored))
    if cold:
        tables = with_cold_start(tables, cold)
    if not atomic.write(tables, folder, replace=replace):  # another build was quicker
        raise taken
    return tables.manifest["counts"]
