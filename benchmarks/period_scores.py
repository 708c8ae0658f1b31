"""How lists that stand for a period are scored. It needs only pandas, so that RecTools' environment can import it."""

import numpy as np
import pandas as pd

TOP_K = 10
LIST = ["user_id", "domain"]
ENTRY = [*LIST, "item_id"]


def divided(events, start, length):
    """The events before a period, and those in it."""
    times = events["timestamp"]
    return events[times < start], events[(times >= start) & (times < start + length)]


def scores_of(lists, period):
    """NDCG@10 and recall of each user and domain with an event in the period. A missing list scores 0.

    An item that is chosen twice counts once. The ideal list holds the chosen items, up to ten of them.
    """
    gains = 1 / np.log2(np.arange(TOP_K) + 2)
    chosen = period[ENTRY].drop_duplicates()
    found = chosen.merge(lists.loc[lists["rank"] <= TOP_K, [*ENTRY, "rank"]], how="left", validate="one_to_one")
    found["gain"] = (1 / np.log2(found["rank"] + 1)).fillna(0)
    sums = found.groupby(LIST).agg(gain=("gain", "sum"), hits=("rank", "count"), chosen=("item_id", "size"))
    ideal = gains.cumsum()[sums["chosen"].clip(upper=TOP_K) - 1]
    return pd.DataFrame({"ndcg": sums["gain"] / ideal, "recall": sums["hits"] / sums["chosen"]})


def of_known_users(period, past):
    return period[period["user_id"].isin(past["user_id"])]
