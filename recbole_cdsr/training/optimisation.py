"""The optimiser, its rate schedule, and the moving average of the weights."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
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
    warmed_up = min(1.0, (step + 1) / max(warmup, 1))
    return settings.learning_rate * warmed_up * decay


def _standing_for(steps: float, group: dict[str, Any]) -> tuple[dict[str, Any], float]:
    """A copy of the group, and the factor on its rate, under Adam's square-root rule.

    One move on the sum of some steps' gradients then does about what those steps would.
    """
    if "betas" not in group:  # it is no Adam
        return dict(group), 1.0
    factor = steps**0.5
    betas = tuple(beta**steps for beta in group["betas"])
    return group | {"betas": betas, "weight_decay": group["weight_decay"] * factor}, factor


@contextmanager
def regrouped(optimizer: torch.optim.Optimizer, steps: Mapping[Any, float]) -> Iterator[Callable[[float], None]]:
    """Within it, a move of each of some parameters stands for several `steps`. It gives a function that sets the rate.

    Those parameters have groups of their own only meanwhile, and so not in checkpoints.
    """
    usual_groups = optimizer.param_groups
    groups, factors = [], []
    for usual in usual_groups:
        by_steps = defaultdict(list)
        for parameter in usual["params"]:
            by_steps[steps.get(parameter, 1.0)].append(parameter)
        for count, parameters in by_steps.items():
            group, factor = _standing_for(count, usual)
            groups.append(group | {"params": parameters})
            factors.append(factor)

    def set_rate(rate: float) -> None:
        for usual in usual_groups:
            usual["lr"] = rate
        for group, factor in zip(groups, factors, strict=True):
            group["lr"] = rate * factor

    optimizer.param_groups = groups
    try:
        yield set_rate
    finally:
        optimizer.param_groups = usual_groups


class WeightAverage:
    """An exponential moving average of a model's parameters. With decay 0 it holds nothing and changes nothing."""

    def __init__(self, model: nn.Module, decay: float) -> None:
        self.decay = decay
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
