"""Finding a model by its name, its file or its class."""

import hashlib
import importlib.util
import sys
import traceback
from pathlib import Path

from recbole_cdsr.errors import CDSRError, unknown
from recbole_cdsr.model.base import CDSRModel
from recbole_cdsr.model.recommenders.abxi import ABXI
from recbole_cdsr.model.recommenders.abxiplus import ABXIPlus
from recbole_cdsr.model.recommenders.adapter import RECBOLE_MODELS, adapted
from recbole_cdsr.model.recommenders.bert4rec import BERT4Rec
from recbole_cdsr.model.recommenders.c2dsr import C2DSR
from recbole_cdsr.model.recommenders.cacdsr import CACDSR
from recbole_cdsr.model.recommenders.gru4rec import GRU4Rec
from recbole_cdsr.model.recommenders.pinet import PiNet
from recbole_cdsr.model.recommenders.sasrec import SASRec
from recbole_cdsr.model.recommenders.tricdr import TriCDR

ModelRef = str | Path | type[CDSRModel]
MODELS: dict[str, type[CDSRModel]] = {
    model.name: model for model in (ABXI, ABXIPlus, CACDSR, C2DSR, SASRec, GRU4Rec, BERT4Rec, TriCDR, PiNet)
}
_RECBOLE_PREFIX = "RecBole-"


def builtin_model(name: str) -> type[CDSRModel]:
    """One of ours or of RecBole's. Where both have a model of a name, RecBole's is `RecBole-<name>`."""
    if name in MODELS:
        return MODELS[name]
    recbole_name = name.removeprefix(_RECBOLE_PREFIX)
    if recbole_name in RECBOLE_MODELS:
        return adapted(recbole_name, name if recbole_name in MODELS else recbole_name)
    known = [*MODELS, *(_RECBOLE_PREFIX * (name in MODELS) + name for name in RECBOLE_MODELS)]
    raise unknown("model", name, known, "For a model of your own, give its .py file.")


def is_builtin(model: type[CDSRModel]) -> bool:
    return model.__module__.startswith("recbole_cdsr.model.")


def portable(model: type[CDSRModel]) -> str | type:
    """What `find_model` turns into this model in another process: its name, or the user's own class."""
    return model.name if is_builtin(model) else model


def split_model_file(reference: str) -> tuple[Path, str] | None:
    """The file and the class name, which may be empty, of `file.py` or `file.py:Class`."""
    file, separator, class_name = reference.rpartition(".py:")
    if separator:
        return Path(f"{file}.py"), class_name
    return (Path(reference), "") if reference.endswith(".py") else None


def _model_in_file(path: Path, class_name: str) -> type[CDSRModel]:
    if not path.is_file():
        raise CDSRError(f"There is no model file {path}.")
    module_name = f"recbole_cdsr_user_{hashlib.sha256(path.read_bytes()).hexdigest()[:16]}"
    if module_name not in sys.modules:
        spec = importlib.util.spec_from_file_location(module_name, path)
        assert spec and spec.loader
        module = sys.modules[module_name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except Exception as error:
            del sys.modules[module_name]
            lines = [
                frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == spec.origin
            ]
            where = f", line {lines[-1]}" if lines else ""
            raise CDSRError(f"Cannot import {path}{where}: {type(error).__name__}: {error}") from None
    found = {
        value.__name__: value
        for value in vars(sys.modules[module_name]).values()
        if isinstance(value, type) and issubclass(value, CDSRModel) and value.__module__ == module_name
    }
    if class_name and class_name not in found:
        raise unknown(f"model in {path}", class_name, found)
    if not class_name and len(found) != 1:
        raise CDSRError(f"{path} defines {len(found)} subclasses of CDSRModel. Define one, or name it as {path}:Class.")
    return found[class_name or next(iter(found))]


def find_model(model: ModelRef) -> type[CDSRModel]:
    if isinstance(model, type):
        if not issubclass(model, CDSRModel):
            raise CDSRError(f"{model.__name__} must be a subclass of CDSRModel. RecBole's own models go by name.")
        return model
    in_file = split_model_file(str(model))
    return _model_in_file(*in_file) if in_file else builtin_model(str(model))
