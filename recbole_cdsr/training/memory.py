"""Refusing a run that cannot fit in memory, and explaining one that did not."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import torch

from recbole_cdsr.config.configurator import LayeredConfig
from recbole_cdsr.data.dataloader import TrainDataLoader, batch_size_for
from recbole_cdsr.data.dataset import CDSRDataset
from recbole_cdsr.errors import CDSRError, option
from recbole_cdsr.model.footprint import footprint_of

_BYTES = 4
_COPIES_OF_SCORES = 2
# Measured: a batch's many tensors leave gaps on the heap, and the first step loads libraries and kernels.
_GAPS, _FIRST_STEP_BYTES = 1.3, 120e6
# A run is refused only if even so much of the estimate does not fit.
_SURE_SHARE = 0.85
_FOR_WEIGHTS = ("ensemble_size", "embedding_size")
_FOR_BATCHES = ("train_batch_size", "MAX_ITEM_LIST_LENGTH", "train_neg_sample_args.sample_num")
_OWN_CGROUPS, _CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# By controller, which version 2 leaves empty: the file of the limit, and the count of memory that cannot be reclaimed.
_CGROUP_NAMES = {"": ("memory.max", "anon"), "memory": ("memory.limit_in_bytes", "total_rss")}


def needed_bytes(config: LayeredConfig, dataset: CDSRDataset) -> tuple[float, float]:
    """What training adds to the process at its peak: the part that follows the weights, and that of a batch."""
    learned = dataset.learned
    items, model = learned.catalogue.n_items, footprint_of(config.model_class, config, len(learned.catalogue.domains))
    weights, batch = items * model.item_weights + model.other_weights, 0.0
    if model.per_token:
        loader = TrainDataLoader(config, learned)
        lengths, rows = loader.ends - loader.starts, min(loader.step, loader.sample_size)
        batch = _GAPS * rows * (lengths * (model.per_token + lengths * float(model.per_pair))).mean()
    # The weights, the optimiser's two moments, the moving average, and the best weights from the second epoch on.
    kept = weights * (3 + bool(config["ema_decay"]))
    step = kept + weights * (1 + (config["epochs"] > 1)) + items * model.item_scratch, batch
    rows = min(batch_size_for(config, dataset), len(dataset.train))
    scores = _COPIES_OF_SCORES * rows * int(dataset.catalogue.sizes.max())
    for_weights, for_batch = max(step, (kept + weights + items * model.item_cache, scores), key=sum)
    return _BYTES * for_weights, _BYTES * for_batch + _FIRST_STEP_BYTES


def _cgroup_room() -> Iterator[int]:
    """Under the limit of the process's cgroup, and under that of each one above it."""
    for line in _OWN_CGROUPS.read_text().splitlines() if _OWN_CGROUPS.exists() else []:
        _, controller, path = line.split(":", 2)
        if controller in _CGROUP_NAMES:
            (limit_file, used), own = _CGROUP_NAMES[controller], Path(path.lstrip("/"))
            for folder in (_CGROUP_ROOT / controller / each for each in (own, *own.parents)):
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
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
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
    (for_weights, for_batch), (free, limit) = needed_bytes(config, dataset), room()
    for_weights *= copies
    if _SURE_SHARE * (for_weights + for_batch) > free:
        names = _FOR_WEIGHTS if for_weights > for_batch else _FOR_BATCHES + _FOR_WEIGHTS
        fewer = f"{option('workers')} or " * (copies > 1)
        raise CDSRError(
            f"Training {config['model']} on {dataset.learned.catalogue.n_items - 1:,} items needs about "
            f"{(for_weights + for_batch) / 1e9:.1f} GB more memory ({for_weights / 1e9:.1f} for weights and "
            f"{for_batch / 1e9:.1f} for a batch), and {max(free, 0) / 1e9:.1f} GB are free {limit}. "
            f"Lower {fewer}{_settings_to_lower(config, names)}."
        )


def is_out_of_memory(error: BaseException) -> bool:
    # Torch's allocator for the CPU raises a plain RuntimeError.
    on_cpu = isinstance(error, RuntimeError) and ("DefaultCPUAllocator" in str(error) or "bad_alloc" in str(error))
    return on_cpu or isinstance(error, MemoryError | torch.OutOfMemoryError)


@contextmanager
def explaining_lack_of_memory(config: LayeredConfig) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        on_gpu = isinstance(error, torch.OutOfMemoryError)
        elsewhere = f", or with {option('use_gpu', False)}" if on_gpu else ""
        raise CDSRError(
            f"{'The GPU' if on_gpu else 'The process'} ran out of memory. What the run has saved is intact, so it "
            f"resumes once more is free{elsewhere}. For a new run, "
            f"lower {_settings_to_lower(config, _FOR_BATCHES + _FOR_WEIGHTS)}."
        ) from None
