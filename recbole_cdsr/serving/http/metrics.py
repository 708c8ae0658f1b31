"""What Prometheus reads. Each label has a few fixed values, and none comes from a client."""

import time

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from recbole_cdsr.datasets.atomic import NANOSECONDS
from recbole_cdsr.serving.service.follower import Follower
from recbole_cdsr.serving.service.recorder import Row

_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_FALLBACKS = ("trending", "popular")


class Metrics:
    def __init__(self, follower: Follower) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.seconds = Histogram(
            "recbole_cdsr_request_seconds", "The time to answer.", ["route"], buckets=_BUCKETS, registry=registry
        )
        self.responses = Counter("recbole_cdsr_responses", "Errors too.", ["route", "status"], registry=registry)
        self.open_requests = Gauge("recbole_cdsr_open_requests", "Waiting, or being answered.", registry=registry)
        self.events = Counter("recbole_cdsr_events", "Events that this server has stored.", registry=registry)
        self._lists = Counter("recbole_cdsr_lists", "One for each user and domain.", registry=registry)
        self._fallback_lists = Counter("recbole_cdsr_fallback_lists", "Lists for new users.", registry=registry)

        Gauge("recbole_cdsr_seconds_behind", "Since the journal was last read.", registry=registry).set_function(
            lambda: follower.seconds_behind
        )
        Gauge("recbole_cdsr_latest_event_age_seconds", "Of any that counts.", registry=registry).set_function(
            lambda: _age(follower.run.recommender.last_time)
        )
        Gauge("recbole_cdsr_run_age_seconds", "Of the run folder's latest event.", registry=registry).set_function(
            lambda: _age(follower.run.stored_until)
        )

    def count_lists(self, items: list[Row]) -> None:
        sources = [item["source"] for item in items if item["rank"] == 1]
        self._lists.inc(len(sources))
        self._fallback_lists.inc(sum(source in _FALLBACKS for source in sources))


def _age(moment: int) -> float:
    return (time.time_ns() - moment) / NANOSECONDS


class Measured:
    """It stands before the guard, so that refusals count too. Those have the route `other`."""

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, status = time.perf_counter(), 500

        async def noting_the_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            with self._metrics.open_requests.track_inprogress():
                await self._app(scope, receive, noting_the_status)
        finally:
            route = getattr(scope.get("route"), "path_format", "other")
            self._metrics.seconds.labels(route).observe(time.perf_counter() - began)
            self._metrics.responses.labels(route, status).inc()
