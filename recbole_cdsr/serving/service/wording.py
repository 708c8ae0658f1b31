"""The readers of logs and item files speak of frames and of Python's arguments, and a client has neither."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from recbole_cdsr.errors import CDSRError
from recbole_cdsr.serving.event_reading import ROW_COLUMN

_END_OF_A_SENTENCE = re.compile(r"(?<=\.) (?=[A-Z])")
_ARGUMENT = re.compile(r"\b[a-z_]+=(\.\.\.|'|True)")


@contextmanager
def in_a_clients_words() -> Iterator[None]:
    """For the reading of posted rows. An error keeps its cause, and loses any cure that takes an argument."""
    try:
        yield
    except CDSRError as error:
        message = str(error).replace(f"{ROW_COLUMN}, ", "").replace("the DataFrame", "the post")
        cause, *further = _END_OF_A_SENTENCE.split(message[:1].upper() + message[1:])
        raise CDSRError(" ".join([cause, *(each for each in further if not _ARGUMENT.search(each))])) from None
