import multiprocessing
import threading
from concurrent.futures import ProcessPoolExecutor
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import torch
from safetensors.torch import load_file

from recbole_cdsr import train
from recbole_cdsr.runs.folder import RunFolder
from recbole_cdsr.training import peak_memory as measuring
from recbole_cdsr.training.trainer import CDSRTrainer

MB = 10**6


class OnCPU(dict):
    model_class = SimpleNamespace(needs_training=False)


def two_peaks():
    samples, plain = threading.Semaphore(0), measuring._resident_bytes
    measuring._resident_bytes = lambda process: (plain(process), samples.release())[0]
    kept = []

    def peak_of(megabytes):
        with measuring.peak_memory(OnCPU(device=torch.device("cpu"))) as figures:
            small_blocks = [np.ones(MB // 10, np.uint8) for _ in range(10 * megabytes)]
            kept.append(small_blocks[-1])  # it pins the heap, so that glibc keeps what lies below it
            while samples.acquire(blocking=False):
                pass
            samples.acquire(), samples.acquire()  # the second has begun after the blocks were made
            del small_blocks
        return figures["peak_memory_bytes"] / MB

    return [peak_of(150), peak_of(40)]


@pytest.mark.skipif(not psutil.LINUX, reason="other systems keep freed memory in their own ways")
def test_the_peak_is_the_blocks_own_whatever_the_block_before_it_took():
    # In a process of its own, where no other test's threads or garbage can move the readings.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert pool.submit(two_peaks).result() == pytest.approx([150, 40], abs=15)


def test_a_run_records_its_size_and_costs(run):
    result = RunFolder(run).result
    assert result["parameters"] == sum(weights.numel() for weights in load_file(run / "weights.safetensors").values())
    assert {"rank_seconds", "peak_memory_bytes"} <= result.keys() and "peak_gpu_memory_bytes" not in result


def test_a_resumed_run_has_no_peak(quick, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(CDSRTrainer, "_describe", lambda *_: 1 / 0)
        train("SASRec", "planted", run_dir="run", **quick)
    result = train(run_dir="run")
    assert "parameters" in result and "peak_memory_bytes" not in result
