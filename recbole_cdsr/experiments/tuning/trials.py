"""Running a sweep's trials with Ray Tune. Workers share no folder with the driver, and never evaluate on test."""

import io
import logging
import math
import tempfile
from contextlib import redirect_stdout
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import optuna
from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.optuna import OptunaSearch
from ray.util.queue import Queue

from recbole_cdsr.config.overrides import attribute_set, environment_set
from recbole_cdsr.datasets.atomic import Tables
from recbole_cdsr.experiments.tuning.folder import SweepFolder, Trial
from recbole_cdsr.experiments.tuning.space import Point, Space
from recbole_cdsr.runs.weights import serialised
from recbole_cdsr.training.distributed.cluster import RETRIES, beside_the_driver, room_for
from recbole_cdsr.training.distributed.job import Job
from recbole_cdsr.training.failures import missing_module, worker_failure
from recbole_cdsr.training.run import checked_dataset, new_trainer
from recbole_cdsr.training.trainer import EpochRecord

_ASHA_KEEPS_ONE_IN = 3
_TUNE_ENVIRONMENT = {"TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1", "TUNE_DISABLE_SIGINT_HANDLER": "1"}

logger = logging.getLogger(__name__)


def _trial(config: Point, job: Job, space: Space, tables: Tables, outcomes: Queue) -> None:
    """Report each validation score, and post the outcome of a trial that ends by itself."""

    def report(epoch_idx: int, score: float) -> None:
        # The last report waits for the weights to be posted, since ASHA may end the trial at any report.
        if not trainer.is_done:
            tune.report({"epoch": epoch_idx + 1, "score": score, "final": score, "history": trainer.history})

    trial_id = tune.get_context().get_trial_id()
    try:
        run_config = job.start(space.settings(config.get("point", config)))
        trainer, train_data, valid_data = new_trainer(run_config, checked_dataset(run_config, tables))
        score = trainer.fit(train_data, valid_data, callback_fn=report)[0]
    except Exception as error:  # raised to Tune, it would be taken for a lost worker and tried again
        outcomes.put((trial_id, {"error": worker_failure(error)}))
        tune.report({"epoch": 0, "score": math.nan, "final": math.nan})
        return
    outcomes.put((trial_id, {"weights": serialised(trainer.best_weights), "score": score}))
    # ASHA compares models before any blend.
    best = trainer.history[trainer.best_epoch - 1]["score"]
    tune.report({"epoch": len(trainer.history), "score": best, "final": score, "history": trainer.history})


class _Recorder(tune.Callback):
    """Writes each trial to the sweep folder as it ends."""

    def __init__(self, folder: SweepFolder, space: Space, outcomes: Queue, total: int) -> None:
        self.folder, self.space, self.outcomes, self.total = folder, space, outcomes, total
        self.posted: dict[str, dict[str, Any]] = {}
        self.histories: dict[str, list[EpochRecord]] = {}

    def on_trial_result(self, iteration: int, trials: list, trial: Any, result: dict, **info: Any) -> None:
        self.histories[trial.trial_id] = result.get("history", [])

    def on_trial_complete(self, iteration: int, trials: list, trial: Any, **info: Any) -> None:
        while not self.outcomes.empty():
            self.posted.update([self.outcomes.get()])
        self._record(trial, self.posted.pop(trial.trial_id, {}))

    def on_trial_recover(self, iteration: int, trials: list, trial: Any, **info: Any) -> None:
        logger.warning("A trial lost its worker, and starts again.")

    def on_trial_error(self, iteration: int, trials: list, trial: Any, **info: Any) -> None:
        cause = missing_module(Path(trial.error_file).read_text(errors="replace"))
        self._record(trial, {"error": cause or f"Its worker died {RETRIES + 1} times, perhaps for lack of memory."})

    def _record(self, trial: Any, outcome: dict[str, Any]) -> None:
        point, history = trial.config.get("point", trial.config), self.histories.pop(trial.trial_id, [])
        record = {
            "status": "failed" if "error" in outcome else "finished" if "weights" in outcome else "stopped",
            "point": point,
            "settings": self.space.settings(point),
            "score": outcome.get("score", max((epoch["score"] for epoch in history if "score" in epoch), default=None)),
            "error": outcome.get("error", ""),
            "history": history,
        }
        self.folder.add(record, outcome.get("weights"))
        shown = ", ".join(f"{key}={value}" for key, value in record["settings"].items())
        ending = record["error"] or f"valid {record['score']:.4f} in {len(history)} epochs"
        logger.info("Trial %d/%d %s (%s): %s", len(self.folder.trials), self.total, record["status"], shown, ending)


def _asha(grace_epochs: int, earlier: list[Trial]) -> ASHAScheduler:
    """A scheduler that has seen the trials from before a resumption."""
    scheduler = ASHAScheduler(
        "epoch", "score", "max", max_t=10**6, grace_period=grace_epochs, reduction_factor=_ASHA_KEEPS_ONE_IN
    )
    for trial in earlier:
        stand_in: Any = SimpleNamespace(trial_id=f"earlier-{trial['trial']}")
        scheduler.on_trial_add(stand_in, stand_in)
        for record in trial["history"]:
            scheduler.on_trial_result(stand_in, stand_in, record)
    return scheduler


def run_trials(
    job: Job,
    tables: Tables,
    space: Space,
    folder: SweepFolder,
    plan: list[Point] | int,
    grace_epochs: int | None,
    max_concurrent: int | None,
) -> None:
    """Run what the folder lacks of the plan: these points, or so many of Optuna's. No `grace_epochs`, no ASHA."""
    done = [trial["point"] for trial in folder.trials]
    if isinstance(plan, int):
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        scores = [trial["score"] for trial in folder.trials]
        seed = job.settings["seed"] + len(done)
        search = OptunaSearch(metric="final", mode="max", seed=seed, points_to_evaluate=done, evaluated_rewards=scores)
        param_space, total, samples = space.domains(), plan, plan - len(done)
    else:
        points = [point for point in plan if point not in done]
        search, param_space, total, samples = None, {"point": tune.grid_search(points)}, len(plan), 1
    outcomes, at_once = Queue(actor_options=beside_the_driver()), room_for(job.resources)
    trainable = tune.with_parameters(_trial, job=job, space=space, tables=tables, outcomes=outcomes)
    # However quiet it is told to be, Tune prints a banner about its scratch folder, and a lost worker's traceback.
    with (
        tempfile.TemporaryDirectory() as scratch,
        environment_set(**_TUNE_ENVIRONMENT),
        redirect_stdout(io.StringIO()),
        attribute_set(logging.getLogger("ray.tune.execution.tune_controller"), "disabled", True),
    ):
        tune.Tuner(
            tune.with_resources(trainable, job.resources),
            param_space=param_space,
            tune_config=tune.TuneConfig(
                search_alg=search,
                scheduler=_asha(grace_epochs, folder.trials) if grace_epochs else None,
                num_samples=samples,
                # Optuna learns only from trials that have ended, so it must not be asked far ahead.
                max_concurrent_trials=max_concurrent or (at_once if search else None),
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                storage_path=scratch,
                verbose=0,
                failure_config=tune.FailureConfig(max_failures=RETRIES),
                callbacks=[_Recorder(folder, space, outcomes, total)],
            ),
        ).fit()
    outcomes.shutdown(force=True)
