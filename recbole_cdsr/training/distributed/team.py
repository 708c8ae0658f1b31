"""What the processes that train one model send each other."""

import ipaddress
import json
import os
import socket
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import psutil
import torch
import torch.distributed as dist
from torch import Tensor

from recbole_cdsr.errors import CDSRError

# Each message waits for the network, so small tensors go as one. A large one goes as it is, with no copy.
_LARGE_TENSOR = 2**18
_TIME_TO_MEET = timedelta(minutes=2)


class LostWorker(Exception):
    """Another member of the team has gone."""


@contextmanager
def _as_lost_worker(preface: str = "") -> Iterator[None]:
    """Torch reports a broken connection as a RuntimeError."""
    try:
        yield
    except RuntimeError as error:
        raise LostWorker(f"{preface}{error}") from None


def _bundles(tensors: Iterable[Tensor]) -> list[list[Tensor]]:
    """What goes as one message: each large tensor, and all the small ones of one type and device."""
    large = []
    small = defaultdict(list)
    for tensor in tensors:
        if tensor.numel() >= _LARGE_TENSOR:
            large.append([tensor])
        else:
            small[tensor.dtype, tensor.device].append(tensor)
    return [*large, *small.values()]


def _wait_for_gpus(tensors: Iterable[Tensor]) -> None:
    for device in {tensor.device for tensor in tensors if tensor.is_cuda}:
        torch.cuda.synchronize(device)


class Team:
    """All members call the same methods in the same order, with tensors of the same shapes."""

    def __init__(self, group: Any) -> None:
        self.group = group
        self.rank, self.size = group.rank(), group.size()
        self.bytes, self.seconds = 0, 0.0
        """Of all exchanges so far. The time includes waiting for the others."""

    def add_up(self, tensors: Iterable[Tensor]) -> None:
        """Each becomes the sum of all members'."""
        self._exchange(tensors, lambda message: self.group.allreduce([message]))

    def copy_from_first(self, tensors: Iterable[Tensor]) -> None:
        """Each becomes that of the first member."""
        self._exchange(tensors, lambda message: self.group.broadcast([message]))

    def gathered(self, value: Any) -> list[Any]:
        """Each member's value, sent as JSON. Torch's own way would unpickle what comes from a socket."""
        own = json.dumps(value).encode()
        # Each member fills its own place and leaves zeros in the others, so the sum holds everyone's.
        sizes = torch.zeros(self.size, dtype=torch.int64)
        sizes[self.rank] = len(own)
        self.add_up([sizes])
        texts = [torch.zeros(size, dtype=torch.uint8) for size in sizes.tolist()]
        texts[self.rank] = torch.tensor(list(own), dtype=torch.uint8)
        self.add_up(texts)
        return [json.loads(text.numpy().tobytes()) for text in texts]

    @torch.no_grad()
    def _exchange(self, tensors: Iterable[Tensor], send: Callable[[Tensor], Any]) -> None:
        tensors = list(tensors)
        # A GPU works behind the host's back, and NCCL's `wait` does not block. The clock must hold the exchange alone.
        _wait_for_gpus(tensors)
        started = time.perf_counter()
        for bundle in _bundles(tensors):
            in_place = len(bundle) == 1 and bundle[0].is_contiguous()
            message = bundle[0].view(-1) if in_place else torch.cat([tensor.flatten() for tensor in bundle])
            with _as_lost_worker():
                send(message).wait()
                _wait_for_gpus([message])
            if not in_place:
                parts = message.split([tensor.numel() for tensor in bundle])
                for tensor, part in zip(bundle, parts, strict=True):
                    tensor.copy_(part.view(tensor.shape))
            self.bytes += message.nbytes
        self.seconds += time.perf_counter() - started


def interface_of(address: str) -> str:
    """The name of the network interface that has the address."""
    wanted = "127.0.0.1" if ipaddress.ip_address(address).is_loopback else address
    for name, entries in psutil.net_if_addrs().items():
        if any(entry.address == wanted for entry in entries):
            return name
    raise CDSRError(f"No network interface of a worker's node has its address in Ray, {address}.")


def meeting_by_network(rank: int, size: int, address: str, from_first: Callable[[Any], Any]) -> dist.Store:
    """At the first member's `address`, where torch would listen on all. `from_first` gives everyone its value."""
    place = descriptor = None
    if rank == 0:
        listener = socket.create_server((address, 0), family=socket.AF_INET6 if ":" in address else socket.AF_INET)
        place = listener.getsockname()[:2]
        descriptor = listener.detach()
    host, port = from_first(place)
    with _as_lost_worker(f"The workers cannot meet at {host}: "):
        return dist.TCPStore(host, port, size, rank == 0, _TIME_TO_MEET, master_listen_fd=descriptor)


def joined(store: dist.Store, rank: int, size: int, address: str, on_gpu: bool) -> Team:
    """On the interface of this node's `address`. Left to itself, torch would take that of the host's name."""
    for variable in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        if ipaddress.ip_address(address).is_loopback or variable not in os.environ:
            os.environ[variable] = interface_of(address)
    with _as_lost_worker("The workers cannot reach each other: "):
        dist.init_process_group("cpu:gloo,cuda:nccl" if on_gpu else "gloo", store=store, rank=rank, world_size=size)
    return Team(dist.group.WORLD)
