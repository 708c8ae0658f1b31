"""The choices that leave events out of a data set."""

from collections import Counter
from collections.abc import Callable
from typing import Literal

import numpy as np
import pandas as pd

from recbole_cdsr.config.settings import Count, Natural, Settings


class FilterOptions(Settings):
    min_rating: float | None = None
    duplicates: Literal["keep", "exact", "first", "last"] = "keep"
    users: Literal["everyone", "in_all_domains"] = "everyone"
    min_item_events: Natural = 0
    min_user_events: Natural = 0
    min_domain_events: Natural = 0
    max_length: Count | None = None
    single_pass: bool = False


def _counts(codes: pd.Series) -> np.ndarray:
    return np.bincount(codes)[codes]


def _fewest_in_a_domain(events: pd.DataFrame, n_domains: int) -> np.ndarray:
    """For each event, its user's number of events in the domain where they have fewest."""
    users, domains = events["user"].to_numpy(), events["domain"].to_numpy()
    size = users.max(initial=0) + 1
    return np.min([np.bincount(users[domains == domain], minlength=size) for domain in range(n_domains)], axis=0)[users]


def apply_filters(events: pd.DataFrame, options: FilterOptions, n_domains: int, dropped: Counter[str]) -> pd.DataFrame:
    """Filter events that are in order, and count in `dropped` what each step leaves out."""

    def keep(reason: str, wanted: object, rule: Callable[[], np.ndarray | pd.Series]) -> None:
        nonlocal events
        if wanted:
            kept = np.asarray(rule())
            dropped[reason] += int((~kept).sum())
            events = events[kept]

    def keep_users_with(least: int, reason: str) -> None:
        keep(reason, least, lambda: _fewest_in_a_domain(events, n_domains) >= least)

    threshold = options.min_rating
    overlap = 1 if options.users == "in_all_domains" else 0
    keep(f"rating below {threshold}", threshold is not None, lambda: events["rating"] >= threshold)
    same = ["user", "item", "time"] if options.duplicates == "exact" else ["user", "item"]
    if "event" in events:
        same.append("event")
    which = "last" if options.duplicates == "last" else "first"
    keep("duplicates", options.duplicates != "keep", lambda: ~events.duplicated(same, keep=which))
    per_item, per_user, per_domain = options.min_item_events, options.min_user_events, options.min_domain_events
    while True:
        before = len(events)
        keep_users_with(overlap, "users not in all domains")
        keep(f"items with fewer than {per_item} events", per_item, lambda: _counts(events["item"]) >= per_item)
        keep(
            f"before a user's latest {options.max_length} events",
            options.max_length,
            lambda: events.groupby("user").cumcount(ascending=False) < options.max_length,
        )
        keep(f"users with fewer than {per_user} events", per_user, lambda: _counts(events["user"]) >= per_user)
        keep_users_with(per_domain, f"users with fewer than {per_domain} events in a domain")
        keep_users_with(overlap, "users not in all domains")
        if options.single_pass or len(events) == before:
            return events
