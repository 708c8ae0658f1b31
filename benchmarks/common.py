"""What the benchmarks share. Run them on an idle machine."""

import argparse
import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import torch

from recbole_cdsr.runs.configuration import CDSRConfig
from recbole_cdsr.training.run import checked_dataset, new_trainer


def parser(description):
    result = argparse.ArgumentParser(description=description)
    result.add_argument("--data_path", default="dataset_atomic")
    return result


def timed(action):
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def apart(function, *arguments):
    """In a process of its own, so that its peak of memory is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def peak_gigabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def prepared(model, dataset, data_path, **settings):
    """A trainer on the CPU, and its training and validation data."""
    config = CDSRConfig(model, dataset, config_dict={"data_path": data_path, "use_gpu": False, **settings})
    return new_trainer(config, checked_dataset(config, None))


def product_rate(multiply=torch.mm):
    """FLOP a second in the best of 30 products of 5000 × 256 by 256 × 680."""
    left, right = torch.randn(5000, 256), torch.randn(256, 680)
    return 2 * 5000 * 256 * 680 / min(timed(lambda: multiply(left, right)) for _ in range(30))
