"""The optimiser, its rate schedule, and the moving average of the weights."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from recbole_cdsr.config.settings import RunSettings


def build_adam(parameters: Iterable[Tensor], settings: RunSettings) -> torch.optim.Optimizer:
    kind = torch.optim.AdamW if settings.learner == "adamw" else torch.optim.Adam
    betas = settings.adam_betas[0], settings.adam_betas[1]
    return kind(parameters, settings.learning_rate, betas, weight_decay=settings.weight_decay, fused=True)


def learning_rate_at(settings: RunSettings, step: int, epoch_steps: int, plateaus: int) -> float:
    """The rate of a step, counted from 0 over the whole run."""
    total = settings.epochs * epoch_steps
    warmup = min(settings.warmup_epochs * epoch_steps, total // 4)
    decay = {
        "linear": min(1.0, 2 * (total - step) / total),
        "plateau": settings.lr_decay**plateaus,
        "exponential": settings.lr_decay ** (step // epoch_steps),
        "constant": 1.0,
    }[settings.lr_schedule]
    return settings.learning_rate * min(1.0, (step + 1) / max(warmup, 1)) * decay


def _standing_for(steps: float, group: dict[str, Any]) -> dict[str, Any]:
    """Adam's square-root rule, under which one move on the sum of some steps' gradients does about what they would."""
    if "betas" not in group:
        return group
    scaled = {name: group[name] * steps**0.5 for name in ("lr", "weight_decay")}
    return group | scaled | {"betas": tuple(beta**steps for beta in group["betas"])}


@contextmanager
def at_rate(optimizer: torch.optim.Optimizer, rate: float, steps: Mapping[Any, float]) -> Iterator[None]:
    """The moves of some parameters stand for several `steps`. Those have groups only meanwhile, not in checkpoints."""
    groups, apart = optimizer.param_groups, []
    for group in groups:
        group["lr"], by_steps = rate, defaultdict(list)
        for parameter in group["params"]:
            by_steps[steps.get(parameter, 1.0)].append(parameter)
        apart += [_standing_for(count, group) | {"params": own} for count, own in by_steps.items()]
    optimizer.param_groups = apart
    try:
        yield
    finally:
        optimizer.param_groups = groups


class WeightAverage:
    """An exponential moving average of a model's parameters. With decay 0 it holds nothing and changes nothing."""

    def __init__(self, model: nn.Module, decay: float) -> None:
        self.model, self.decay = model, decay
        self.parameters = list(model.parameters()) if decay else []
        self.values: list[Tensor] = [parameter.detach().clone() for parameter in self.parameters]

    @torch.no_grad()
    def update(self, step: int, spans: Mapping[Tensor, int]) -> None:
        """`spans` has the number of steps that a parameter's last move stands for, where that may not be 1."""
        # A shorter memory at first, or a brief run would mostly average its random start.
        decay = min(self.decay, (1 + step) / (10 + step))
        for value, parameter in zip(self.values, self.parameters, strict=True):
            if span := spans.get(parameter, 1):
                value.lerp_(parameter, 1 - decay**span)

    @contextmanager
    def applied(self) -> Iterator[None]:
        self._swap()
        try:
            yield
        finally:
            self._swap()

    def _swap(self) -> None:
        for value, parameter in zip(self.values, self.parameters, strict=True):
            value.data, parameter.data = parameter.data, value.data
