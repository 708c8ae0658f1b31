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
from recbole_cdsr.evaluation.ranks import Evaluation, evaluate_targets, metric_of_ranks
from recbole_cdsr.evaluation.recbole_loader import HeldOutDataLoader
from recbole_cdsr.model.isolation import reseed
from recbole_cdsr.training.distributed.team import Team
from recbole_cdsr.training.gradients import Gradients, scaled_terms
from recbole_cdsr.training.trainer import CDSRTrainer, EpochRecord

# Batch normalisation fails on one row, and several of RecBole's models squeeze it away.
_FEWEST_ROWS = 2


def dealt(lengths: np.ndarray, members: int) -> list[np.ndarray]:
    """The rows of each share. Dealt to and fro by length, shares are alike in rows, in tokens and so in time.

    With two members, rows of the lengths 9, 7, 6, 4 and 3 go to the members 0, 1, 1, 0 and 0.
    """
    count = max(1, min(members, len(lengths) // _FEWEST_ROWS))
    longest_first = np.argsort(-lengths, kind="stable")
    there_and_back = [*range(count), *reversed(range(count))]
    owners = np.empty(len(lengths), dtype=int)
    owners[longest_first] = np.resize(there_and_back, len(lengths))
    return [np.flatnonzero(owners == owner) for owner in range(count)]


@dataclass(frozen=True)
class Share:
    batch: Any
    divisor: float
    is_own: bool
    """A member that gets no rows repeats another's for nothing, and so keeps in step with its item tables."""

    def to(self, device: torch.device) -> "Share":
        return replace(self, batch=self.batch.to(device))


class SharedGradients(Gradients):
    def __init__(self, team: Team, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.team = team

    def add(self, batch: Share, with_items: bool) -> dict[str, float]:
        """The terms are this member's part of the batch's. They are weighed now, since items' gradients pile up."""
        own_divisor = batch.divisor if batch.is_own else 0.0
        whole_divisor = torch.tensor(own_divisor, dtype=torch.float64)
        self.team.add_up([whole_divisor])
        self._weight_of_means = own_divisor / (whole_divisor.item() or 1)
        self._weight_of_sums = 1.0 if batch.is_own else 0.0
        return super().add(batch.batch, with_items)

    def weighed(self, terms: dict[str, Tensor]) -> dict[str, Tensor]:
        return scaled_terms(terms, self.model.summed_terms, self._weight_of_means, self._weight_of_sums)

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
        holders = torch.tensor([gradient is not None for gradient in gradients], dtype=torch.int32)
        self.team.add_up([holders])
        exchanged = []
        for parameter, holder_count in zip(parameters, holders.tolist(), strict=True):
            if holder_count:
                if parameter.grad is None:
                    parameter.grad = torch.zeros_like(parameter)
                exchanged.append(parameter.grad)
        self.team.add_up(exchanged)


class MemberTrainer(CDSRTrainer):
    """All members hold the same weights, optimiser and history, so the checkpoint of any is an ordinary one."""

    def __init__(self, config: LayeredConfig, model: Any, team: Team) -> None:
        super().__init__(config, model)
        self.team = team
        self._take_first_members_weights()

    def _take_first_members_weights(self) -> None:
        """For what gradients do not move, such as running means, and for starting weights that ignore the seed."""
        self.team.copy_from_first([*self.model.state_dict().values(), *self.average.values])

    def share_out(self, loader: Any) -> None:
        """Have the loader make only this member's share of each batch."""
        collate = loader.collate_fn

        def own_share(indices: list[int]) -> Share:
            rows = np.array(indices)
            lengths = np.ones(len(rows))
            if isinstance(loader, TrainDataLoader):
                lengths = loader.ends[rows] - loader.starts[rows]
            shares = dealt(lengths, self.team.size)
            own_rows = rows[shares[self.team.rank % len(shares)]]
            batch = collate(own_rows.tolist())
            return Share(batch, self.model.loss_divisor(batch), is_own=self.team.rank < len(shares))

        loader.collate_fn = own_share

    def _gradients(self, loss_func: Callable[[Any], Any] | None) -> Gradients:
        return SharedGradients(self.team, self.model, self.settings, self.device, loss_func)

    def _start_epoch(self, epoch_idx: int) -> None:
        """The order of the batches is drawn alike. Dropout and negatives are each member's own."""
        super()._start_epoch(epoch_idx)
        if self.team.rank:
            reseed((new_seed() + self.team.rank) % 2**32, self.device)

    def _train_epoch(self, *arguments: Any, **keywords: Any) -> dict[str, float]:
        self.team.bytes, self.team.seconds = 0, 0.0
        own_losses = super()._train_epoch(*arguments, **keywords)
        totals: Counter[str] = Counter()
        for losses in self.team.gathered(own_losses):
            totals.update(losses)
        self._take_first_members_weights()
        self._exchanges = {"exchanged_bytes": self.team.bytes, "exchange_seconds": self.team.seconds}
        return dict(totals)

    def _run_epoch(self, *arguments: Any, **keywords: Any) -> EpochRecord:
        record = super()._run_epoch(*arguments, **keywords)
        record.update(workers=self.team.size, **self._exchanges)
        return record

    def _evaluation(self, eval_data: HeldOutDataLoader, show_progress: bool, blended: bool = True) -> Evaluation:
        """Of `valid_metric` alone. One that is no mean over targets is left to the first member."""
        metric = self.settings.valid_metric.lower()
        is_a_mean = metric_of_ranks(self.config).lower() == metric
        owners = np.arange(len(eval_data.targets)) % (self.team.size if is_a_mean else 1)
        targets = eval_data.targets.take(np.flatnonzero(owners == self.team.rank))
        found = evaluate_targets(self._pipeline(eval_data.dataset, blended), targets)
        of_members = self.team.gathered(found.metrics)
        metrics = {}
        for domain in found.metrics:
            metrics[domain] = {metric: _mean_over_targets([member[domain] for member in of_members], metric)}
        return replace(found, metrics=metrics, pooled={})


def _mean_over_targets(of_members: list[dict[str, Any]], metric: str) -> float | None:
    scored = [member for member in of_members if member[metric] is not None]
    if not scored:
        return None
    total = sum(member["targets"] for member in scored)
    return sum(member[metric] * (member["targets"] / total) for member in scored)
