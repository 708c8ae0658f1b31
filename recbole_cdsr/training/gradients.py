"""The forward and backward passes of a step. An ensemble's members, or a batch's halves, take theirs side by side."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext
from contextvars import Context, copy_context
from functools import partial
from typing import Any, Self, TypeVar

import torch
from torch import Tensor, nn

from recbole_cdsr.config.settings import RunSettings
from recbole_cdsr.data.batch import TrainBatch
from recbole_cdsr.data.randomness import new_seed, own_randomness
from recbole_cdsr.model.ensemble import Ensemble
from recbole_cdsr.model.item_encoder import ItemEncoder
from recbole_cdsr.model.kernels import is_plain, kernels_for
from recbole_cdsr.model.rows import RowGradients, row_gradients
from recbole_cdsr.training.item_updates import item_parameters

T = TypeVar("T")
Terms = dict[str, Tensor]
# Python's share of a pass is not done side by side, and is most of a small one.
_FEWEST_TOKENS_TO_HALVE = 1000


def _encoders(model: nn.Module) -> list[ItemEncoder]:
    return [part for part in model.modules() if isinstance(part, ItemEncoder)]


def _sum(terms: Terms) -> Tensor:
    return torch.stack(list(terms.values())).sum()


def scaled_terms(terms: Terms, sums: Container[str], of_a_mean: float, of_a_sum: float = 1.0) -> Terms:
    """The terms of some of a batch's rows, as their part of the whole batch's."""
    return {name: term * (of_a_sum if name in sums else of_a_mean) for name, term in terms.items()}


def _detached(terms: Terms) -> Terms:
    """Their graph would keep the item tables of the pass alive."""
    return {name: term.detach().float() for name, term in terms.items()}


def _settle(part: nn.Module, owed: Iterable[RowGradients], with_items: bool) -> None:
    for rows in owed:
        rows.add_to_leaves()
    for encoder in _encoders(part) if with_items else ():
        encoder.pass_on_gradient()


def _use_threads(count: int) -> None:
    torch.get_num_threads()  # a thread's first call takes the process's number, and would undo the next line
    torch.set_num_threads(count)


class Gradients:
    """For one epoch. The items' weights gather theirs until a step is taken `with_items`."""

    def __init__(
        self, model: Any, settings: RunSettings, device: torch.device, loss: Callable[[Any], Any] | None = None
    ) -> None:
        self.model, self.device, self.loss, self.bfloat16 = model, device, loss, settings.precision == "bfloat16"
        separable = loss is None and type(model).calculate_loss is Ensemble.calculate_loss
        self.parts = list(model.members) if separable else [model]
        self.item_parameters = item_parameters(model)
        self._pool: ThreadPoolExecutor | None = None

    def __enter__(self) -> Self:
        self._undo, threads = ExitStack(), torch.get_num_threads()
        self._undo.callback(self._forget)
        self.model.zero_grad()
        for encoder in _encoders(self.model):
            encoder.holding = True
        may_share = self.device.type == "cpu" and self.parts[0].thread_safe and not (self.loss or is_plain())
        lanes = min(threads, max(len(self.parts), 2)) if may_share else 1
        self._undo.enter_context(kernels_for(threads // lanes))
        if lanes > 1:
            self._undo.callback(torch.set_num_threads, threads)  # for threads that start later
            self._pool = self._undo.enter_context(
                ThreadPoolExecutor(lanes, "passes", _use_threads, (threads // lanes,))
            )
        return self

    def __exit__(self, *_: object) -> None:
        self._undo.close()

    def _forget(self) -> None:
        for encoder in _encoders(self.model):
            encoder.let_go()
        self.model.zero_grad()

    def add(self, batch: Any, with_items: bool) -> dict[str, float]:
        """Add the batch's gradients to the weights', and give the terms of its loss."""
        can_halve = isinstance(batch, TrainBatch) and len(batch) > 1 and len(batch.items) >= _FEWEST_TOKENS_TO_HALVE
        if self._pool and len(self.parts) == 1 and can_halve:
            found = self._in_halves(self.parts[0], batch, with_items)
        else:
            found = self._side_by_side([partial(self._passes, part, batch, with_items) for part in self.parts])
        names = [name for terms in found for name in terms]
        totals: dict[str, float] = defaultdict(float)
        values = torch.stack([term for terms in found for term in terms.values()]).tolist()
        for name, value in zip(names, values, strict=True):
            totals[name] += value
        return totals

    def _side_by_side(self, tasks: list[Callable[[], T]]) -> list[T]:
        """Each draws from a seed of its own, so that the threads' timing changes nothing."""
        if len(tasks) == 1:
            return [tasks[0]()]

        def run(task: Callable[[], T], seed: int, context: Context) -> T:
            return context.run(own_randomness(seed)(task))

        each = self._pool.map if self._pool else map
        return list(each(run, tasks, [new_seed() for _ in tasks], [copy_context() for _ in tasks]))

    def _forward(self, part: Any, batch: Any) -> tuple[Terms, RowGradients]:
        in_bfloat16 = torch.autocast(self.device.type, torch.bfloat16) if self.bfloat16 else nullcontext()
        with row_gradients() as owed, in_bfloat16:
            terms = (self.loss or part.calculate_loss)(batch)
        return self.weighed(terms if isinstance(terms, dict) else {"loss": terms}), owed

    def _passes(self, part: Any, batch: Any, with_items: bool) -> Terms:
        terms, owed = self._forward(part, batch)
        # A batch that the model has no use for gives no gradient, and so no step.
        if (total := _sum(terms)).requires_grad:
            total.backward()
        _settle(part, [owed], with_items)
        return _detached(terms)

    def _in_halves(self, part: Any, batch: TrainBatch, with_items: bool) -> list[Terms]:
        """The threads only read the model. Their gradients are added afterwards, in a fixed order."""
        tables, halves = [encoder() for encoder in _encoders(part)], batch.halves()
        leaves = [leaf for leaf in dict.fromkeys([*part.parameters(), *tables]) if leaf.requires_grad]
        divisors = [part.loss_divisor(half) for half in halves]

        def passes(half: TrainBatch, share: float) -> tuple[Terms, RowGradients, tuple[Tensor, ...]]:
            terms, owed = self._forward(part, half)
            terms = scaled_terms(terms, part.summed_terms, share)
            return _detached(terms), owed, torch.autograd.grad(_sum(terms), leaves, allow_unused=True)

        tasks = [partial(passes, half, own / sum(divisors)) for half, own in zip(halves, divisors, strict=True)]
        terms, owed, gradients = zip(*self._side_by_side([*tasks]), strict=True)
        for leaf, *own in zip(leaves, *gradients, strict=True):
            for gradient in (gradient for gradient in own if gradient is not None):
                # The fused optimiser takes a gradient to be laid out as its weight is.
                leaf.grad = torch.empty_like(leaf).copy_(gradient) if leaf.grad is None else leaf.grad.add_(gradient)
        _settle(part, owed, with_items)
        return list(terms)

    def weighed(self, terms: Terms) -> Terms:
        """One process has the whole batch."""
        return terms

    @contextmanager
    def spent(self, with_items: bool) -> Iterator[None]:
        """Within it, only the weights that are due have gradients. Afterwards only the others have."""
        waiting = [] if with_items else [(parameter, parameter.grad) for parameter in self.item_parameters]
        for parameter, _ in waiting:
            parameter.grad = None
        yield
        self.model.zero_grad()
        for parameter, gradient in waiting:
            parameter.grad = gradient
