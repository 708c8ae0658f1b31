"""FastAPI inspects each parameter's type anew in every request, which takes a tenth of the time of a list."""

from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from pydantic import ValidationError, validate_call

from recbole_cdsr.serving.http.errors import refuse_unknown_parameters


class QuickRoute(APIRoute):
    """For a function that takes only the parameters of the query, and gives a Response."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        endpoint = validate_call(self.endpoint)

        async def handle(request: Request) -> Response:
            await refuse_unknown_parameters(request)
            try:
                return await endpoint(**request.query_params)
            except ValidationError as error:
                details = [detail | {"loc": ("query", *detail["loc"])} for detail in error.errors()]
                raise RequestValidationError(details) from None

        return handle
