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
from recbole_cdsr.model.kernels import is_plain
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
    scaled = {}
    for name, term in terms.items():
        share = of_a_sum if name in sums else of_a_mean
        scaled[name] = term * share
    return scaled


def _detached(terms: Terms) -> Terms:
    """Their graph would keep the item tables of the pass alive."""
    return {name: term.detach().float() for name, term in terms.items()}


def _totals(parts: list[Terms]) -> dict[str, float]:
    """Each term's sum over the parts. All values are fetched at once, so that the host waits for a GPU only once."""
    names = [name for terms in parts for name in terms]
    values = torch.stack([term for terms in parts for term in terms.values()]).tolist()
    totals: dict[str, float] = defaultdict(float)
    for name, value in zip(names, values, strict=True):
        totals[name] += value
    return totals


def _add_gradient(leaf: Tensor, gradient: Tensor | None) -> None:
    if gradient is None:
        return
    if leaf.grad is None:
        # The fused optimiser takes a gradient to be laid out as its weight is.
        leaf.grad = torch.empty_like(leaf).copy_(gradient)
    else:
        leaf.grad.add_(gradient)


def _finish_backward(part: nn.Module, looked_up: Iterable[RowGradients], with_items: bool) -> None:
    """Give the item tables the gradients of their looked-up rows and, `with_items`, pass those on to the weights."""
    for rows in looked_up:
        rows.add_to_leaves()
    if with_items:
        for encoder in _encoders(part):
            encoder.pass_on_gradient()


def use_threads(count: int) -> None:
    torch.get_num_threads()  # a thread's first call takes the process's number, and would undo the next line
    torch.set_num_threads(count)


class Gradients:
    """For one epoch. The items' weights gather theirs until a step is taken `with_items`.

    A part is what takes passes of its own: each member of an ensemble, or else the whole model.
    """

    def __init__(
        self, model: Any, settings: RunSettings, device: torch.device, loss: Callable[[Any], Any] | None = None
    ) -> None:
        """A `loss` replaces the model's own, and keeps all passes on the caller's thread."""
        self.model = model
        self.device = device
        self.loss = loss
        self.bfloat16 = settings.precision == "bfloat16"
        is_sum_of_members = loss is None and type(model).calculate_loss is Ensemble.calculate_loss
        self.parts = list(model.members) if is_sum_of_members else [model]
        self.item_parameters = item_parameters(model)
        self._pool: ThreadPoolExecutor | None = None

    def __enter__(self) -> Self:
        self._undo = ExitStack()
        self._undo.callback(self._forget)
        self.model.zero_grad()
        for encoder in _encoders(self.model):
            encoder.hold()
        threads = torch.get_num_threads()
        passes = self._passes_at_once(threads)
        if passes > 1:
            self._undo.callback(torch.set_num_threads, threads)  # for threads that start later
            pool = ThreadPoolExecutor(passes, "passes", initializer=use_threads, initargs=(threads // passes,))
            self._pool = self._undo.enter_context(pool)
        return self

    def _passes_at_once(self, threads: int) -> int:
        if self.device.type != "cpu" or not self.parts[0].thread_safe:
            return 1
        if self.loss or is_plain():
            return 1
        return min(threads, max(len(self.parts), 2))  # a single part takes two halves

    def __exit__(self, *_: object) -> None:
        self._undo.close()

    def _forget(self) -> None:
        for encoder in _encoders(self.model):
            encoder.let_go()
        self.model.zero_grad()

    def add(self, batch: Any, with_items: bool) -> dict[str, float]:
        """Add the batch's gradients to the weights', and give the terms of its loss."""
        if self._is_halved(batch):
            return _totals(self._in_halves(self.parts[0], batch, with_items))
        tasks: list[Callable[[], Terms]] = [partial(self._passes, part, batch, with_items) for part in self.parts]
        return _totals(self._side_by_side(tasks))

    def _is_halved(self, batch: Any) -> bool:
        if self._pool is None or len(self.parts) > 1 or not isinstance(batch, TrainBatch):
            return False
        return len(batch) > 1 and len(batch.items) >= _FEWEST_TOKENS_TO_HALVE

    def _side_by_side(self, tasks: list[Callable[[], T]]) -> list[T]:
        """Each draws from a seed of its own, so that the threads' timing changes nothing."""
        if len(tasks) == 1:
            return [tasks[0]()]

        def run(task: Callable[[], T], seed: int, context: Context) -> T:
            return context.run(own_randomness(seed)(task))

        seeds = [new_seed() for _ in tasks]
        contexts = [copy_context() for _ in tasks]  # a new thread would not see the choice of kernels
        if self._pool is None:
            return list(map(run, tasks, seeds, contexts))
        return list(self._pool.map(run, tasks, seeds, contexts))

    def _forward(self, part: Any, batch: Any) -> tuple[Terms, RowGradients]:
        calculate_loss = self.loss or part.calculate_loss
        precision = torch.autocast(self.device.type, torch.bfloat16) if self.bfloat16 else nullcontext()
        with row_gradients() as looked_up, precision:
            loss = calculate_loss(batch)
        terms = loss if isinstance(loss, dict) else {"loss": loss}
        return self.weighed(terms), looked_up

    def _passes(self, part: Any, batch: Any, with_items: bool) -> Terms:
        terms, looked_up = self._forward(part, batch)
        total = _sum(terms)
        # A batch that the model has no use for gives no gradient, and so no step.
        if total.requires_grad:
            total.backward()
        _finish_backward(part, [looked_up], with_items)
        return _detached(terms)

    def _in_halves(self, part: Any, batch: TrainBatch, with_items: bool) -> list[Terms]:
        """The threads only read the model. Their gradients are added afterwards, in a fixed order."""
        tables = [encoder() for encoder in _encoders(part)]  # a table may be a parameter itself
        leaves = [leaf for leaf in dict.fromkeys([*part.parameters(), *tables]) if leaf.requires_grad]

        def passes(half: TrainBatch, share: float) -> tuple[Terms, RowGradients, tuple[Tensor, ...]]:
            terms, looked_up = self._forward(part, half)
            terms = scaled_terms(terms, part.summed_terms, share)
            gradients = torch.autograd.grad(_sum(terms), leaves, allow_unused=True)
            return _detached(terms), looked_up, gradients

        halves = batch.halves()
        divisors = [part.loss_divisor(half) for half in halves]
        shares = [divisor / sum(divisors) for divisor in divisors]
        results = self._side_by_side([partial(passes, half, share) for half, share in zip(halves, shares, strict=True)])
        terms, looked_up, gradients = zip(*results, strict=True)
        for of_a_half in gradients:
            for leaf, gradient in zip(leaves, of_a_half, strict=True):
                _add_gradient(leaf, gradient)
        _finish_backward(part, looked_up, with_items)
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
