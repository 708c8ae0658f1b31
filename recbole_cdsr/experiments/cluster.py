"""What one trial takes of a Ray cluster."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from recbole_cdsr.config.settings import Positive, Settings, Weight
from recbole_cdsr.errors import CDSRError
from recbole_cdsr.training.distributed.cluster import Resources, connected, has_usable_gpu, nodes_in_words, room_for


class ClusterOptions(Settings):
    address: str | None = None
    cpus_per_trial: Positive = 1
    gpus_per_trial: Weight | None = None


@contextmanager
def ray_session(options: ClusterOptions, use_gpu: bool, gpu_ids: Sequence[int] | None = None) -> Iterator[Resources]:
    """Be connected to Ray, and yield the resources of one trial."""
    with connected(options.address, gpu_ids):
        yield _resources(options, use_gpu)


def _resources(options: ClusterOptions, use_gpu: bool) -> Resources:
    gpus = float(use_gpu and has_usable_gpu()) if options.gpus_per_trial is None else options.gpus_per_trial
    wanted = {"CPU": options.cpus_per_trial, "GPU": gpus}
    if any(amount > 1 and amount % 1 for amount in wanted.values()):
        raise CDSRError("Above 1, cpus_per_trial and gpus_per_trial must be whole numbers.")
    if not room_for(wanted):
        raise CDSRError(
            f"No node has the {wanted['CPU']:g} CPUs and {gpus:g} GPUs of one trial. There are: {nodes_in_words()}."
        )
    return wanted
