"""Training as one of a team: each member takes a share of every batch, and all take the whole batch's step."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from recbole_cdsr.config.configurator import LayeredConfig
from recbole_cdsr.data.dataloader import TrainDataLoader
from recbole_cdsr.data.randomness import new_seed
from recbole_cdsr.errors import CDSRError, option
from recbole_cdsr.evaluation.ranking import Evaluation, evaluate_targets, metric_of_ranks
from recbole_cdsr.evaluation.recbole_loader import HeldOutDataLoader
from recbole_cdsr.evaluation.scorer import Scorer
from recbole_cdsr.model.isolation import reseed
from recbole_cdsr.training.distributed.team import Team
from recbole_cdsr.training.gradients import Gradients, scaled_terms
from recbole_cdsr.training.trainer import CDSRTrainer, EpochRecord

# Batch normalisation fails on one row, and several of RecBole's models squeeze it away.
_FEWEST_ROWS = 2


def dealt(lengths: np.ndarray, members: int) -> list[np.ndarray]:
    """The rows of each share. Dealt to and fro by length, shares are alike in rows, in tokens and so in time."""
    count = max(1, min(members, len(lengths) // _FEWEST_ROWS))
    turns = np.argsort(np.argsort(-lengths, kind="stable")) % (2 * count)
    owners = np.minimum(turns, 2 * count - 1 - turns)
    return [np.flatnonzero(owners == owner) for owner in range(count)]


@dataclass(frozen=True)
class Share:
    batch: Any
    divisor: float
    counts: bool
    """A member that gets no rows repeats another's for nothing, and so keeps in step with its item tables."""

    def to(self, device: torch.device) -> "Share":
        return replace(self, batch=self.batch.to(device))


class SharedGradients(Gradients):
    team: Team

    def add(self, batch: Share, with_items: bool) -> dict[str, float]:
        """The terms are this member's part of the batch's. They are weighed now, since items' gradients pile up."""
        own = batch.divisor * batch.counts
        self.team.add_up([whole := torch.tensor(own, dtype=torch.float64)])
        self._of_a_sum, self._of_a_mean = float(batch.counts), own / (whole.item() or 1)
        return super().add(batch.batch, with_items)

    def weighed(self, terms: dict[str, Tensor]) -> dict[str, Tensor]:
        return scaled_terms(terms, self.model.summed_terms, self._of_a_mean, self._of_a_sum)

    @contextmanager
    def spent(self, with_items: bool) -> Iterator[None]:
        with super().spent(with_items):
            self._add_up(list(self.model.parameters()))
            yield

    def _add_up(self, parameters: list[Tensor]) -> None:
        """A weight for which no member has a gradient gets none, or momentum and weight decay would move it."""
        gradients = [parameter.grad for parameter in parameters]
        if any(gradient is not None and gradient.is_sparse for gradient in gradients):
            raise CDSRError(f"{self.model.name} has sparse gradients. With {option('workers')}, leave out sparse=True.")
        self.team.add_up([holders := torch.tensor([gradient is not None for gradient in gradients], dtype=torch.int32)])
        due = []
        for parameter, gradient, is_due in zip(parameters, gradients, holders.tolist(), strict=True):
            if is_due:
                parameter.grad = torch.zeros_like(parameter) if gradient is None else gradient
                due.append(parameter.grad)
        self.team.add_up(due)


class MemberTrainer(CDSRTrainer):
    """All members hold the same weights, optimiser and history, so the checkpoint of any is an ordinary one."""

    def __init__(self, config: LayeredConfig, model: Any, team: Team) -> None:
        super().__init__(config, model)
        self.team = team
        self._agree()

    def _agree(self) -> None:
        """For what gradients do not move, such as running means, and for starting weights that ignore the seed."""
        self.team.take_the_firsts([*self.model.state_dict().values(), *self.average.values])

    def share_out(self, loader: Any) -> None:
        """Have the loader make only this member's share of each batch."""
        collate = loader.collate_fn

        def own_share(indices: list[int]) -> Share:
            rows = np.array(indices)
            is_packed = isinstance(loader, TrainDataLoader)
            shares = dealt(loader.ends[rows] - loader.starts[rows] if is_packed else np.ones(len(rows)), self.team.size)
            batch = collate(rows[shares[self.team.rank % len(shares)]].tolist())
            return Share(batch, self.model.loss_divisor(batch), self.team.rank < len(shares))

        loader.collate_fn = own_share

    def _gradients(self, loss_func: Callable[[Any], Any] | None) -> Gradients:
        gradients = SharedGradients(self.model, self.settings, self.device, loss_func)
        gradients.team = self.team
        return gradients

    def _start_epoch(self, epoch_idx: int) -> None:
        """The order of the batches is drawn alike. Dropout and negatives are each member's own."""
        super()._start_epoch(epoch_idx)
        if self.team.rank:
            reseed((new_seed() + self.team.rank) % 2**32, self.device)

    def _train_epoch(self, *arguments: Any, **keywords: Any) -> dict[str, float]:
        self.team.bytes, self.team.seconds = 0, 0.0
        totals: Counter[str] = Counter()
        for own in self.team.gathered(super()._train_epoch(*arguments, **keywords)):
            totals.update(own)
        self._agree()
        self._exchanges = {"exchanged_bytes": self.team.bytes, "exchange_seconds": self.team.seconds}
        return dict(totals)

    def _run_epoch(self, *arguments: Any, **keywords: Any) -> EpochRecord:
        record = super()._run_epoch(*arguments, **keywords)
        record.update(workers=self.team.size, **self._exchanges)
        return record

    def _evaluation(self, eval_data: HeldOutDataLoader, show_progress: bool, blended: bool = True) -> Evaluation:
        """Of `valid_metric` alone. One that is no mean over targets is left to the first member."""
        team, metric = self.team, self.settings.valid_metric.lower()
        count = team.size if metric_of_ranks(self.config).lower() == metric else 1
        targets = eval_data.targets.take(np.flatnonzero(np.arange(len(eval_data.targets)) % count == team.rank))
        found = evaluate_targets(Scorer(self.config, eval_data.dataset, self.model, blended=blended), targets)
        parts, metrics = team.gathered(found.metrics), {}
        for domain in found.metrics:
            known = [(own[metric], own["targets"]) for part in parts if (own := part[domain])[metric] is not None]
            total = sum(size for _, size in known)
            metrics[domain] = {metric: sum(value * (size / total) for value, size in known) if known else None}
        return replace(found, metrics=metrics, pooled={})
