"""What the package shows on a terminal. Names from the data are never read as markup."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import rich.progress
from rich import box
from rich.console import Console
from rich.markup import escape
from rich.table import Table
from rich.text import Text

T = TypeVar("T")


def track(steps: Iterable[T], description: str, wanted: bool) -> Iterable[T]:
    console = Console(stderr=True)
    if not (wanted and console.is_terminal):
        return steps
    return rich.progress.track(steps, escape(description), console=console, transient=True)


def _cell(value: Any) -> Text:
    if isinstance(value, Text):
        return value
    return Text("n/a" if value is None else f"{value:.4f}" if isinstance(value, float) else str(value))


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[Any]], labels: int = 1) -> None:
    """The first `labels` columns are aligned left. No cell is cut short to fit the terminal."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for index, name in enumerate(header):
        table.add_column(Text(name), justify="left" if index < labels else "right")
    for row in rows:
        table.add_row(*map(_cell, row))
    console = Console(markup=False, emoji=False, highlight=False, width=10_000)
    console.print(f"\n{title}", style="bold")
    console.print(table)


@contextmanager
def logging_to(handler: logging.Handler) -> Iterator[None]:
    logger = logging.getLogger("recbole_cdsr")
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        handler.close()


def log_file(path: Path) -> logging.Handler:
    handler = logging.FileHandler(path, encoding="utf-8")
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    return handler
