"""Serving a run over HTTP."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Annotated

from pydantic import Field

from recbole_cdsr.config.settings import Natural, Settings, validated
from recbole_cdsr.errors import CDSRError
from recbole_cdsr.model.registry import ModelRef
from recbole_cdsr.storage import PathLike


class _Options(Settings):
    host: Annotated[str, Field(min_length=1)]
    port: Annotated[Natural, Field(le=65_535)]
    use_gpu: bool


def serve(
    run_dir: PathLike,
    host: str = "127.0.0.1",
    port: int = 8000,
    events: str | None = None,
    model: ModelRef | None = None,
    use_gpu: bool = True,
) -> None:
    """Answer requests and take events over HTTP, until the process is interrupted or terminated.

    Args:
        run_dir: The run's folder. If the journal has recorded a swap, the run of that swap is served.
        host: The address to listen on. Any but loopback needs a key in `RECBOLE_CDSR_API_KEY`.
        port: The port to listen on.
        events: The URL of the journal's database. By default, a SQLite file `events.db` beside the run's folder.
        model: For a run of your own model, its class or its file.
        use_gpu: Use a GPU if there is one.
    """
    options = validated(_Options, {"host": host, "port": port, "use_gpu": use_gpu})
    try:
        from recbole_cdsr.serving.http.server import Server
    except ModuleNotFoundError as error:
        raise CDSRError(f'The server needs {error.name}. In the clone, run: pip install ".[serve]"') from None

    server = Server(run_dir, options.host, options.port, events, model, options.use_gpu)
    with server, _ended_by_signals():
        server.run()


@contextmanager
def _ended_by_signals() -> Iterator[None]:
    """Uvicorn passes SIGTERM or Ctrl-C on once it has stopped. Neither may keep the journal from being closed."""
    with ExitStack() as stack:
        stack.enter_context(suppress(KeyboardInterrupt))
        if threading.current_thread() is threading.main_thread():
            earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)
            stack.callback(signal.signal, signal.SIGTERM, earlier)
        yield
