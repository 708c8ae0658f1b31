"""Running parts of a fit side by side. Signals and small rankers use one core each."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

from recbole_cdsr.ranking.pipeline import Pipeline
from recbole_cdsr.training.gradients import use_threads

T = TypeVar("T")
U = TypeVar("U")


def side_by_side(work: Callable[[T], U], parts: Iterable[T]) -> list[U]:
    threads = torch.get_num_threads()
    if threads == 1:
        return [work(part) for part in parts]
    pool = ThreadPoolExecutor(threads, "fit", initializer=use_threads, initargs=(1,))
    try:
        return list(pool.map(work, parts))
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)  # for threads that start later


def for_each_domain(pipeline: Pipeline, work: Callable[[int], U]) -> list[U]:
    """Domains share no counts, so each can move on in time by itself."""
    _ = pipeline.network.scoring_model  # it is made when first needed, and must be made once
    return side_by_side(work, range(len(pipeline.catalogue.domains)))
