"""What an updated run takes over from its source, and how the source does on the new events."""

from typing import Any

import numpy as np

from recbole_cdsr.config.configurator import LayeredConfig
from recbole_cdsr.data.dataset import CDSRDataset, SeenRule
from recbole_cdsr.data.graphs import item_graph
from recbole_cdsr.data.id_map import IdMap
from recbole_cdsr.data.outliers import Limit
from recbole_cdsr.data.periods import period_targets
from recbole_cdsr.data.splits import SplitInTime
from recbole_cdsr.data.targets import Targets, shuffled
from recbole_cdsr.data.text import ItemText
from recbole_cdsr.datasets.atomic import CONTEXT, TRAIN, VALID
from recbole_cdsr.datasets.item_table import rows_in
from recbole_cdsr.datasets.merging import Merged
from recbole_cdsr.evaluation.ranks import evaluate_targets
from recbole_cdsr.model.base import CDSRModel
from recbole_cdsr.model.growth import carried_over
from recbole_cdsr.ranking.pipeline import Pipeline, derived_state
from recbole_cdsr.ranking.sources.network import TrainedOn
from recbole_cdsr.ranking.state import SignalState
from recbole_cdsr.training.baselines import beside_baselines, bounded
from recbole_cdsr.training.calibration.following import can_keep, fitted_afresh, with_nudged_weights

_DRIFT_TARGETS_OF_A_USER = Limit(floor=10, times_busy=5)


class Handover:
    """There are three data sets here:

    - `old.dataset` is the source's.
    - `dataset` is the new run's. It has the new events too, and holds none out.
    - That of `replay()` has the same events, split in time: those that the old weights have seen, and the new ones.
    """

    def __init__(self, old: Pipeline, unlearned_events: np.ndarray, data: Merged, config: LayeredConfig) -> None:
        """`unlearned_events` are rows of the source's events that are not held out, but were never trained on."""
        self._old, self._data, self._config = old, data, config
        old_is_learned = old.dataset.roles == TRAIN
        old_is_learned[unlearned_events] = False
        self.is_new = data.origins < 0
        self.is_learned = ~self.is_new & old_is_learned[data.origins]
        """Both mark the new run's events. One that the source held out is neither."""

        # New items move the ids of later domains: with a1, b1 and a new a2, b1 goes from the id 2 to 3.
        old_to_new = IdMap(np.append(0, rows_in(data.tables.items, old.dataset.tables.items) + 1))
        kept_rule = None if config["follow_data"] else old.dataset.seen_rule
        self.dataset = CDSRDataset(config, data.tables, item_text=self._extended_text(old_to_new), seen_rule=kept_rule)

        learned_events = old.dataset.sequences.keep(old_is_learned & old.dataset.trains)
        old_trained_on = TrainedOn.part_of(old.dataset, learned_events)
        # In a time split, the old model has ids of its own. An item that it never trained on starts afresh.
        model_to_old = old.dataset.items_to_learned.inverse()
        self._model_to_new = model_to_old.then(old_to_new.only(old_trained_on.items))
        trained_items = np.zeros(self.dataset.item_num, dtype=bool)
        trained_items[self._model_to_new.new_ids[self._model_to_new.kept]] = True
        self.trained_on = TrainedOn(trained_items, old_trained_on.until)
        """What the old weights have seen, in the new run's ids."""

    def _extended_text(self, old_to_new: IdMap) -> ItemText | None:
        old_dataset, tables = self._old.dataset, self._data.tables
        if not old_dataset.item_text:
            return None
        has_events = np.bincount(tables.events["item"], minlength=len(tables.items)) > 0
        device = self._config["device"]
        return old_dataset.item_text.extended(old_dataset.tables, tables, old_to_new.new_ids, has_events, device)

    def replay(self, seen_rule: SeenRule | None = None) -> Pipeline:
        """The old run, to which the new events are the validation targets of a time split."""
        sequences = self.dataset.sequences
        places = np.arange(len(sequences.items))
        last_learned = np.maximum.reduceat(np.where(self.is_learned, places, -1), sequences.offsets[:-1])
        # A late event is no target, since the model has seen what came after it, or other lines of its order.
        starts = sequences.moment_starts() if self.dataset.whole_orders else places
        is_target = self.is_new & (starts > last_learned[sequences.rows])
        dataset = CDSRDataset(
            self._config,
            self._data.tables,
            SplitInTime(np.select([self.is_learned, is_target], [TRAIN, VALID], CONTEXT)),
            item_text=self.dataset.item_text,
            seen_rule=self._old.dataset.seen_rule if seen_rule is None else seen_rule,
        )
        item_map = self._model_to_new.then(dataset.items_to_learned)
        model = carried_over(self._old.model, self._config, dataset.learned, item_map)
        return Pipeline(self._config, dataset, model, self._old.state)

    def drift(self, replay: Pipeline) -> dict[str, Any] | None:
        """How the old run and Trending rank the new events. No user has more of them than a busy one would."""
        if replay.dataset.horizon:
            return self._drift_over_a_period(replay, replay.dataset.horizon)
        targets = replay.dataset.targets("valid")
        targets = targets.take(np.flatnonzero(~self.dataset.outliers.by_outlier[targets.positions]))
        if not targets:
            return None
        targets = _with_bounded_users(targets)
        evaluation = evaluate_targets(replay, targets.take(bounded(targets, replay.catalogue)))
        return beside_baselines(replay, evaluation, self._old.dataset.last_time + 1, ["Trending"])

    def _drift_over_a_period(self, replay: Pipeline, horizon: int) -> dict[str, Any] | None:
        """Of the lists that the old run gave at its end, on as much of their period as has come."""
        start = self._old.now
        targets = period_targets(replay.dataset, "valid", start, start + horizon, with_outliers=False)
        if not targets:
            return None
        evaluation = evaluate_targets(replay, targets.take(bounded(targets, replay.catalogue)))
        share = min((replay.now - start) / horizon, 1)
        return beside_baselines(replay, evaluation, None, ["Trending", "Repeat"]) | {"share_of_period": share}

    def signals(self, replay: Pipeline) -> tuple[SignalState | None, int]:
        """The new run's signals, and the number of targets that its blend was fitted on."""
        if not self._config["follow_data"]:
            return with_nudged_weights(replay)
        derived = derived_state(self._config, self.dataset)
        if derived is None:
            return None, 0
        if can_keep(replay.state, derived):
            return with_nudged_weights(replay)
        if self.dataset.exclude_seen != replay.dataset.exclude_seen:
            replay = self.replay(self.dataset.seen_rule)
        return fitted_afresh(replay.with_state(derived), self._old.state)

    def model(self) -> CDSRModel:
        """The old model on the new catalogue."""
        graph = item_graph(self.dataset.train, self.dataset.item_num, "both", counted=True)
        return carried_over(self._old.model, self._config, self.dataset, self._model_to_new, graph)


def _with_bounded_users(targets: Targets) -> Targets:
    most = _DRIFT_TARGETS_OF_A_USER.given(np.bincount(targets.users))
    return targets.take(np.sort(shuffled(targets.users, most, seed=0)))
