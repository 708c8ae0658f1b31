"""Telling how far a backtest's replays have come. They run in other processes, so their folders are asked."""

import logging
from collections.abc import Mapping
from pathlib import Path

from recbole_cdsr.experiments.backtest.folder import ReplayFolder
from recbole_cdsr.experiments.backtest.schedule import Schedule

logger = logging.getLogger(__name__)


class Progress:
    def __init__(self, names: Mapping[Path, str], schedule: Schedule) -> None:
        """`names` has what each replay is called, by its folder."""
        self._names, self._schedule = names, schedule
        self._steps_told = {path: len(ReplayFolder(path, schedule).steps) for path in names}

    def log_new_steps(self) -> None:
        for path, name in self._names.items():
            told = self._steps_told[path]
            if told == len(self._schedule.edges):
                continue
            steps = ReplayFolder(path, self._schedule).steps
            for step, record in enumerate(steps[told:], told):
                logger.info("%s: %s in %.1f s", name, self._in_words(step), record["seconds"])
            self._steps_told[path] = len(steps)

    def _in_words(self, step: int) -> str:
        if step == 0:
            return "trained"
        if step == 1:
            return "learned the validation period"
        period, schedule = step - 1, self._schedule
        return f"ranked and learned period {period}/{len(schedule.ranked)}, from {schedule.moments[period]},"
