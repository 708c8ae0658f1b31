"""The error that users are meant to read."""

import shlex
from collections.abc import Iterable
from contextvars import ContextVar
from difflib import get_close_matches

ON_COMMAND_LINE = ContextVar("on_command_line", default=False)


class CDSRError(ValueError):
    """Something that the user can put right. The command line prints it without a traceback."""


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
