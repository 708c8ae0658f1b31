"""Each refusal as a status, and a sentence in `detail`."""

from typing import Any

from fastapi import Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse

from recbole_cdsr.errors import CDSRError, printable, unknown
from recbole_cdsr.ingest.databases import DatabaseError
from recbole_cdsr.journal.writer import IdTaken
from recbole_cdsr.serving.http.bodies import RecommendBody
from recbole_cdsr.serving.http.guard import refusal
from recbole_cdsr.serving.http.queues import Overloaded
from recbole_cdsr.serving.service.runs import NoSuchRun

_STATUSES = {NoSuchRun: 404, IdTaken: 409, Overloaded: 503}
_PROBLEMS_SHOWN, _LONGEST_NAME = 3, 80


async def refuse_unknown_parameters(request: Request) -> None:
    known = [parameter.alias for parameter in request.scope["route"].dependant.query_params]
    given = request.query_params
    for name in given:
        if name not in known:
            raise unknown("parameter", name[:_LONGEST_NAME], known)
        if len(given.getlist(name)) > 1:
            raise CDSRError(f"Give the parameter {name} once.")


async def _refused(_: Request, error: Exception) -> JSONResponse:
    return refusal(_STATUSES.get(type(error), 400), str(error))


async def _unavailable(_: Request, error: Exception) -> JSONResponse:
    return refusal(503, f"{error} Send the request again later.")


async def _invalid(_: Request, error: Any) -> JSONResponse:
    problems = dict.fromkeys(map(_in_words, error.errors()[:_PROBLEMS_SHOWN]))
    return refusal(400, printable(" ".join(problems)))


def _in_words(detail: dict[str, Any]) -> str:
    part, *path = (str(step)[:_LONGEST_NAME] for step in detail["loc"])
    if detail["type"] == "json_invalid":
        return f"The body is not JSON: {detail['ctx']['error']}, at character {path[0]}."
    if detail["type"] == "extra_forbidden" and len(path) == 1:
        return str(unknown("argument", path[0], RecommendBody.model_fields))
    # Where several types would do, pydantic names each one in the path.
    names = [step for step in path if "[" not in step]
    return f"Bad {'.'.join(names) or part}: {detail['msg'].removeprefix('Value error, ').rstrip('.')}."


HANDLERS: dict[Any, Any] = {
    CDSRError: _refused,
    Overloaded: _refused,
    DatabaseError: _unavailable,
    RequestValidationError: _invalid,
}
