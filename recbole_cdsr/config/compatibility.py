"""What RecBole 1.2 needs of today's libraries."""

import numpy as np


def restore_numpy_aliases() -> None:
    """RecBole's metrics and its Interaction use these. Its own Config sets them in a way that fails on numpy 2."""
    for name, kind in {"float": np.float64, "int": np.int_, "bool": np.bool_, "long": np.int_}.items():
        vars(np).setdefault(name, kind)
