"""Serving a run over HTTP."""

from contextlib import suppress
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
    """Answer requests and take events, until the process is interrupted or terminated.

    `events` is the URL of the journal's database, by default a SQLite file `events.db` beside the run's folder. If the
    journal has recorded a swap, that run is served. Any `host` but loopback needs a key in RECBOLE_CDSR_API_KEY.
    """
    options = validated(_Options, {"host": host, "port": port, "use_gpu": use_gpu})
    try:
        from recbole_cdsr.serving.http.server import Server
    except ModuleNotFoundError as error:
        raise CDSRError(f'The server needs {error.name}. In the clone, run: pip install ".[serve]"') from None

    with Server(run_dir, options.host, options.port, events, model, options.use_gpu) as server:  # noqa: SIM117
        with suppress(KeyboardInterrupt):  # this is how a server is stopped
            server.run()
