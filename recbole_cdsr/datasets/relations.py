"""Relations between items and other entities, in RecBole's .kg and .link files."""

from collections import Counter
from collections.abc import Container, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from recbole_cdsr.config.settings import validated
from recbole_cdsr.datasets.atomic import Relations, Tables, atomic_file
from recbole_cdsr.datasets.demo import generate_demo
from recbole_cdsr.datasets.item_table import KEY, numbered
from recbole_cdsr.errors import CDSRError
from recbole_cdsr.ingest.columns import Wanted, plain
from recbole_cdsr.ingest.ids import read_ids
from recbole_cdsr.ingest.tables import TableOptions, read_table

MAX_ROWS = 30_000_000
_COLUMNS = {".kg": (("head_id", "relation_id", "tail_id"), ()), ".link": (("item_id", "entity_id"), ("domain",))}


class _NamedColumns(Wanted):
    """No option renames these columns."""

    def candidates(self, role: str, header: Sequence[object]) -> list[int]:
        return [index for index, name in enumerate(header) if plain(str(name)[:200]) == plain(role)]

    def check_count(self, rows: int, source: object) -> None:
        if rows > MAX_ROWS:
            raise CDSRError(f"{source} passes the limit of {MAX_ROWS:,} rows. Keep those near the data set's items.")

    def resolve(self, header: Sequence[object], source: object) -> dict[str, int]:
        found = {role: self.candidates(role, header) for role in (*self.roles, *self.optional)}
        if not self.is_header(header) or any(len(positions) > 1 for positions in found.values()):
            names = ", ".join(str(name)[:40] for name in header[:40])
            raise CDSRError(
                f"{source} needs a header with one each of {', '.join(self.roles)}. Columns found: {names}."
            )
        return {role: positions[0] for role, positions in found.items() if positions}


def _read(path: Path, options: TableOptions, stored: Container[str]) -> pd.DataFrame:
    columns = {}
    for role, cells in read_table(path, _NamedColumns(*_COLUMNS[path.suffix], options), options, Counter()).items():
        ids = read_ids(cells, stored)
        cells.refuse(ids.codes < 0, "is missing.")
        columns[role] = pd.array(ids.names, "str").take(ids.codes)
    return pd.DataFrame(columns)


def linked_items(relations: Relations, tables: Tables) -> pd.DataFrame:
    """Each `entity_id` with the row of an `item` that it stands for. Links to unknown items are left out."""
    links = relations.links
    if "domain" in links:
        links = numbered(links, tables.domains, tables.items)
    linked = links.merge(tables.items[KEY].reset_index(names="item"))
    for item in linked["item_id"][linked.groupby(list(links))["item"].transform("nunique") > 1][:1]:
        raise CDSRError(f"Several domains have an item {item!r}. Say which is meant in a column named domain.")
    return linked[["entity_id", "item"]].drop_duplicates()


def find_relations(model: str, tables: Tables, folder: Path, reading: Mapping[str, Any]) -> Relations:
    """Those in the data set's folder, for a model that cannot do without."""
    triples_file, links_file = files = [atomic_file(folder, suffix) for suffix in _COLUMNS]
    missing = [path.name for path in files if not path.is_file()]
    if len(missing) == len(files) and folder.name == "demo" and (planted := generate_demo().relations):
        return planted  # a folder that an earlier release made has no such files
    if missing:
        raise CDSRError(
            f"{model} needs relations between items, and {folder} has no {' or '.join(missing)}. Save them there as "
            f"RecBole's atomic files: head_id, relation_id and tail_id in {triples_file.name}, and item_id and "
            f"entity_id in {links_file.name}."
        )
    options = validated(TableOptions, {"encoding": reading.get("encoding") or "utf-8"})
    stored = set(tables.items["item_id"])
    relations = Relations(_read(triples_file, options, stored), _read(links_file, options, stored))
    try:
        linked = linked_items(relations, tables)
    except CDSRError as problem:
        raise CDSRError(f"{links_file}: {problem}") from None
    if not len(linked):
        raise CDSRError(
            f"No item_id in {links_file} is an item of the data set, such as {tables.items['item_id'][0]!r}."
        )
    if not relations.triples[["head_id", "tail_id"]].isin(set(linked["entity_id"])).any(axis=None):
        raise CDSRError(f"No row of {triples_file} has an entity that {links_file.name} gives an item of the data set.")
    return relations
