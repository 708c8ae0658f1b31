"""The keys that a user's class names in its code. One that it reads only when a part is switched on is no typo."""

import inspect
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

# Their code reads no model's settings, and is full of other words.
_LIBRARIES = {*sys.stdlib_module_names, "numpy", "pandas", "scipy", "sklearn", "torch", "recbole_cdsr"}


def named_keys(model_class: type) -> frozenset[str]:
    """The quoted words in the class, its parents, and the classes and functions that those refer to."""
    words: set[str] = set()
    visited = set()
    waiting: list[Any] = [model_class]
    while waiting:
        part = waiting.pop()
        if not _is_users_code(part) or part in visited:
            continue
        visited.add(part)
        if isinstance(part, type):
            waiting += part.__bases__
            waiting += map(_function_of, vars(part).values())
        else:
            for code in _with_inner_code(part.__code__):
                words.update(value for value in _constants(code) if isinstance(value, str) and value.isidentifier())
                waiting += _referred_to(code, part.__globals__)
    return frozenset(words)


def _is_users_code(value: Any) -> bool:
    return isinstance(value, type | FunctionType) and str(value.__module__).split(".")[0] not in _LIBRARIES


def _function_of(member: Any) -> Any:
    """What a property or a decorator stands for."""
    return member.fget if isinstance(member, property) else inspect.unwrap(member)


def _with_inner_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner_code(constant)


def _constants(code: CodeType) -> Iterator[Any]:
    for constant in code.co_consts:
        if isinstance(constant, tuple):  # as in `for key in ("width", "depth")`
            yield from constant
        else:
            yield constant


def _referred_to(code: CodeType, namespace: dict[str, Any]) -> list[Any]:
    """The values of the global names in the code, such as `Block` or `layers.Block`."""
    values = [namespace.get(name) for name in code.co_names]
    modules = [value for value in values if isinstance(value, ModuleType)]
    return values + [vars(module).get(name) for module in modules for name in code.co_names]
