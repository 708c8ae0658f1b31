"""RecBole's ready-split session files, in which a row is a history and its target, and has no time."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from recbole_cdsr.datasets.atomic import CONTEXT, NANOSECONDS, TRAIN, Tables
from recbole_cdsr.datasets.item_table import check_item_count
from recbole_cdsr.errors import CDSRError
from recbole_cdsr.ingest.cells import Cells, values_of
from recbole_cdsr.ingest.columns import Wanted, plain, plain_names
from recbole_cdsr.ingest.ids import read_ids
from recbole_cdsr.ingest.tables import TableOptions, read_table


@dataclass(frozen=True)
class _Window:
    user: str
    items: list[str]
    """The history, and then the target."""


@dataclass(frozen=True)
class _WantedInSessions(Wanted):
    """The role `history` is the column that has the item column's name and then `list_suffix`."""

    list_suffix: str = "_list"

    def candidates(self, role: str, header: Sequence[object]) -> list[int]:
        names = plain_names(header)
        if role == "history":
            wanted = [names[item] + plain(self.list_suffix) for item in self.candidates("item", header)]
            return [position for position, name in enumerate(names) if name in wanted]
        found = super().candidates(role, header)
        if role == "user" and not found and not self.options.user_column:
            return [position for position, name in enumerate(names) if name == "sessionid"]
        return found

    def refuse_sequences(self, header: Sequence[object], source: object) -> None:
        histories = self.candidates("history", header)
        super().refuse_sequences([name for position, name in enumerate(header) if position not in histories], source)


def read_sessions(
    name: str, files: Mapping[int, Path], options: TableOptions, list_suffix: str, seq_separator: str
) -> Tables | None:
    """`files` has the file of each split. None if they have no histories, and so are plain logs."""
    wanted = _WantedInSessions(["user", "item"], ["history"], options, list_suffix=list_suffix)
    tables = {split: read_table(path, wanted, options, Counter()) for split, path in files.items()}
    without_histories = [files[split] for split, table in tables.items() if "history" not in table]
    if len(without_histories) == len(files):
        return None
    if without_histories:
        raise CDSRError(f"{without_histories[0]} has no column of histories, such as item_id_list, as the others have.")

    windows = {split: list(_windows(table, seq_separator)) for split, table in tables.items()}
    for split, path in files.items():
        if not windows[split]:
            raise CDSRError(f"{path} holds no events.")
    windows[TRAIN] = _joined_up(windows[TRAIN])
    wanted.check_count(sum(len(window.items) for each in windows.values() for window in each), name)
    return _as_tables(name, windows)


def _ids(cells: Cells) -> list[str]:
    ids = read_ids(cells)
    cells.refuse(ids.codes < 0, "is missing.")
    return ids.names[ids.codes].tolist()


def _windows(table: Mapping[str, Cells], seq_separator: str) -> Iterator[_Window]:
    histories = table["history"]
    tokens = histories.values.to_pandas().str.split(seq_separator, regex=False).explode().dropna()
    tokens = tokens[tokens.str.strip() != ""]
    rows = tokens.index.to_numpy()
    earlier = _ids(Cells(values_of(tokens.astype("str")), "item", lambda position: histories.locate(rows[position])))
    starts = np.searchsorted(rows, np.arange(len(histories.values) + 1)).tolist()
    for row, (user, target) in enumerate(zip(_ids(table["user"]), _ids(table["item"]), strict=True)):
        yield _Window(user, [*earlier[starts[row] : starts[row + 1]], target])


def _joined_up(windows: list[_Window]) -> list[_Window]:
    """RecBole trains on the last item of each row, and we train on every item of a window.

    So the rows `a → b`, `a b → c` and, cut to two items, `b c → d` become the one window `a b c d`.
    """
    longest_history = max(len(window.items) for window in windows) - 1
    # RecBole's own session files give each row a new id, which then cannot tell whose rows belong together.
    by_user = len({window.user for window in windows}) < len(windows)
    joined: dict[int, _Window] = {}  # by the row that began it
    open_ends: defaultdict[tuple[str, ...], list[_Window]] = defaultdict(list)  # by owner and latest items
    for row in sorted(range(len(windows)), key=lambda row: len(windows[row].items)):
        user, items = windows[row].user, windows[row].items
        owner = user if by_user else ""
        if continued := open_ends.get((owner, *items[:-1])):
            window = continued.pop()
            window.items.append(items[-1])
        else:
            window = joined[row] = _Window(user, list(items))
        open_ends[(owner, *items[-max(longest_history, 1) :])].append(window)
    return [joined[row] for row in sorted(joined)]


def _as_tables(name: str, windows_by_split: Mapping[int, list[_Window]]) -> Tables:
    windows = [window for each in windows_by_split.values() for window in each]
    splits = np.repeat(list(windows_by_split), [len(each) for each in windows_by_split.values()]).astype(np.int8)
    lengths = np.array([len(window.items) for window in windows])
    user_codes, users = pd.factorize(pd.Index([window.user for window in windows], dtype="str"))
    item_codes, item_ids = pd.factorize(
        pd.Index([item for window in windows for item in window.items], dtype="str"), sort=True
    )
    check_item_count(len(item_ids))

    roles = np.repeat(np.where(splits == TRAIN, TRAIN, CONTEXT), lengths).astype(np.int8)
    roles[lengths.cumsum() - 1] = splits
    events = pd.DataFrame(
        {
            "user": np.repeat(user_codes, lengths),
            "item": item_codes,
            "time": np.arange(len(item_codes)) * NANOSECONDS,  # a counter, under which all training comes first
            "split": roles,
            "sequence": np.repeat(np.arange(len(windows)), lengths),
        }
    )
    manifest = {
        "description": "Read from RecBole's ready-split session files.",
        "settings": {"eval_args": {"split": "given"}},
        "ties": {"order": "file"},
        "counts": {"rows read": len(events), "events kept": len(events)},
    }
    return Tables([name], users, pd.DataFrame({"domain": 0, "item_id": item_ids}), events, manifest)
