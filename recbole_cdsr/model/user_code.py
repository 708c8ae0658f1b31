"""Importing a user's file of models, and saying where their code failed."""

import hashlib
import importlib.util
import sys
import traceback
from pathlib import Path
from types import ModuleType

import torch

from recbole_cdsr.config.overrides import attribute_set
from recbole_cdsr.errors import CDSRError
from recbole_cdsr.model.isolation import isolated_at_once


def describe_failure(error: BaseException, module_name: str) -> str:
    """The error, after the last line of the module that led to it."""
    frames = traceback.walk_tb(error.__traceback__)
    lines = [line for frame, line in frames if frame.f_globals.get("__name__") == module_name]
    kind = "" if isinstance(error, CDSRError) else f": {type(error).__name__}"
    return (f", line {lines[-1]}" if lines else "") + f"{kind}: {error}".rstrip(":. ")


def import_file(path: Path) -> ModuleType:
    """Once for each content. The file may import those beside it."""
    if not path.is_file():
        raise CDSRError(f"There is no model file {path}.")
    name = f"recbole_cdsr_user_{hashlib.sha256(path.read_bytes()).hexdigest()[:16]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec and spec.loader
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        search_path = [*sys.path, str(path.resolve().parent)]
        try:
            # A model's file may seed the generators or change torch's settings, as RecBole's own do.
            with isolated_at_once(torch.device("cpu")), attribute_set(sys, "path", search_path):
                spec.loader.exec_module(module)
        except Exception as error:
            del sys.modules[name]
            raise CDSRError(f"Cannot import {path}{describe_failure(error, name)}") from None
    return sys.modules[name]
