"""What the package shows on a terminal. Names from the data are never read as markup."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO, TypeVar

import rich.progress
from rich import box
from rich.console import Console
from rich.markup import escape
from rich.table import Table
from rich.text import Text

from recbole_cdsr.errors import printable

T = TypeVar("T")


class PrintableStream:
    """A stream that passes on no control character, whoever prints to it. Our tables and CSV go to the one behind."""

    def __init__(self, stream: TextIO) -> None:
        self.rich_proxied_file = stream  # the name under which rich looks for it

    def write(self, text: str) -> int:
        self.rich_proxied_file.write(printable(text))
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        for line in lines:
            self.write(line)

    def isatty(self) -> bool:
        """So that libraries send no colours, whose codes would be spelled out."""
        return False

    def __getattr__(self, name: str) -> Any:
        return getattr(self.rich_proxied_file, name)


def shows_styles() -> bool:
    """Whether bold and underlined text is shown as such, which in a pipe it is not."""
    return Console().is_terminal


def track(steps: Iterable[T], description: str, wanted: bool) -> Iterable[T]:
    console = Console(stderr=True)
    if not (wanted and console.is_terminal):
        return steps
    return rich.progress.track(steps, escape(printable(description)), console=console, transient=True)


def _cell(value: Any) -> Text:
    if isinstance(value, Text):
        return Text(printable(value.plain), value.style)
    if value is None:
        return Text("n/a")
    return Text(f"{value:.4f}" if isinstance(value, float) else printable(str(value)))


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[Any]], labels: int = 1) -> None:
    """The first `labels` columns are aligned left. No cell is cut short to fit the terminal."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for index, name in enumerate(header):
        table.add_column(_cell(name), justify="left" if index < labels else "right")
    for row in rows:
        table.add_row(*map(_cell, row))
    console = Console(markup=False, emoji=False, highlight=False, width=10_000)
    console.print(f"\n{printable(title)}", style="bold")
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
