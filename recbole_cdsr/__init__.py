"""Cross-domain sequential recommendation on RecBole."""

from importlib import import_module
from typing import Any

__version__ = "0.8.0"

# Imported on first use, so that `--help` does not wait for torch.
_PUBLIC = {
    "build": "datasets.build",
    "inspect": "data.inspection",
    "train": "training.run",
    "refit": "training.refit",
    "update": "training.update",
    "evaluate": "runs.results",
    "Recommender": "serving.recommender",
    "serve": "serving.serve",
    "tune": "experiments.tuning.sweep",
    "compare": "experiments.comparison.compare",
    "backtest": "experiments.backtest.backtest",
    "CDSRConfig": "runs.configuration",
    "create_dataset": "quick_start",
    "data_preparation": "quick_start",
    "get_model": "quick_start",
    "get_trainer": "quick_start",
    "run_recbole_cdsr": "quick_start",
    "CDSRModel": "model.base",
    "VectorModel": "model.base",
    "CDSRError": "errors",
}
__all__ = list(_PUBLIC)


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_PUBLIC[name]}"), name)
