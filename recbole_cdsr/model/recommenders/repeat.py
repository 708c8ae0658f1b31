"""Repeat: a user's own items by frequency and recency, and then what is trending."""

from recbole_cdsr.model.recommenders.pop import Pop


class Repeat(Pop):
    live_list = "repeat"
