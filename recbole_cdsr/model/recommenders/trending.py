"""Trending: the items with the most events lately."""

from recbole_cdsr.model.recommenders.pop import Pop


class Trending(Pop):
    """A model sees no event after its training, so ranking takes this one's scores from `TrendingSource`."""
