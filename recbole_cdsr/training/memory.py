"""Refusing a run that cannot fit in memory, and explaining one that did not."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
from recbole.utils import ModelType

from recbole_cdsr.config.configurator import LayeredConfig
from recbole_cdsr.data.dataloader import TrainDataLoader, batch_size_for
from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.data.examples import example_batch_size
from recbole_cdsr.errors import CDSRError, option
from recbole_cdsr.model.footprint import Footprint
from recbole_cdsr.model.recommenders.adapter.wrapper import RecBoleModel
from recbole_cdsr.training.failures import exhausted_memory
from recbole_cdsr.training.footprints import NUMBER_BYTES, footprint_of, generous_footprint, measured_footprint

_COPIES_OF_SCORES = 2
# Measured: a batch's many tensors leave gaps on the heap, and the first step loads libraries and kernels.
_GAPS = 1.3
_FIRST_STEP_BYTES = 120e6
# A run is refused only if even so much of the estimate does not fit.
_SURE_SHARE = 0.85
# Training keeps at least twice what a measurement does, so a run whose measurement needs more cannot fit.
_SHARE_FOR_MEASURING = 0.5
_FOR_WEIGHTS = ("ensemble_size", "embedding_size")
_FOR_BATCHES = ("train_batch_size", "MAX_ITEM_LIST_LENGTH", "train_neg_sample_args.sample_num")
_OWN_CGROUPS, _CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# By controller, which version 2 leaves empty: the file of the limit, and the count of memory that cannot be reclaimed.
_CGROUP_NAMES = {"": ("memory.max", "anon"), "memory": ("memory.limit_in_bytes", "total_rss")}


@dataclass(frozen=True)
class Need:
    """The bytes that training adds to the process at its peak."""

    for_weights: float
    for_batch: float

    @property
    def total(self) -> float:
        return self.for_weights + self.for_batch


class Estimator:
    """What a run needs. So many `copies` of the model share the machine, and a batch."""

    def __init__(self, config: LayeredConfig, dataset: CDSRDataset, copies: int = 1) -> None:
        self.config = config
        self.dataset = dataset
        self.copies = copies
        self.n_domains = len(dataset.catalogue.domains)
        self.rows, lengths = _batch_shape(config, dataset.learned)
        self.tokens_per_row = lengths.mean()
        self.pairs_per_row = np.square(lengths, dtype=float).mean()

    def at_most(self) -> Need:
        """A generous bound, which costs nothing."""
        generous = generous_footprint(self.config)
        return self._need(footprint_of(self.config.model_class, self.config, self.n_domains, lambda _: generous))

    def likely(self, limit: float) -> Need:
        """It raises a MemoryError if measuring the model takes more than `limit` bytes."""
        # In rows of this one length, a position has as many pairs as it has on average.
        length = round(self.pairs_per_row / self.tokens_per_row)

        def measured(model_class: type) -> Footprint:
            return measured_footprint(model_class, self.config, self.dataset.learned, length, limit)

        return self._need(footprint_of(self.config.model_class, self.config, self.n_domains, measured))

    def _need(self, footprint: Footprint) -> Need:
        config = self.config
        items = self.dataset.learned.catalogue.n_items
        weights = items * footprint.item_weights + footprint.other_weights
        kept = 3 * weights  # with the optimiser's two moments
        if config["ema_decay"]:
            kept += weights

        gradients = weights
        best_weights = weights if config["epochs"] > 1 else 0  # they are first copied after the first epoch
        row = self.tokens_per_row * footprint.per_token + self.pairs_per_row * footprint.per_pair
        in_a_step = self._in_bytes(
            for_weights=kept + gradients + best_weights + items * footprint.item_scratch,
            for_batch=_GAPS * self.rows * row,
        )

        histories = min(batch_size_for(config, self.dataset), len(self.dataset.train))
        in_evaluation = self._in_bytes(
            for_weights=kept + weights + items * footprint.item_cache,
            for_batch=_COPIES_OF_SCORES * histories * int(self.dataset.catalogue.sizes.max()),
        )
        return max(in_a_step, in_evaluation, key=lambda need: need.total)

    def _in_bytes(self, for_weights: float, for_batch: float) -> Need:
        return Need(self.copies * NUMBER_BYTES * for_weights, NUMBER_BYTES * for_batch + _FIRST_STEP_BYTES)


def _batch_shape(config: LayeredConfig, learned: CDSRDataset) -> tuple[int, np.ndarray]:
    """How many rows a training batch has, and the lengths of the rows that it is drawn from."""
    if not config.model_class.needs_training:
        return 0, np.array([1])
    if issubclass(config.model_class, RecBoleModel):  # its rows are padded
        is_sequential = config["MODEL_TYPE"] == ModelType.SEQUENTIAL
        rows = min(example_batch_size(config, learned), len(learned.train.items))
        return rows, np.array([config["MAX_ITEM_LIST_LENGTH"] if is_sequential else 1])
    loader = TrainDataLoader(config, learned)
    return min(loader.step, loader.sample_size), loader.ends - loader.starts


def _cgroup_room() -> Iterator[int]:
    """Under the limit of the process's cgroup, and under that of each one above it."""
    if not _OWN_CGROUPS.exists():
        return
    for line in _OWN_CGROUPS.read_text().splitlines():
        _, controller, path = line.split(":", 2)
        if controller not in _CGROUP_NAMES:
            continue
        limit_file, used = _CGROUP_NAMES[controller]
        own = Path(path.lstrip("/"))
        for cgroup in (own, *own.parents):
            folder = _CGROUP_ROOT / controller / cgroup
            # A container does not see all of these folders, and "max" is no limit.
            with suppress(OSError, ValueError, KeyError):
                counts = dict(row.split() for row in (folder / "memory.stat").read_text().splitlines())
                yield int((folder / limit_file).read_text()) - int(counts[used])


def room() -> tuple[int, str]:
    """How many more bytes the process can take, and what limits them."""
    found = [(psutil.virtual_memory().available, "on this machine")]
    found += [(free, "under the limit of its container or cgroup") for free in _cgroup_room()]
    if psutil.LINUX:
        process = psutil.Process()
        used = process.memory_info()
        for kind, taken, flag in ((psutil.RLIMIT_AS, used.vms, "-v"), (psutil.RLIMIT_DATA, used.data, "-d")):
            limit, _ = process.rlimit(kind)
            if limit != psutil.RLIM_INFINITY:
                found.append((limit - taken, f"under the process's limit (ulimit {flag})"))
    return min(found)


def _settings_to_lower(config: LayeredConfig, names: tuple[str, ...]) -> str:
    def can_fall(name: str) -> bool:
        return config.settings.get(name.split(".")[0]) not in (None, 1)

    return " or ".join(option(name) for name in names if can_fall(name)) or "the model's size"


def refuse_unless_it_fits(config: LayeredConfig, dataset: CDSRDataset, copies: int = 1) -> None:
    """So many `copies` of the model share the machine, and a batch."""
    if config["device"].type != "cpu":
        return
    estimator = Estimator(config, dataset, copies)
    free, where = room()
    if estimator.at_most().total <= free:
        return

    def refusal(amount: str, names: tuple[str, ...]) -> CDSRError:
        to_lower = _settings_to_lower(config, names)
        if copies > 1:
            to_lower = f"{option('workers')} or {to_lower}"
        return CDSRError(
            f"Training {config['model']} on {dataset.learned.catalogue.n_items - 1:,} items needs {amount}, "
            f"and {max(free, 0) / 1e9:.1f} GB are free {where}. Lower {to_lower}."
        )

    try:
        need = estimator.likely(limit=_SHARE_FOR_MEASURING * free)
    except Exception as error:
        if not exhausted_memory(error):
            raise
        raise refusal("more memory than there is, even for a small trial", _FOR_WEIGHTS + _FOR_BATCHES) from None
    if _SURE_SHARE * need.total > free:
        parts = f"{need.for_weights / 1e9:.1f} for weights and {need.for_batch / 1e9:.1f} for a batch"
        names = _FOR_WEIGHTS if need.for_weights > need.for_batch else _FOR_BATCHES + _FOR_WEIGHTS
        raise refusal(f"about {need.total / 1e9:.1f} GB more memory ({parts})", names)


@contextmanager
def explaining_lack_of_memory(config: LayeredConfig) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        owner = exhausted_memory(error)
        if owner is None:
            raise
        subject = "The GPU" if owner == "GPU" else "The process"
        elsewhere = f", or with {option('use_gpu', False)}" if owner == "GPU" else ""
        raise CDSRError(
            f"{subject} ran out of memory. What the run has saved is intact, so it resumes once more is "
            f"free{elsewhere}. For a new run, lower {_settings_to_lower(config, _FOR_BATCHES + _FOR_WEIGHTS)}."
        ) from None
