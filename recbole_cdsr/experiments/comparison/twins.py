"""Which variants need a twin, with its own domain's history alone, to answer whether the other domains help."""

import logging
from collections.abc import Mapping

from recbole_cdsr.config.configurator import LayeredConfig
from recbole_cdsr.datasets.atomic import Tables
from recbole_cdsr.experiments.comparison.plan import Experiment, PlannedRun
from recbole_cdsr.experiments.report.statistics import OWN_DOMAIN_SUFFIX
from recbole_cdsr.model.recommenders.pop import Pop
from recbole_cdsr.model.recommenders.repeat import Repeat
from recbole_cdsr.model.recommenders.trending import Trending

logger = logging.getLogger(__name__)


def without_needless_twins(
    plan: list[PlannedRun], experiment: Experiment, data: Mapping[str, Tables]
) -> list[PlannedRun]:
    """A twin is needless where it must rank as its variant does."""
    if not experiment.transfer:
        return plan
    needless = {
        (run.config["dataset"], run.variant + OWN_DOMAIN_SUFFIX)
        for run in plan
        if not _reads_other_domains(run.config, data[run.config["dataset"]])
    }
    kept = [
        run
        for run in plan
        if run.variant in experiment.variants or (run.config["dataset"], run.variant) not in needless
    ]
    if not any(run.variant.endswith(OWN_DOMAIN_SUFFIX) for run in kept):
        logger.warning("No row reads a user's history in another domain, so there is no transfer to measure.")
    return kept


def _reads_other_domains(config: LayeredConfig, tables: Tables) -> bool:
    if len(tables.domains) == 1 or config["history"] == "own_domain":
        return False
    return bool(config["blend"]) or config.model_class not in (Pop, Trending, Repeat)
