"""ABXILive: a small ABXIPlus, with the blend and any text turned on by its defaults."""

from recbole_cdsr.model.ensemble import Ensemble
from recbole_cdsr.model.recommenders.abxiplus import SmoothedABXI


class ABXILive(Ensemble):
    Member = SmoothedABXI
