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
_GOES_ALONE = 2**18
_TIME_TO_MEET = timedelta(minutes=2)


class LostWorker(Exception):
    """Another member of the team has gone."""


@contextmanager
def _as_a_loss(preface: str = "") -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise LostWorker(f"{preface}{error}") from None


class Team:
    """All members call the same methods in the same order, with tensors of the same shapes."""

    def __init__(self, group: Any) -> None:
        self.group, self.rank, self.size = group, group.rank(), group.size()
        self.bytes, self.seconds = 0, 0.0
        """Of all exchanges so far. The time includes waiting for the others."""

    def add_up(self, tensors: Iterable[Tensor]) -> None:
        """Each becomes the sum of all members'."""
        self._exchange(tensors, lambda message: self.group.allreduce([message]))

    def take_the_firsts(self, tensors: Iterable[Tensor]) -> None:
        """Each becomes that of the first member."""
        self._exchange(tensors, lambda message: self.group.broadcast([message]))

    def gathered(self, value: Any) -> list[Any]:
        """Each member's value, sent as JSON. Torch's own way would unpickle what comes from a socket."""
        own, sizes = json.dumps(value).encode(), torch.zeros(self.size, dtype=torch.int64)
        sizes[self.rank] = len(own)
        self.add_up([sizes])
        texts = [torch.zeros(size, dtype=torch.uint8) for size in sizes.tolist()]
        texts[self.rank] = torch.tensor(list(own), dtype=torch.uint8)
        self.add_up(texts)
        return [json.loads(text.numpy().tobytes()) for text in texts]

    @torch.no_grad()
    def _exchange(self, tensors: Iterable[Tensor], send: Callable[[Tensor], Any]) -> None:
        started, bundles = time.perf_counter(), defaultdict(list)
        for place, tensor in enumerate(tensors):
            bundles[place if tensor.numel() >= _GOES_ALONE else (tensor.dtype, tensor.device)].append(tensor)
        for bundle in bundles.values():
            as_it_is = len(bundle) == 1 and bundle[0].is_contiguous()
            message = bundle[0].view(-1) if as_it_is else torch.cat([tensor.flatten() for tensor in bundle])
            with _as_a_loss():
                send(message).wait()
            if not as_it_is:
                for tensor, part in zip(bundle, message.split([tensor.numel() for tensor in bundle]), strict=True):
                    tensor.copy_(part.view(tensor.shape))
            self.bytes += message.nbytes
        self.seconds += time.perf_counter() - started


def interface_of(address: str) -> str:
    """The name of the network interface that has the address."""
    is_loopback = ipaddress.ip_address(address).is_loopback
    for name, entries in psutil.net_if_addrs().items():
        if any(entry.address == ("127.0.0.1" if is_loopback else address) for entry in entries):
            return name
    raise CDSRError(f"No network interface of a worker's node has its address in Ray, {address}.")


def meeting_by_network(rank: int, size: int, address: str, from_first: Callable[[Any], Any]) -> dist.Store:
    """At the first member's `address`, where torch would listen on all. `from_first` gives everyone its value."""
    place = descriptor = None
    if rank == 0:
        listener = socket.create_server((address, 0), family=socket.AF_INET6 if ":" in address else socket.AF_INET)
        place, descriptor = listener.getsockname()[:2], listener.detach()
    host, port = from_first(place)
    with _as_a_loss(f"The workers cannot meet at {host}: "):
        return dist.TCPStore(host, port, size, rank == 0, _TIME_TO_MEET, master_listen_fd=descriptor)


def joined(store: dist.Store, rank: int, size: int, address: str, on_gpu: bool) -> Team:
    """On the interface of this node's `address`. Left to itself, torch would take that of the host's name."""
    for variable in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        if ipaddress.ip_address(address).is_loopback or variable not in os.environ:
            os.environ[variable] = interface_of(address)
    with _as_a_loss("The workers cannot reach each other: "):
        dist.init_process_group("cpu:gloo,cuda:nccl" if on_gpu else "gloo", store=store, rank=rank, world_size=size)
    return Team(dist.group.WORLD)
