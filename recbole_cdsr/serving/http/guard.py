"""What is checked before a request reaches its route: who asks, from where, and for how much."""

import asyncio
import hmac
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from recbole_cdsr.serving.http import limits

KEY_VARIABLE = "RECBOLE_CDSR_API_KEY"
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}


def refusal(status: int, reason: str) -> JSONResponse:
    return JSONResponse({"detail": reason}, status, _HEADERS.get(status))


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Guard:
    def __init__(self, app: ASGIApp, key: str | None) -> None:
        self._app, self._key = app, key
        self._open_requests = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._open_requests += 1
        try:
            await self._pass_on(scope, receive, send)
        finally:
            self._open_requests -= 1

    async def _pass_on(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        try:
            if self._key is None:
                _refuse_other_hosts(headers)
            elif scope["path"] != "/health":
                _refuse_without_key(headers, self._key)
            if scope["method"] != "GET":
                _refuse_web_pages(headers)
            if self._open_requests > limits.MAX_OPEN_REQUESTS and scope["path"] not in ("/health", "/metrics"):
                raise HTTPException(503, "Too many requests are open. Try again.")
            if scope["method"] == "POST":
                receive = _replaying(await _json_body(headers, receive), receive)
        except HTTPException as error:
            await refusal(error.status_code, error.detail)(scope, receive, send)
            return
        await self._app(scope, receive, send)


def _refuse_other_hosts(headers: Headers) -> None:
    """A web page can point a name of its own at 127.0.0.1, and so count as this server's origin."""
    try:
        host = urlsplit(f"//{headers.get('host', '')}").hostname or ""
    except ValueError:
        host = ""
    if not is_loopback(host):
        raise HTTPException(400, f"Without a key in {KEY_VARIABLE}, the Host must be localhost or a loopback address.")


def _refuse_without_key(headers: Headers, key: str) -> None:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    is_right = hmac.compare_digest(token.strip().encode("latin-1"), key.encode())
    if scheme.lower() != "bearer" or not is_right:
        raise HTTPException(401, "Send the server's key, as in Authorization: Bearer KEY.")


def _refuse_web_pages(headers: Headers) -> None:
    """A browser names the page behind each such request. The server's only page of its own is /docs."""
    origin = headers.get("origin")
    if origin is not None and origin.partition("://")[2] != headers.get("host"):
        raise HTTPException(403, "A web page cannot send this. Send it from your own backend.")


async def _json_body(headers: Headers, receive: Receive) -> bytes:
    # A page can send a form or plain text anywhere without asking, and cannot send JSON.
    if headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise HTTPException(415, "Send JSON, with Content-Type: application/json.")
    too_large = HTTPException(413, f"A body may have {limits.MAX_BODY_BYTES:,} bytes. Send it in parts.")
    if int(headers.get("content-length", 0)) > limits.MAX_BODY_BYTES:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(limits.SECONDS_FOR_A_BODY):
            while True:
                message = await receive()
                if message["type"] == "http.disconnect":
                    raise HTTPException(400, "The client left before the end of the body.")
                body += message["body"]
                if len(body) > limits.MAX_BODY_BYTES:
                    raise too_large
                if not message["more_body"]:
                    return bytes(body)
    except TimeoutError:
        raise HTTPException(408, f"A body must arrive within {limits.SECONDS_FOR_A_BODY} seconds.") from None


def _replaying(body: bytes, receive: Receive) -> Receive:
    unread: list[Message] = [{"type": "http.request", "body": body, "more_body": False}]

    async def receive_again() -> Message:
        return unread.pop() if unread else await receive()

    return receive_again
