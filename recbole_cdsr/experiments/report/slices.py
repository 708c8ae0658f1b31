"""A study's further tables: for people who are new to a domain, and for lists that are refreshed once a period."""

from collections.abc import Callable
from dataclasses import replace

import pandas as pd

from recbole_cdsr.data.targets import NEWCOMERS_IN_WORDS
from recbole_cdsr.experiments.report.statistics import Study, periods_table, results_table, transfer_table
from recbole_cdsr.experiments.report.tables import Table, results_cells, transfer_cells

_LIVE = "Each request has all events up to its time."
_REFRESHED = "Each list is made at the start of its period, and has no event or item from then on."


def _of_newcomers(study: Study) -> Study | None:
    is_newcomer = study.targets["is_newcomer"].to_numpy()
    if not is_newcomer.any() or is_newcomer.all():  # as in a cold start, whose main table is theirs
        return None
    ranks = study.ranks
    if study.lists is None:
        ranks = {variant: own[:, is_newcomer] for variant, own in ranks.items()}
    return replace(study, targets=study.targets[is_newcomer], ranks=ranks, refreshed=None)


def slice_frames(study: Study, columns: list[str]) -> dict[str, pd.DataFrame]:
    """By the names of their files. A frame is empty where the study has no such figures."""
    frames = {"newcomers": pd.DataFrame(), "newcomers_transfer": pd.DataFrame()}
    if newcomers := _of_newcomers(study):
        frames["newcomers"] = results_table(newcomers, columns)
        frames["newcomers_transfer"] = transfer_table(newcomers, columns[0])
    if study.edges:
        frames |= {"refreshed": pd.DataFrame(), "refreshed_periods": pd.DataFrame()}
    if study.refreshed:
        frames["refreshed"] = results_table(study.refreshed, columns)
        frames["refreshed_periods"] = periods_table(study.refreshed, list(dict.fromkeys(["MRR", *columns])))
    return frames


def with_slices(study: Study, frames: dict[str, pd.DataFrame], tables: dict[str, Table]) -> list[Table]:
    """The study's `tables`, which have their frames' names, each followed by its slices."""
    found = []
    for name, table in tables.items():
        if name == "results":
            found.append(_with_freshness(study, table))
            found += _refreshed_table(study, frames)
            found += _newcomers_table(study, frames["newcomers"], results_cells)
        elif name == "transfer":
            found.append(_with_freshness(study, table))
            found += _newcomers_table(study, frames["newcomers_transfer"], transfer_cells)
        else:
            found.append(table)
    return found


def _with_freshness(study: Study, table: Table) -> Table:
    if study.lists is not None:
        return replace(table, note=f"{_REFRESHED} Means are over lists, and `targets` counts lists. {table.note}")
    if not isinstance(study.protocol["split"], dict):
        return table
    return replace(table, title=f"{table.title}, with live events", note=f"{_LIVE} {table.note}")


def _refreshed_table(study: Study, frames: dict[str, pd.DataFrame]) -> list[Table]:
    if not study.refreshed:
        return []
    table = results_cells(f"{study.title}, with lists refreshed once a period", frames["refreshed"])
    note = _REFRESHED
    if len(study.refreshed.targets) < len(study.targets):
        note += f" Only the periods from {study.refreshed.edges[0]} on have this figure in every row."
    return [_as_slice(table, "refreshed", note)]


def _newcomers_table(study: Study, frame: pd.DataFrame, cells: Callable[[str, pd.DataFrame], Table]) -> list[Table]:
    if frame.empty:
        return []
    table = cells(f"{study.title}, for newcomers", frame)
    counts = {domain: study.targets["is_newcomer"][study.in_domain(domain)].sum() for domain in study.domains}
    targets = ", ".join(f"{count:,}" for count in counts.values())
    note = f"{NEWCOMERS_IN_WORDS} Their targets, by domain: {targets}."
    return [_with_freshness(study, _as_slice(table, "newcomers", note))]


def _as_slice(table: Table, kind: str, note: str) -> Table:
    """Without the seeds and the training time, which the main table has."""
    width = len(table.columns) - table.extras
    return replace(
        table,
        key=f"{kind}-{table.key}",
        note=f"{note} {table.note}",
        columns=table.columns[:width],
        rows=[row[:width] for row in table.rows],
        extras=0,
    )
