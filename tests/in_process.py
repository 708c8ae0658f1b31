"""A stand-in for Ray, for tests of what is trained and stored. A worker's imports take longer than all their runs."""

import queue
from contextlib import contextmanager, nullcontext
from functools import partial
from types import SimpleNamespace

import pytest

from recbole_cdsr.training.run import run


def _train_all(runs, data, options, work=run, watch=lambda: None):
    for path, config in runs.items():
        work(config, data[config["dataset"]], path)
        watch()


class _Queue(queue.Queue):
    def shutdown(self, force):
        pass


class _Tuner:
    """It runs one trial after another, each to its end, since it has no scheduler."""

    def __init__(self, patch, trainable, param_space, tune_config, run_config):
        self.patch, self.trainable, self.space, self.options = patch, trainable, param_space, tune_config
        (self.recorder,) = run_config.callbacks

    def fit(self):
        search = self.options.search_alg
        if search is None:
            for number, point in enumerate(self.space["point"]["grid_search"]):
                self.run_trial(str(number), {"point": point})
            return
        search.set_search_properties(None, None, self.space)
        for name in map(str, range(self.options.num_samples)):
            search.on_trial_complete(name, self.run_trial(name, search.suggest(name)))

    def run_trial(self, name, config):
        trial, reports = SimpleNamespace(trial_id=name, config=config), []
        self.patch.setattr("ray.tune.get_context", lambda: SimpleNamespace(get_trial_id=lambda: name))
        self.patch.setattr("ray.tune.report", reports.append)
        self.trainable(config)
        for report in reports:
            self.recorder.on_trial_result(0, [], trial, report)
        self.recorder.on_trial_complete(0, [], trial)
        return reports[-1]


@contextmanager
def in_this_process():
    """Within it, sweeps, comparisons and backtests start no Ray."""
    stand_ins = {
        "comparison.compare.train_all": _train_all,
        "backtest.backtest.train_all": _train_all,
        "tuning.sweep.ray_session": lambda *_: nullcontext({"CPU": 1, "GPU": 0}),
        "tuning.trials.Queue": lambda actor_options: _Queue(),
        "tuning.trials.beside_the_driver": dict,
        "tuning.trials.room_for": lambda resources: 1,
        "tuning.trials.tune.with_parameters": partial,
        "tuning.trials.tune.with_resources": lambda trainable, resources: trainable,
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, stand_in in stand_ins.items():
            patch.setattr(f"recbole_cdsr.experiments.{name}", stand_in)
        patch.setattr("ray.tune.Tuner", partial(_Tuner, patch))
        yield
