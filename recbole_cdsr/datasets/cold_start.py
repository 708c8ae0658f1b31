"""The cold-start protocol: some users lose their history in a domain, and are tested on that domain.

The hidden events are taken out of the data set, so that no graph, count or history can have them. With `b` as the
cold domain:

    events   a1     b1      a2     b2      a3
    role     train  hidden  train  target  dropped, as it comes after the target
"""

import hashlib
from dataclasses import replace
from typing import Annotated

import numpy as np
import pandas as pd
from pydantic import Field

from recbole_cdsr.config.layers import layered
from recbole_cdsr.config.settings import ListOf, Seed, Settings
from recbole_cdsr.datasets.atomic import TEST, TRAIN, VALID, Tables
from recbole_cdsr.datasets.event_types import is_target
from recbole_cdsr.errors import CDSRError, option
from recbole_cdsr.ingest.ids import domain_numbers
from recbole_cdsr.ingest.reading import Name


class ColdStart(Settings):
    cold_start: Annotated[ListOf[Name], Field(min_length=1)]
    """The domains. Each has cold users of its own."""
    cold_share: Annotated[float, Field(gt=0, lt=1)] = 0.2
    """Of the users, for each domain. Half of them validate, and half test."""
    cold_seed: Seed = 0


def _lots(users: pd.Index, seed: int) -> np.ndarray:
    """A number from 0 to 1 for each user, which depends on nothing but the id and the seed."""
    digests = (hashlib.blake2b(f"cold\t{seed}\t{user}".encode(), digest_size=4).digest() for user in users)
    return np.frombuffer(b"".join(digests), "<u4") / 2**32


def _check(tables: Tables, domain_count: int, share: float) -> None:
    split = tables.manifest["settings"].get("eval_args", {}).get("split", "leave_one_out")
    if split != "leave_one_out":
        raise CDSRError(
            f"{option('cold_start')} makes a split of its own, and this data set has one already. "
            "Build it from the logs, with no other split."
        )
    if len(tables.domains) < 2:
        raise CDSRError(f"{option('cold_start')} needs a second domain, in which the cold users have their history.")
    if domain_count * share > 1:
        most = option("cold_share", 100 // domain_count / 100)
        raise CDSRError(f"A user is cold in one domain at most. With {domain_count} domains, give {most} or less.")


def _last_of_each_user(marked: np.ndarray, tables: Tables) -> np.ndarray:
    """For each event, the position of its user's last marked event, or -1."""
    users = tables.events["user"].to_numpy()
    last = np.full(len(tables.users), -1)
    np.maximum.at(last, users[marked], np.flatnonzero(marked))
    return last[users]


def _targets_and_histories(tables: Tables, in_domain: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Marks each user's last target in the domain, and their events in other domains that come before it."""
    events = tables.events
    can_be_target = is_target(events["event"].to_numpy(), tables.manifest) if "event" in events else True
    last = _last_of_each_user(in_domain & can_be_target, tables)
    positions = np.arange(len(events))
    is_before = positions < last
    if tables.manifest["ties"]["order"] == "hash":  # the lines of an order do not predict each other
        times = events["time"].to_numpy()
        is_before &= times < times[last]
    return positions == last, is_before & ~in_domain


def _with_only(tables: Tables, events: pd.DataFrame) -> Tables:
    """An item that only hidden events had would give them away, as a candidate and as a row of weights."""
    is_kept = np.bincount(events["item"], minlength=len(tables.items)) > 0
    if "listed" in tables.items:
        is_kept |= tables.items["listed"].to_numpy()
    return replace(
        tables,
        items=tables.items[is_kept].reset_index(drop=True),
        events=events.assign(item=(is_kept.cumsum() - 1)[events["item"]]).reset_index(drop=True),
        vectors=None if tables.vectors is None else tables.vectors[is_kept],
    )


def _described(tables: Tables, choices: ColdStart, names: list[str], kept: int) -> dict[str, object]:
    manifest = tables.manifest
    counts = dict(manifest["counts"])
    counts["cold start"] = counts.pop("events kept") - kept
    counts["events kept"] = kept
    description = (
        f"Cold start: each target is in {' or '.join(names)}, of a user whose history there is hidden "
        f"({100 * choices.cold_share:g}% of users for each domain, seed {choices.cold_seed})."
    )
    return manifest | {
        "description": f"{manifest.get('description', '')} {description}".strip(),
        "settings": layered(manifest["settings"], {"eval_args.split": "given"}),
        "cold_start": choices.model_dump(),
        "counts": counts,
    }


def with_cold_start(tables: Tables, choices: ColdStart) -> Tables:
    """The data set with a ready-made split, in which each cold user has one target. All other users' events train."""
    cold_domains = np.unique(domain_numbers(choices.cold_start, tables.domains))
    _check(tables, len(cold_domains), choices.cold_share)
    events = tables.events
    domains = tables.items["domain"].to_numpy()[events["item"]]
    # From 0 to 1 for the first domain's cold users, from 1 to 2 for the second's, and so on.
    lots = _lots(tables.users, choices.cold_seed)[events["user"]] / choices.cold_share
    roles = np.full(len(events), TRAIN)
    is_kept = np.ones(len(events), dtype=bool)
    for place, domain in enumerate(cold_domains):
        targets, histories = _targets_and_histories(tables, domains == domain)
        has_history = _last_of_each_user(histories, tables) >= 0
        is_cold = (np.floor(lots) == place) & has_history
        is_kept &= ~is_cold | targets | histories
        held_out = is_cold & targets
        roles[held_out] = np.where(lots[held_out] < place + 0.5, VALID, TEST)

    for domain in cold_domains:
        if len(np.unique(roles[is_kept & (domains == domain)])) < 3:
            raise CDSRError(
                f"Too few users have an event in '{tables.domains[domain]}' after one in another domain, for some to "
                f"train, some to validate and some to test. Try another {option('cold_share')}."
            )
    manifest = _described(tables, choices, [tables.domains[domain] for domain in cold_domains], int(is_kept.sum()))
    return _with_only(replace(tables, manifest=manifest), events.assign(split=roles)[is_kept])
