"""NCF: Neural Collaborative Filtering (WWW 2017), as the CA-CDSR paper adapts it to several domains."""

from recbole_cdsr.model.families.pair_network import PairNetworkModel


class NCF(PairNetworkModel):
    """The domains share the users' vectors, and each has a network of its own."""
