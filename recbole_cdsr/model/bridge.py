"""Our models' two methods in the forms that RecBole's Trainer calls as well."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import torch
from recbole.data.interaction import Interaction
from torch import Tensor

from recbole_cdsr.errors import CDSRError

Method = Callable[..., Any]


class NamedLosses(dict[str, Tensor]):
    """Named terms. RecBole's Trainer takes them for one tensor, which is their sum."""

    def total(self) -> Tensor:
        return torch.stack(list(self.values())).sum()

    def item(self) -> float:
        return self.total().item()

    def __add__(self, other: Any) -> Tensor:
        return self.total() + other

    @classmethod
    def __torch_function__(cls, function: Method, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        return function(*(each.total() if isinstance(each, cls) else each for each in arguments), **(keywords or {}))


def _with_summable_terms(calculate_loss: Method) -> Method:
    @wraps(calculate_loss)
    def bridged(*arguments: Any, **keywords: Any) -> Any:
        loss = calculate_loss(*arguments, **keywords)
        return NamedLosses(loss) if isinstance(loss, dict) else loss

    return bridged


def _with_recbole_batches(full_sort_predict: Method) -> Method:
    @wraps(full_sort_predict)
    def bridged(model: Any, *arguments: Any, **keywords: Any) -> Any:
        if len(arguments) != 1 or not isinstance(arguments[0], Interaction):
            return full_sort_predict(model, *arguments, **keywords)
        if not hasattr(arguments[0], "scored_by"):
            raise CDSRError("This model scores the batches of `data_preparation`, or histories and a domain.")
        return arguments[0].scored_by(model)

    return bridged


def bridge(model: type) -> None:
    for name, bridged in (("calculate_loss", _with_summable_terms), ("full_sort_predict", _with_recbole_batches)):
        if not getattr(method := getattr(model, name), "is_bridged", False):
            setattr(model, name, method := bridged(method))
            vars(method)["is_bridged"] = True
