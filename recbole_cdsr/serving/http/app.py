"""The routes. Each hands its work to a queue, so the event loop only parses and answers."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

import pandas as pd
from fastapi import Body, Depends, FastAPI, Query, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.types import ASGIApp

from recbole_cdsr import __version__
from recbole_cdsr.serving.http import bodies, errors, limits
from recbole_cdsr.serving.http.guard import Guard
from recbole_cdsr.serving.http.metrics import Measured, Metrics
from recbole_cdsr.serving.http.queues import Queue, one_by_one
from recbole_cdsr.serving.http.quick_route import QuickRoute
from recbole_cdsr.serving.recommender import Recommender
from recbole_cdsr.serving.service.service import Answer, PlainRequest, Service

Domain = Annotated[str | None, Query(description="Only this domain. Otherwise each has a list.")]
TopK = Annotated[int, Query(ge=1, le=limits.MAX_TOP_K, description="Items for each domain.")]
Moment = Annotated[str | None, Query(description="Answer as of this time, and not of the present.")]
_EVENT = {"user_id": "ann", "item_id": "sku-1", "domain": "food", "event_id": "5d1c7e"}
_ITEM = {"item_id": "sku-1", "domain": "food", "title": "Green tea"}


class Queues:
    """Each kind of work has its own, so that a slow request or a slow database keeps no plain list waiting."""

    def __init__(self, service: Service) -> None:
        self.plain_lists = Queue(service.answer, capacity=256, batch_size=64)
        self.other_lists: Queue[Callable[[], Answer], Answer] = Queue(one_by_one, capacity=64, batch_size=1)
        # A commit takes as long as a list, however few events it has.
        self.posts = Queue(service.recorder.store, capacity=128, batch_size=32, gives_way_to=self.plain_lists)
        self.item_posts = Queue(service.recorder.store, capacity=32, batch_size=8)
        self.swaps: Queue[Callable[[], None], None] = Queue(one_by_one, capacity=4, batch_size=1, timeout=None)

    def close(self) -> None:
        for queue in (self.plain_lists, self.other_lists, self.posts, self.item_posts, self.swaps):
            queue.close()


def create_app(service: Service, queues: Queues, key: str | None) -> ASGIApp:
    app = FastAPI(
        title="RecBole-CDSR",
        version=__version__,
        description="If the server has a key, every route but /health needs it as a bearer token.",
        redoc_url=None,
        redirect_slashes=False,
        dependencies=[Depends(errors.refuse_unknown_parameters)],
        exception_handlers=errors.HANDLERS,
        responses={"4XX": {"model": bodies.Refusal}, 503: {"model": bodies.Refusal}},
    )
    metrics = Metrics(service.follower)
    _add_lists(app, service, queues, metrics)
    _add_changes(app, service, queues, metrics)
    _add_monitoring(app, service, metrics)
    return Measured(Guard(app, key), metrics)


def _add_lists(app: FastAPI, service: Service, queues: Queues, metrics: Metrics) -> None:
    def ask(call: Callable[[Recommender], pd.DataFrame]) -> Answer:
        run = service.follower.catch_up()
        return Answer(run.name, bodies.rows_of(call(run.recommender)))

    def counted(answer: Answer) -> Response:
        metrics.count_lists(answer.items)
        return JSONResponse(answer._asdict())

    async def recommend(user: str, domain: Domain = None, top_k: TopK = 10, at: Moment = None) -> Response:
        """A user's top items. A user without events gets the list for new users."""
        return counted(await queues.plain_lists(PlainRequest(user, domain, top_k, at)))

    app.router.add_api_route("/recommend", recommend, response_model=bodies.Lists, route_class_override=QuickRoute)

    @app.post("/recommend", response_model=bodies.Lists)
    async def recommend_with_options(body: bodies.RecommendBody) -> Response:
        """The same, with any argument of the Python method."""
        if plain := body.as_plain():
            return counted(await queues.plain_lists(plain))

        def call(recommender: Recommender) -> pd.DataFrame:
            return recommender.recommend(**body.arguments(recommender.manifest))

        return counted(await queues.other_lists(partial(ask, call)))

    @app.get("/similar", response_model=bodies.Lists)
    async def similar(item: str, item_domain: str | None = None, domain: Domain = None, top_k: TopK = 10) -> Response:
        """The items that go with an item."""

        def call(recommender: Recommender) -> pd.DataFrame:
            return recommender.similar([item], item_domain, domain, top_k)

        return JSONResponse((await queues.other_lists(partial(ask, call)))._asdict())

    @app.post("/similar", response_model=bodies.Lists)
    async def similar_with_options(body: bodies.SimilarBody) -> Response:
        """The same, with any argument of the Python method."""

        def call(recommender: Recommender) -> pd.DataFrame:
            return recommender.similar(**body.arguments())

        return JSONResponse((await queues.other_lists(partial(ask, call)))._asdict())


def _add_changes(app: FastAPI, service: Service, queues: Queues, metrics: Metrics) -> None:
    recorder = service.recorder

    @app.post("/events", response_model=bodies.EventCounts)
    async def add_events(rows: Annotated[bodies.Rows, Body(examples=[[_EVENT]])]) -> Any:
        """Store rows of a log, all or none. A retry with the same `event_id`, or the same time, adds nothing twice."""
        counts = await queues.posts(partial(recorder.events, rows))
        metrics.events.inc(counts["stored"])
        return counts

    @app.post("/items", response_model=bodies.ItemCounts)
    async def add_items(rows: Annotated[bodies.Rows, Body(examples=[[_ITEM]])]) -> Any:
        """Store rows of an item file, all or none. What a row leaves out stays as it was."""
        return await queues.item_posts(partial(recorder.items, rows))

    @app.delete("/users/{user:path}", response_model=bodies.Deletion)
    async def forget_user(user: str) -> Any:
        """Forget a user on every server, and in the next update. `deleted` counts their events in the journal."""
        return await queues.posts(partial(recorder.forgetting, user))

    @app.put("/run/{name}", response_model=bodies.Swap)
    async def swap_run(name: str) -> Any:
        """Move every server to the run of this name, a folder beside the one that is served."""
        await queues.swaps(partial(service.swaps.swap_to, name))
        return {"run": name}


def _add_monitoring(app: FastAPI, service: Service, metrics: Metrics) -> None:
    @app.get("/health", response_model=bodies.Health)
    async def health() -> Any:
        """The run and its freshness. The status is 200 whenever lists are answered."""
        return service.health()

    @app.get("/metrics", response_class=Response)
    async def prometheus_metrics() -> Response:
        """Latency, errors, freshness and fallback lists, as Prometheus text."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)
