"""Requests that wait for a thread, which takes all the waiting ones together."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Generic, NamedTuple, TypeVar

from recbole_cdsr.serving.http import limits

Job = TypeVar("Job")
Result = TypeVar("Result")

_GATHERING_SHARE = 0.3  # of the last batch's time
_GATHERING_STEP = 0.001
_JOBS_OF_A_LOAD, _SECONDS_OF_GIVING_WAY = 4, 0.04


class Overloaded(Exception):
    pass


class _Waiting(NamedTuple):
    job: Any
    outcome: asyncio.Future[Any]
    since: float


class Queue(Generic[Job, Result]):
    """A lone request is a batch of one, and batches grow as the thread falls behind."""

    def __init__(
        self,
        work: Callable[[list[Job]], Sequence[Result | Exception]],
        capacity: int,
        batch_size: int,
        timeout: float | None = limits.SECONDS_FOR_AN_ANSWER,
        gives_way_to: "Queue[Any, Any] | None" = None,
    ) -> None:
        """While the queue that it `gives_way_to` is under load, it lets its own jobs gather before each batch."""
        self._work, self._capacity, self._batch_size, self._timeout = work, capacity, batch_size, timeout
        self._waiting: deque[_Waiting] = deque()
        self._thread = ThreadPoolExecutor(1, "request worker")
        self._task: asyncio.Task[None] | None = None
        self._gives_way_to = gives_way_to
        self._open_jobs = 0

    @property
    def is_under_load(self) -> bool:
        return self._open_jobs >= _JOBS_OF_A_LOAD

    async def __call__(self, job: Job) -> Result:
        now = time.monotonic()
        is_slow = self._waiting and now - self._waiting[0].since > limits.SECONDS_IN_A_QUEUE
        if is_slow or len(self._waiting) >= self._capacity:
            raise Overloaded("Too many requests are waiting. Try again.")
        outcome = asyncio.get_running_loop().create_future()
        self._waiting.append(_Waiting(job, outcome, now))
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._work_off())
        self._open_jobs += 1
        try:
            async with asyncio.timeout(self._timeout):
                return await outcome
        except TimeoutError:
            raise Overloaded("The request has waited too long. Try again.") from None
        finally:
            self._open_jobs -= 1

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)

    async def _work_off(self) -> None:
        while batch := await self._next_batch():
            jobs, began = [waiting.job for waiting in batch], time.monotonic()
            try:
                results = await asyncio.get_running_loop().run_in_executor(self._thread, self._work, jobs)
            except Exception as error:
                results = [error] * len(batch)
            for waiting, result in zip(batch, results, strict=True):
                if waiting.outcome.cancelled():
                    continue
                if isinstance(result, Exception):
                    waiting.outcome.set_exception(result)
                else:
                    waiting.outcome.set_result(result)
            if self._waiting:
                await self._gather(len(batch) + len(self._waiting), (time.monotonic() - began) * _GATHERING_SHARE)

    async def _gather(self, count: int, seconds: float) -> None:
        """A pass costs much the same for a few requests as for many. So under load, those whose clients have just
        been answered get a moment to join the waiting ones."""
        deadline = time.monotonic() + seconds
        while len(self._waiting) < min(count, self._batch_size) and time.monotonic() < deadline:
            await asyncio.sleep(_GATHERING_STEP)

    async def _next_batch(self) -> list[_Waiting]:
        if self._gives_way_to and self._gives_way_to.is_under_load and 0 < len(self._waiting) < self._batch_size:
            await asyncio.sleep(_SECONDS_OF_GIVING_WAY)
        batch: list[_Waiting] = []
        while self._waiting and len(batch) < self._batch_size:
            waiting = self._waiting.popleft()
            if not waiting.outcome.cancelled():
                batch.append(waiting)
        return batch


def one_by_one(jobs: list[Callable[[], Result]]) -> list[Result]:
    """The work of a queue with batches of one."""
    return [job() for job in jobs]
