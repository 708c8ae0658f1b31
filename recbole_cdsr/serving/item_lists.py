"""Allow and block lists, as items of a run's catalogue."""

import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from recbole_cdsr.data.sequences import Catalogue
from recbole_cdsr.logs.item_lists import read_item_list
from recbole_cdsr.logs.reading import LogOptions

Items = Iterable[str | tuple[str, str]] | os.PathLike[str]


def listed_items(catalogue: Catalogue, items: Items, options: LogOptions) -> tuple[np.ndarray, int]:
    """Which item ids are in the list, and how many of its entries are unknown. A bare id is of any domain."""
    if isinstance(items, os.PathLike):
        items = read_item_list(Path(items), options.encoding)
    entries = [
        entry if isinstance(entry, tuple) else (None, entry) for entry in ([items] if isinstance(items, str) else items)
    ]
    pairs = [
        (n, index, str(item))
        for n, (domain, item) in enumerate(entries)
        for index in (range(len(catalogue.domains)) if domain is None else [catalogue.domain_index(str(domain))])
    ]
    table = pd.DataFrame(pairs, columns=["entry", "domain", "item"])
    found = catalogue.lookup(table["domain"].to_numpy(np.int64), table["item"].to_numpy(object))
    listed = np.bincount(found, minlength=catalogue.n_items) > 0
    return listed, len(entries) - table["entry"][found > 0].nunique()
