"""The forward and backward passes of a step. An ensemble's members take theirs side by side."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext
from contextvars import copy_context
from typing import Any, Self

import torch
from torch import Tensor, nn

from recbole_cdsr.config.settings import RunSettings
from recbole_cdsr.data.randomness import new_seed, own_randomness
from recbole_cdsr.model.ensemble import Ensemble
from recbole_cdsr.model.item_encoder import ItemEncoder
from recbole_cdsr.model.kernels import is_plain
from recbole_cdsr.model.rows import gradients_in_place
from recbole_cdsr.training.item_updates import item_parameters


def _encoders(model: nn.Module) -> list[ItemEncoder]:
    return [part for part in model.modules() if isinstance(part, ItemEncoder)]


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
        lanes = min(threads, len(self.parts))
        if lanes > 1 and self.device.type == "cpu" and self.parts[0].thread_safe and not is_plain():
            self._undo.callback(torch.set_num_threads, threads)  # for threads that start later
            self._pool = self._undo.enter_context(
                ThreadPoolExecutor(lanes, "member", _use_threads, (threads // lanes,))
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
        seeds = [new_seed() if len(self.parts) > 1 else None for _ in self.parts]
        tasks = [(copy_context(), part, seed) for part, seed in zip(self.parts, seeds, strict=True)]
        each = self._pool.map if self._pool else map
        found = list(each(lambda task: task[0].run(self._passes, batch, with_items, *task[1:]), tasks))
        names = [name for terms in found for name in terms]
        totals: dict[str, float] = defaultdict(float)
        values = torch.stack([term.detach().float() for terms in found for term in terms.values()]).tolist()
        for name, value in zip(names, values, strict=True):
            totals[name] += value
        return totals

    def _passes(self, batch: Any, with_items: bool, part: Any, seed: int | None) -> dict[str, Tensor]:
        in_bfloat16 = torch.autocast(self.device.type, torch.bfloat16) if self.bfloat16 else nullcontext()
        with nullcontext() if seed is None else own_randomness(seed), gradients_in_place(), in_bfloat16:
            terms = (self.loss or part.calculate_loss)(batch)
        terms = self.weighed(terms if isinstance(terms, dict) else {"loss": terms})
        # A batch that the model has no use for gives no gradient, and so no step.
        if (total := torch.stack(list(terms.values())).sum()).requires_grad:
            total.backward()
        for encoder in _encoders(part) if with_items else ():
            encoder.pass_on_gradient()
        return terms

    def weighed(self, terms: dict[str, Tensor]) -> dict[str, Tensor]:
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
