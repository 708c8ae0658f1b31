"""RecBole's Trainer, with a rate schedule, metrics per domain and exact resumption."""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from recbole.evaluator import Collector, Evaluator
from recbole.trainer import AbstractTrainer, Trainer
from torch import Tensor

from recbole_cdsr.config.configurator import LayeredConfig
from recbole_cdsr.console import track
from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.errors import CDSRError
from recbole_cdsr.evaluation.metrics import mean_over_domains
from recbole_cdsr.evaluation.ranks import Evaluation, evaluate_targets
from recbole_cdsr.evaluation.recbole_loader import HeldOutDataLoader
from recbole_cdsr.model.base import CDSRModel
from recbole_cdsr.model.isolation import isolated, reseed
from recbole_cdsr.ranking.pipeline import Pipeline, derived_state
from recbole_cdsr.ranking.sources.lists import is_list
from recbole_cdsr.ranking.state import SignalState
from recbole_cdsr.storage import PathLike
from recbole_cdsr.training.calibration.fitting import calibrated
from recbole_cdsr.training.checkpoint import load_checkpoint, save_checkpoint
from recbole_cdsr.training.gradients import Gradients
from recbole_cdsr.training.item_updates import item_update_spans, steps_stood_for
from recbole_cdsr.training.optimisation import WeightAverage, build_adam, learning_rate_at, regrouped
from recbole_cdsr.training.tracking import wandb_run

logger = logging.getLogger(__name__)

EpochRecord = dict[str, Any]


def best_epoch_of(history: list[EpochRecord]) -> int:
    """The first epoch with the highest validation score, or the last one where there is no validation."""
    scored = [record for record in history if "score" in record]
    return max(scored, key=lambda record: record["score"])["epoch"] if scored else len(history)


class CDSRTrainer(Trainer):
    """`history` has a record for each finished epoch. The best epoch, the patience and the rate follow from it."""

    model: Any
    optimizer: Any  # None for a model that needs no training
    best_valid_result: dict[str, float] | None

    def __init__(self, config: LayeredConfig, model: Any) -> None:
        if not isinstance(model, CDSRModel | getattr(config.model_class, "wrapped", CDSRModel)):
            raise CDSRError(f"This Config is for {config['model']}. Make one with model={type(model).__name__}.")
        self.settings = config.run_settings
        self.signal_state: SignalState | None = None
        """What `fit` has fitted for the blend or the list, beside the model's weights."""
        # Trainer's own constructor would create ./log_tensorboard, ./saved and ./wandb.
        AbstractTrainer.__init__(self, config, model.to(config["device"]))
        self._set_recboles_attributes(config)
        with isolated(self.device):
            self.optimizer = self._build_optimizer()
        self.saved_model_file: PathLike | None = None
        """Set it to have `fit` save a checkpoint after each epoch."""
        self.after_epoch: Callable[[EpochRecord], None] | None = None
        self.average = WeightAverage(model, self.settings.ema_decay)
        self.last_epoch = min(self.epochs, self.settings.stop_epoch or self.epochs) if self.optimizer else 1
        self.history: list[EpochRecord] = []
        self.best_weights: dict[str, Tensor] = {}

    def _set_recboles_attributes(self, config: LayeredConfig) -> None:
        """Those that the parent's methods, and RecBole's scripts, read."""
        self.logger = logging.getLogger()
        self.device = config["device"]
        self.learner = config["learner"]
        self.learning_rate = config["learning_rate"]
        self.weight_decay = config["weight_decay"]
        self.clip_grad_norm = config["clip_grad_norm"]
        self.epochs = config["epochs"]
        self.start_epoch = 0
        self.eval_step = min(config["eval_step"], self.epochs)
        self.stopping_step = config["stopping_step"]
        self.valid_metric = config["valid_metric"].lower()
        self.valid_metric_bigger = config["valid_metric_bigger"]
        self.test_batch_size = config["eval_batch_size"]
        self.checkpoint_dir = config["checkpoint_dir"]
        self.eval_type = config["eval_type"]
        self.eval_collector = Collector(config)
        self.evaluator = Evaluator(config)
        self.best_valid_score = -np.inf
        self.best_valid_result = None
        self.train_loss_dict: dict[int, float] = {}

    def _build_optimizer(self, **kwargs: Any) -> torch.optim.Optimizer | None:
        """The parent's Adam is not fused and takes no decay rates, and it cannot clip by value."""
        if not self.config.model_class.needs_training:
            return None
        if not (parameters := list(kwargs.get("params", self.model.parameters()))):
            raise CDSRError(f"{self.config['model']} has no parameters. If that is right, set needs_training = False.")
        adam = kwargs.keys() <= {"params"} and self.learner.startswith("adam")
        optimizer = build_adam(parameters, self.settings) if adam else super()._build_optimizer(**kwargs)
        if limit := self.settings.clip_grad_value:
            optimizer.register_step_pre_hook(lambda *_: torch.nn.utils.clip_grad_value_(parameters, limit))
        return optimizer

    def _wrap_bare_model(self, dataset: CDSRDataset) -> None:
        """RecBole's scripts build their own class themselves."""
        if not isinstance(self.model, CDSRModel):
            self.model = self.config.model_class(self.config, dataset.learned, self.model)

    @property
    def best_epoch(self) -> int:
        return best_epoch_of(self.history)

    @property
    def is_done(self) -> bool:
        return len(self.history) >= self.last_epoch or self._patience_used()[0] >= self.stopping_step

    def _patience_used(self) -> tuple[int, int]:
        """Validations since the last gain, and the number of plateaus so far."""
        best, stale, plateaus = -np.inf, 0, 0
        for score in (record["score"] for record in self.history if "score" in record):
            best, stale = (score, 0) if score > best else (best, stale + 1)
            plateaus += stale > 0 and stale % self.settings.lr_patience == 0
        return stale, plateaus

    def fit(
        self,
        train_data: Any,
        valid_data: HeldOutDataLoader | None = None,
        verbose: bool = True,
        saved: bool = True,
        show_progress: bool = False,
        callback_fn: Callable[[int, float], None] | None = None,
    ) -> tuple[float, dict[str, float] | None]:
        """Train until done, keep the best weights, and fit any blend. The score is the mean over domains."""
        self.fit_weights(train_data, valid_data, verbose, saved, show_progress, callback_fn)
        self.best_valid_score = self.history[self.best_epoch - 1].get("score", -np.inf)
        with isolated(self.device):
            if valid_data and self.config["blend"]:
                self.best_valid_result = None
                if figures := self._fit_signals(valid_data.dataset):
                    self.best_valid_score = float(np.mean([*figures["cross_validated"].values()]))
            if self.best_valid_result is None:  # or the best epoch came before a resumption
                self.best_valid_result = self.evaluate(valid_data, load_best_model=False)
        return self.best_valid_score, self.best_valid_result

    def _fit_signals(self, dataset: CDSRDataset) -> dict[str, Any]:
        """It gives the figures of any blend."""
        derived = derived_state(self.config, dataset)
        if derived is None:
            return {}
        self.signal_state, figures = calibrated(Pipeline(self.config, dataset, self.model, derived), each_signal=False)
        return figures

    def fit_weights(
        self,
        train_data: Any,
        valid_data: HeldOutDataLoader | None,
        verbose: bool = True,
        saved: bool = True,
        show_progress: bool = False,
        callback_fn: Callable[[int, float], None] | None = None,
    ) -> None:
        """The epochs, in which the model is validated without any blend.

        The parent's loop counts a tie as a gain, may never validate the last epoch, and cannot resume exactly.
        """
        self._wrap_bare_model(train_data.dataset)
        folder = Path(self.saved_model_file).parent if self.saved_model_file else None
        with isolated(self.device), wandb_run(self.config, folder) as wandb:
            if valid_data and not self.config["blend"]:
                self._fit_signals(valid_data.dataset)  # those of a list, which is nothing without them
            while not self.is_done:
                record = self._run_epoch(train_data, valid_data, show_progress)
                if saved:
                    self._save_checkpoint(record["epoch"] - 1)
                if verbose:
                    logger.info(self._describe(record))
                wandb.log_metrics({**record["losses"], "train_step": record["epoch"]}, head="train")
                if self.after_epoch:
                    self.after_epoch(record)
                if "score" in record:
                    scores = {"score": record["score"], **record["valid"]}
                    wandb.log_metrics({**scores, "valid_step": record["epoch"]}, head="valid")
                    if callback_fn:
                        callback_fn(record["epoch"] - 1, record["score"])
            self.model.load_state_dict(self.best_weights)

    def _run_epoch(self, train_data: Any, valid_data: HeldOutDataLoader | None, show_progress: bool) -> EpochRecord:
        settings, epoch, started = self.settings, len(self.history) + 1, time.perf_counter()
        losses = self._train_epoch(train_data, epoch - 1, show_progress=show_progress) if self.optimizer else {}
        self.train_loss_dict[epoch - 1] = sum(losses.values())
        record = {"epoch": epoch, "seconds": time.perf_counter() - started, "losses": losses}
        self.history.append(record)
        with self.average.applied():
            due = epoch % settings.eval_step == 0 and epoch > self.model.pretraining_epochs(self.epochs)
            if valid_data and (due or epoch == self.last_epoch):
                found = self._evaluation(valid_data, show_progress, blended=False)
                record["valid"] = {name: own[settings.valid_metric.lower()] for name, own in found.metrics.items()}
                record["score"] = mean_over_domains(found.metrics, settings.valid_metric)
                if self.best_epoch == epoch:
                    self.best_valid_result = found.in_recbole_form(self.config["metric_decimal_place"])
            if self.best_epoch == epoch:
                self.best_weights = {}  # so that two copies never coexist
                self.best_weights = {name: value.clone() for name, value in self.model.state_dict().items()}
        return record

    def _train_epoch(
        self,
        train_data: Any,
        epoch_idx: int,
        loss_func: Callable[[Any], Any] | None = None,
        show_progress: bool = False,
    ) -> dict[str, float]:
        """Each term's mean. The parent's steps take all weights at once, on one thread, and wait twice for a GPU."""
        # Each epoch has its own seed, so a resumed run needs no saved random state.
        seed = int(np.random.SeedSequence([self.settings.seed, epoch_idx]).generate_state(1)[0])
        reseed(seed, self.device)
        if hasattr(train_data, "generator"):
            train_data.generator.manual_seed(seed + 1)
        means: dict[str, float] = defaultdict(float)
        steps = len(train_data)
        _, plateaus = self._patience_used()
        self._start_epoch(epoch_idx)
        self.model.train()
        spans = item_update_spans(self.settings, self.model, train_data)
        gradients = self._gradients(loss_func)
        stand_for = dict.fromkeys(gradients.item_parameters, steps_stood_for(spans))
        with gradients, regrouped(self.optimizer, stand_for) as set_rate:
            batches = track(train_data, f"Epoch {epoch_idx + 1}", show_progress)
            for step, (batch, span) in enumerate(zip(batches, spans, strict=True), epoch_idx * steps):
                losses = gradients.add(batch.to(self.device), with_items=span > 0)
                set_rate(learning_rate_at(self.settings, step, steps, plateaus))
                with gradients.spent(with_items=span > 0):
                    self._step(losses)
                self.average.update(step, dict.fromkeys(gradients.item_parameters, span))
                for name, loss in losses.items():
                    means[name] += loss / steps
        return dict(means)

    def _gradients(self, loss_func: Callable[[Any], Any] | None) -> Gradients:
        return Gradients(self.model, self.settings, self.device, loss_func)

    def _step(self, losses: dict[str, float]) -> None:
        """Move each weight that has a gradient."""
        if not math.isfinite(loss := sum(losses.values())):
            raise CDSRError(f"The training loss is {loss}. If training diverged, lower learning_rate.")
        if self.clip_grad_norm:
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), **self.clip_grad_norm)
        self.optimizer.step()

    def _start_epoch(self, epoch_idx: int) -> None:
        self.model.start_epoch(epoch_idx, self.epochs)

    def evaluate(
        self,
        eval_data: HeldOutDataLoader | None,
        load_best_model: bool = True,
        model_file: PathLike | None = None,
        show_progress: bool = False,
    ) -> dict[str, float] | None:
        """The parent pools the domains, ranks a NaN first, and loads pickles."""
        if not eval_data:
            return None
        self._wrap_bare_model(eval_data.dataset)
        if load_best_model and model_file:
            self.model.load_state_dict(load_checkpoint(Path(model_file), self.model)["best_weights"])
        elif load_best_model:
            if not self.history:
                raise CDSRError("There is no best model before `fit`. Give model_file, or load_best_model=False.")
            self.model.load_state_dict(self.best_weights)
        return self._evaluation(eval_data, show_progress).in_recbole_form(self.config["metric_decimal_place"])

    def _evaluation(self, eval_data: HeldOutDataLoader, show_progress: bool, blended: bool = True) -> Evaluation:
        return evaluate_targets(self._pipeline(eval_data.dataset, blended), eval_data.targets, show_progress)

    def _pipeline(self, dataset: CDSRDataset, blended: bool) -> Pipeline:
        """Unless `blended`, a trained model stands alone."""
        if not (is_list(type(self.model)) or (blended and self.config["blend"])):
            return Pipeline(self.config, dataset, self.model)
        return Pipeline(self.config, dataset, self.model, self.signal_state or derived_state(self.config, dataset))

    def _describe(self, record: EpochRecord) -> str:
        parts = [f"Epoch {record['epoch']}/{self.last_epoch}", f"{record['seconds']:.1f} s"]
        parts += [f"{name} {value:.4f}" for name, value in record["losses"].items()]
        if "score" in record:
            scores = ", ".join(f"{name} {value:.4f}" for name, value in record["valid"].items() if value is not None)
            mark = " *" if self.best_epoch == record["epoch"] else ""
            parts.append(
                f"valid {self.settings.valid_metric}{' before the blend' * bool(self.config['blend'])}: {scores}{mark}"
            )
        return "  ".join(parts)

    def _save_checkpoint(self, epoch: int, verbose: bool = True, **kwargs: Any) -> None:
        """The parent's is a pickle, and holds the best epoch alone."""
        if file := kwargs.get("saved_model_file", self.saved_model_file):
            state = {
                "history": self.history,
                "weights": self.model.state_dict(),
                "optimizer": self.optimizer.state_dict() if self.optimizer else {"state": {}},
                "average": self.average.values,
                "best_weights": self.best_weights,
            }
            save_checkpoint(Path(file), state)

    def resume_checkpoint(self, resume_file: PathLike) -> None:
        if not isinstance(self.model, CDSRModel):
            raise CDSRError("To resume, build the model with `get_model(YourClass)`.")
        state, self.saved_model_file = load_checkpoint(Path(resume_file), self.model), resume_file
        self.model.load_state_dict(state["weights"])
        if self.optimizer:
            self.optimizer.load_state_dict(state["optimizer"])
        self.history, self.best_weights = state["history"], state["best_weights"]
        self.average.values = [value.to(self.device) for value in state["average"]]
        logger.info("Resuming after epoch %d", len(self.history))
