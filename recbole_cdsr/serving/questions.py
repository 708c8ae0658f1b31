"""Plain requests, of which a server has many waiting at once."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple


class Question(NamedTuple):
    """What `Recommender.question` has checked."""

    user: str
    domains: list[int]
    top_k: int
    at: int | None


def batches_of(questions: Sequence[Question], size: int) -> Iterator[tuple[int, list[int]]]:
    """A domain, and the numbers of some questions that ask for it. Signals are quickest in order of time."""
    by_domain = defaultdict(list)
    in_time = sorted(enumerate(questions), key=lambda entry: (entry[1].at is None, entry[1].at))
    for number, question in in_time:
        for domain in question.domains:
            by_domain[domain].append(number)
    for domain, numbers in sorted(by_domain.items()):
        for start in range(0, len(numbers), size):
            yield domain, numbers[start : start + size]
