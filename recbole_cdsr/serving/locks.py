"""A lock that requests share, and that a change has to itself."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager


class SharedLock:
    """A waiting change keeps new requests out, so that a stream of them cannot starve it."""

    def __init__(self) -> None:
        self._turn = threading.Condition()
        self._readers: Counter[int] = Counter()
        self._writers = 0

    @contextmanager
    def shared(self) -> Iterator[None]:
        """Blocks nest."""
        thread = threading.get_ident()
        with self._turn:
            while self._writers and thread not in self._readers:
                self._turn.wait()
            self._readers[thread] += 1
        try:
            yield
        finally:
            with self._turn:
                self._readers[thread] -= 1
                if not self._readers[thread]:
                    del self._readers[thread]
                    self._turn.notify_all()

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        with self._turn:
            self._writers += 1
            try:
                while self._readers:
                    self._turn.wait()
                yield
            finally:
                self._writers -= 1
                self._turn.notify_all()
