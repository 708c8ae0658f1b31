"""RecBole's Trainer, with a rate schedule, metrics per domain and exact resumption."""

import logging
import pickle
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from recbole.trainer import Trainer
from recbole.trainer.trainer import AbstractTrainer
from recbole.utils import init_seed
from torch import Tensor

from recbole_cdsr.config.configurator import LayeredConfig
from recbole_cdsr.console import track
from recbole_cdsr.data.dataloader import EvalDataLoader, TrainDataLoader
from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.errors import CDSRError
from recbole_cdsr.evaluation.metrics import mean_over_domains
from recbole_cdsr.evaluation.ranking import Evaluation, evaluate_targets
from recbole_cdsr.evaluation.scorer import Scorer
from recbole_cdsr.model.base import CDSRModel
from recbole_cdsr.storage import replacing
from recbole_cdsr.training.optimisation import WeightAverage, build_optimizer, learning_rate_at
from recbole_cdsr.training.runtime import keep_freed_memory, release_freed_memory, repeatable

logger = logging.getLogger(__name__)

EpochRecord = dict[str, Any]


def best_epoch_of(history: list[EpochRecord]) -> int:
    """The first epoch with the highest validation score, or the last one where there is no validation."""
    scored = [record for record in history if "score" in record]
    return max(scored, key=lambda record: record["score"])["epoch"] if scored else len(history)


class CDSRTrainer(Trainer):
    """`history` has a record for each finished epoch. The best epoch, the patience and the rate follow from it."""

    def __init__(
        self, config: LayeredConfig, model: CDSRModel, dataset: CDSRDataset, checkpoint_file: Path | None = None
    ) -> None:
        # Trainer's own constructor creates ./log_tensorboard and ./saved.
        AbstractTrainer.__init__(self, config, model)
        keep_freed_memory()
        self.settings, self.device, self.checkpoint_file = config.run_settings, config["device"], checkpoint_file
        self.train_data = model.train_loader(config, dataset.learned)
        self.scorer = Scorer(config, dataset, model)
        self.optimizer = build_optimizer(model, self.settings)
        self.average = WeightAverage(model, self.settings.ema_decay)
        self.last_epoch = min(self.settings.epochs, self.settings.stop_epoch or self.settings.epochs)
        self.history: list[EpochRecord] = []
        self.best_weights: dict[str, Tensor] = {}

    @property
    def best_epoch(self) -> int:
        return best_epoch_of(self.history)

    @property
    def is_done(self) -> bool:
        return len(self.history) >= self.last_epoch or self._patience_used()[0] >= self.settings.stopping_step

    def _patience_used(self) -> tuple[int, int]:
        """Validations since the last gain, and the number of plateaus so far."""
        best, stale, plateaus = -np.inf, 0, 0
        for score in (record["score"] for record in self.history if "score" in record):
            best, stale = (score, 0) if score > best else (best, stale + 1)
            plateaus += stale > 0 and stale % self.settings.lr_patience == 0
        return stale, plateaus

    def fit(self, valid_data: EvalDataLoader | None, callback_fn: Callable[[EpochRecord], None] | None = None) -> None:
        """Train until done, and leave the best weights in the model."""
        settings = self.settings
        while not self.is_done:
            epoch, started = len(self.history) + 1, time.perf_counter()
            with repeatable(self.device):
                losses = self._train_epoch(self.train_data, epoch - 1)
            record = {"epoch": epoch, "seconds": time.perf_counter() - started, "losses": losses}
            self.history.append(record)
            with self.average.applied():
                due = epoch % settings.eval_step == 0 and epoch > self.model.pretraining_epochs(settings.epochs)
                if valid_data is not None and (due or epoch == self.last_epoch):
                    metrics = self.evaluate(valid_data).metrics
                    record["valid"] = {name: values[settings.valid_metric.lower()] for name, values in metrics.items()}
                    record["score"] = mean_over_domains(metrics, settings.valid_metric)
                if self.best_epoch == epoch:
                    self.best_weights = {name: value.clone() for name, value in self.model.state_dict().items()}
            self._save_checkpoint()
            logger.info(self._describe(record))
            if callback_fn:
                callback_fn(record)
        self.model.load_state_dict(self.best_weights)

    def _train_epoch(self, train_data: TrainDataLoader, epoch_idx: int) -> dict[str, float]:
        # Each epoch has its own seed, so a resumed run needs no saved random state.
        seed = int(np.random.SeedSequence([self.settings.seed, epoch_idx]).generate_state(1)[0])
        init_seed(seed, reproducibility=True)
        train_data.generator.manual_seed(seed + 1)
        self.model.train()
        self.model.start_epoch(epoch_idx, self.settings.epochs)
        steps, plateaus = len(train_data), self._patience_used()[1]
        means: dict[str, float] = defaultdict(float)
        batches = track(train_data, f"Epoch {epoch_idx + 1}", self.settings.show_progress)
        for step, batch in enumerate(batches, start=epoch_idx * steps):
            terms = self.model.calculate_loss(batch.to(self.device))
            terms = terms if isinstance(terms, dict) else {"loss": terms}
            self._step(torch.stack(list(terms.values())).sum(), learning_rate_at(self.settings, step, steps, plateaus))
            self.average.update(step)
            for name, term in terms.items():
                means[name] += term.item() / steps
        release_freed_memory()
        return dict(means)

    def _step(self, loss: Tensor, rate: float) -> None:
        if not loss.isfinite():
            raise CDSRError(f"The training loss is {loss.item()}. Lower learning_rate.")
        if not loss.requires_grad:  # a model that counts, or a batch that it has no use for
            return
        loss.backward()
        if clip := self.settings.clip_grad_norm:
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), clip.max_norm, clip.norm_type)
        if self.settings.clip_grad_value:
            torch.nn.utils.clip_grad_value_(self.model.parameters(), self.settings.clip_grad_value)
        self.optimizer.param_groups[0]["lr"] = rate
        self.optimizer.step()
        self.optimizer.zero_grad()

    def evaluate(self, eval_data: EvalDataLoader) -> Evaluation:
        batches = track(eval_data, eval_data.targets.split, self.settings.show_progress)
        return evaluate_targets(self.scorer, eval_data.targets, batches)

    def _describe(self, record: EpochRecord) -> str:
        parts = [f"Epoch {record['epoch']}/{self.last_epoch}", f"{record['seconds']:.1f} s"]
        parts += [f"{name} {value:.4f}" for name, value in record["losses"].items()]
        if "score" in record:
            scores = ", ".join(f"{name} {value:.4f}" for name, value in record["valid"].items() if value is not None)
            mark = " *" if self.best_epoch == record["epoch"] else ""
            parts.append(f"valid {self.settings.valid_metric}: {scores}{mark}")
        return "  ".join(parts)

    def _save_checkpoint(self) -> None:
        # One file, so that a kill cannot leave its parts out of step.
        if self.checkpoint_file:
            state = {
                "history": self.history,
                "weights": self.model.state_dict(),
                "optimizer": self.optimizer.state_dict(),
                "average": self.average.values,
                "best_weights": self.best_weights,
            }
            with replacing(self.checkpoint_file) as scratch:
                torch.save(state, scratch)

    def resume_checkpoint(self, resume_file: Path) -> None:
        try:
            state = torch.load(resume_file, map_location=self.device, weights_only=True)
            self.model.load_state_dict(state["weights"])
            self.optimizer.load_state_dict(state["optimizer"])
            self.history, self.best_weights = state["history"], state["best_weights"]
            self.average.values = state["average"]
        except (RuntimeError, OSError, EOFError, KeyError, pickle.UnpicklingError):
            raise CDSRError(f"{resume_file} is damaged. Delete it to train this run from the start.") from None
        logger.info("Resuming after epoch %d", len(self.history))
