"""The signals that a run ends with, once its model is trained from nothing."""

import logging
from typing import Any

from recbole_cdsr.ranking.pipeline import Pipeline, derived_state
from recbole_cdsr.runs import findings
from recbole_cdsr.runs.manifest import Inheritance
from recbole_cdsr.training.calibration.fitting import calibrated
from recbole_cdsr.training.calibration.following import can_keep, fitted_afresh

logger = logging.getLogger(__name__)


def with_signals(pipeline: Pipeline, inheritance: Inheritance | None) -> tuple[Pipeline, dict[str, Any]]:
    """A trained model's pipeline with any signals fitted, and what result.json says of that."""
    if inheritance:
        return _with_inherited_signals(pipeline, inheritance)
    derived = derived_state(pipeline.config, pipeline.dataset)
    if pipeline.state or not derived:  # a list has been fitted for its validation
        return pipeline, {}
    pipeline = pipeline.with_state(derived)
    state, figures = calibrated(pipeline)
    if figures.get("fitted_on") == 0:
        logger.warning("There are too few targets to fit the blend on, so it has its default weights.")
    return pipeline.with_state(state), {"blend": figures} if state.signals else {}


def _with_inherited_signals(pipeline: Pipeline, inheritance: Inheritance) -> tuple[Pipeline, dict[str, Any]]:
    """A refit keeps its source's signals for as long as they suit the data."""
    config, dataset, state = pipeline.config, pipeline.dataset, inheritance.signals
    derived = derived_state(config, dataset)
    if derived is None:
        state = None
    elif state is None or not inheritance.weights_fit or (config["follow_data"] and not can_keep(state, derived)):
        state, _ = fitted_afresh(Pipeline(config, dataset, pipeline.model, derived, serving=True), state)
    old_rule = dataset.exclude_seen
    if inheritance.seen_rule is not None:
        old_rule = dataset.exclude_seen_under(inheritance.seen_rule)
    changes = findings.changes_in_words(old_rule, inheritance.signals, state, dataset)
    for sentence in changes:
        logger.info("%s", sentence)
    return pipeline.with_state(state), {"refit": {"changes": changes}}
