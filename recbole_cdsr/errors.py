"""The errors and log messages that users read, and how text from their data is shown."""

import logging
import re
import shlex
from collections.abc import Iterable
from contextvars import ContextVar
from difflib import get_close_matches

ON_COMMAND_LINE = ContextVar("on_command_line", default=False)
# Control characters but for tab and line feed, those that reverse the text after them, and those that XML forbids.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    r"""The text with each character that could steer a terminal or break a document spelled out, as in \u001b."""
    return _UNPRINTABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


class _PrintableMessages(logging.Handler):
    """The package logger's first handler, so that the application's own get printable messages too.

    A filter would not do: it sees no message of the loggers below its own.
    """

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if _UNPRINTABLE.search(message):
            record.msg, record.args = printable(message), ()
        # Python shows warnings by itself only where there is no handler at all, and this one counts.
        is_alone = _LOGGER.handlers == [self] and not (_LOGGER.propagate and logging.root.handlers)
        if is_alone and logging.lastResort and record.levelno >= logging.lastResort.level:
            logging.lastResort.handle(record)


_LOGGER = logging.getLogger("recbole_cdsr")
_LOGGER.handlers.insert(0, _PrintableMessages())


class CDSRError(ValueError):
    """Something that the user can put right. The command line prints it without a traceback."""

    def __str__(self) -> str:
        return printable(super().__str__())


def option(name: str, value: object = None) -> str:
    """An option as the reader of a message would type it: a flag on the command line, and an argument in Python."""
    if ON_COMMAND_LINE.get():
        return f"--{name}" if value in (None, True) else f"--{name}={shlex.quote(str(value))}"
    return f"{name}=..." if value is None else f"{name}={value!r}"


def unknown(kind: str, name: str, valid: Iterable[str], advice: str = "") -> CDSRError:
    """An error for a name that is not among the valid ones, with the nearest of them."""
    by_lower_case = {candidate.lower(): candidate for candidate in valid}
    nearest = get_close_matches(name.lower(), by_lower_case, n=1, cutoff=0.5)
    parts = [f"Unknown {kind} '{name}'."]
    if nearest:
        parts.append(f"Did you mean '{by_lower_case[nearest[0]]}'?")
    if by_lower_case and (not nearest or len(by_lower_case) <= 25):
        parts.append(f"Known: {', '.join(by_lower_case.values())}.")
    return CDSRError(" ".join([*parts, advice]).strip())
