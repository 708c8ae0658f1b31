"""The process that listens."""

import gc
import logging
import os
import socket
from contextlib import ExitStack
from typing import Self

import torch
import uvicorn

from recbole_cdsr.errors import CDSRError, option
from recbole_cdsr.model.registry import ModelRef
from recbole_cdsr.serving.http import limits
from recbole_cdsr.serving.http.app import Queues, create_app
from recbole_cdsr.serving.http.guard import KEY_VARIABLE, is_loopback
from recbole_cdsr.serving.service.service import Service
from recbole_cdsr.storage import PathLike

logger = logging.getLogger(__name__)


class Server:
    """It has its port and a warm run when it is built, and takes connections only in `run`."""

    def __init__(
        self, run_dir: PathLike, host: str, port: int, events: str | None, model: ModelRef | None, use_gpu: bool
    ) -> None:
        key = os.environ.get(KEY_VARIABLE, "").strip() or None
        with ExitStack() as parts:
            self._socket = parts.enter_context(_bound(host, port, has_key=key is not None))
            # For a few requests at a time, torch's threads spend longer waiting for each other than they save.
            if "OMP_NUM_THREADS" not in os.environ:
                parts.callback(torch.set_num_threads, torch.get_num_threads())
                torch.set_num_threads(1)
            # What it says of an item file would be said of each posted item.
            of_item_files = logging.getLogger("recbole_cdsr.datasets")
            parts.callback(of_item_files.setLevel, of_item_files.level)
            of_item_files.setLevel(logging.ERROR)
            # The collector would stop all requests for 0.1 s, to walk through the libraries' objects. Runs come later.
            gc.freeze()
            parts.callback(gc.unfreeze)
            self.service = Service(run_dir, events, model, use_gpu)
            parts.callback(self.service.close)
            queues = Queues(self.service)
            parts.callback(queues.close)
            config = uvicorn.Config(
                create_app(self.service, queues, key),
                interface="asgi3",
                lifespan="off",
                ws="none",
                log_config=None,
                access_log=False,  # it would keep users' ids
                proxy_headers=False,
                server_header=False,
                timeout_keep_alive=75,  # longer than load balancers keep an idle connection
                timeout_graceful_shutdown=limits.SECONDS_FOR_AN_ANSWER,
            )
            self._uvicorn = uvicorn.Server(config)
            self._parts = parts.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._parts.close()

    @property
    def url(self) -> str:
        host, port = self._socket.getsockname()[:2]
        return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

    @property
    def is_listening(self) -> bool:
        return self._uvicorn.started

    def run(self) -> None:
        """Until `stop`, or in the main thread until a signal. Open requests are answered first."""
        self._socket.listen()
        service = self.service
        logger.info(
            "Serving %s on %s, with the journal in %s", service.follower.run.name, self.url, service.journal.name
        )
        self._uvicorn.run([self._socket])

    def stop(self) -> None:
        self._uvicorn.should_exit = True


def _bound(host: str, port: int, has_key: bool) -> socket.socket:
    try:
        # IPv4 sorts first, since a client of "localhost" expects it.
        family, kind, protocol, _, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
    except (OSError, UnicodeError):
        raise CDSRError(f"{option('host', host)} is no address. Give one such as 127.0.0.1 or 0.0.0.0.") from None
    if not (has_key or is_loopback(str(address[0]))):
        raise CDSRError(
            f"On {host}, anyone who reaches this machine could read lists and post events. Put a long random key in "
            f"the environment variable {KEY_VARIABLE}, or leave {option('host')} out."
        )
    listener = socket.socket(family, kind, protocol)
    try:
        if os.name == "posix":  # a restart need not wait for the old connections to time out
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except OSError as error:
        listener.close()
        raise CDSRError(f"Cannot listen on {host}, port {port}: {error.strerror}. See {option('port')}.") from None
    return listener
