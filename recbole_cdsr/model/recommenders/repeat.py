"""Repeat: a user's own items by frequency and recency, and then what is trending."""

from recbole_cdsr.model.recommenders.trending import Trending


class Repeat(Trending):
    """Ranking takes its scores from `RepeatSource`."""
