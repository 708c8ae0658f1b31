"""The migration of a blend of format versions 3 to 5, which had a matrix of weights, to a ranker.

Its score was the sum over the request's features c of  c × (that feature's row of the matrix · the item's features).
No such c is negative. So each becomes a hidden unit, whose gate is c and whose value is its row.
"""

from typing import Any

import numpy as np

from recbole_cdsr.ranking.ranker import NO_BOUND

# These are the names and the order of those versions, and must not follow today's.
_OF_ANY_REQUEST = ["history_length", "known_to_model"]
_OF_A_TIMED_REQUEST = ["time_since_last_event", "in_a_cart", "popularity", "recent_popularity", "time_since_training"]
_OF_SENTENCES = ["cosine_long", "cosine_short"]
_OF_WORDS = ["cosine_long", "rare_words_long", "rare_words_short", "log_rare_words_long", "log_rare_words_short"]


def with_a_ranker(stored: dict[str, Any]) -> dict[str, Any]:
    if "ranker" in stored:  # the run was begun in an older version, and finished in this one
        return stored
    state = {key: value for key, value in stored.items() if key != "weights"}
    ranker = _ranker(stored) if stored.get("weights") else None
    return state | {"columns": [], "both_histories": False, "horizon": None, "ranker": ranker}


def _ranker(state: dict[str, Any]) -> dict[str, Any]:
    matrix, low, high = (np.array(state["weights"][name]) for name in ("matrix", "low", "high"))
    units, item_count = matrix.shape
    request_features = ["constant", *_numbered("domain", len(state["exclude_seen"])), *_OF_ANY_REQUEST]
    if state["clock"]:
        request_features += _OF_A_TIMED_REQUEST
    gates = np.hstack([np.zeros_like(matrix), np.eye(units)])
    values = np.hstack([matrix, np.zeros((units, units))])
    were_fitted = matrix[1:].any()
    weights = np.vstack([np.zeros(item_count + units), gates, values]) if were_fitted else values[:1]
    return {
        "item_features": _item_features(state, item_count),
        "request_features": request_features,
        "low": [-NO_BOUND] * item_count + low.tolist(),
        "high": [NO_BOUND] * item_count + high.tolist(),
        "mean": [0] * (item_count + units),
        "scale": [1] * (item_count + units),
        "weights": weights.tolist(),
        "shortlist": None,
    }


def _item_features(state: dict[str, Any], count: int) -> list[str]:
    """The state does not say whether text was TF-IDF's, or whether events had types. Only one choice gives `count`."""
    trend = [*_numbered("level", 5), *_numbered("level_squared", 5), *_numbered("burst", 3), *_numbered("newness", 2)]
    repeats = ["had", *_numbered("count", 5)]
    for kind in state["event_types"]:
        repeats += _numbered(f"count_of_{kind}", 5)
    if state["clock"]:
        repeats += [*_numbered("timed_count", 3), "count_in_cart", "popularity_if_had"]
    for text in (_OF_SENTENCES, _OF_WORDS):
        for of_targets in ([], _numbered("level_of_targets", 2)):
            by_signal = {
                "model": ["standard_score", "standard_score_above_2"],
                "trend": trend + of_targets,
                "repeats": repeats,
                "neighbours": [*_numbered("alike", 3), "beside", "beside_in_one_visit"],
                "text": text,
            }
            names = [f"{signal}.{feature}" for signal in state["signals"] for feature in by_signal[signal]]
            if len(names) == count:
                return names
    raise ValueError("The blend's weights do not fit its signals.")


def _numbered(name: str, count: int) -> list[str]:
    return [f"{name}_{number}" for number in range(count)]
