"""Sending an answer over HTTP, with its breaks."""

import asyncio
from collections.abc import Iterable

import msgspec
from aiohttp import web

from turnkeeper.testing.api.body import Json
from turnkeeper.testing.api.rejection import ERROR_TYPES
from turnkeeper.testing.events import new_id
from turnkeeper.testing.replies import Break, Drop, Gate, HttpError, Stall, StreamError


class Dropped(Exception):
    """The script closed the connection."""


def json_response(body: object, status: int = 200) -> web.Response:
    encoded = msgspec.json.encode(body)
    return web.Response(body=encoded, status=status, headers=_headers("application/json"))


def error_response(error: HttpError) -> web.Response:
    kind = error.type or ERROR_TYPES.get(error.status, "api_error")
    detail: Json = {"type": kind, "message": error.message}
    if error.error_code:
        detail["details"] = {"error_code": error.error_code}
    request_id = new_id("req")
    body = {"type": "error", "error": detail, "request_id": request_id}
    response = json_response(body, error.status)
    response.headers.update({"request-id": request_id, **error.headers})
    return response


async def stream(http: web.Request, events: Iterable[Json | Break]) -> web.StreamResponse:
    response = web.StreamResponse(headers=_headers("text/event-stream"))
    await response.prepare(http)
    unsent = bytearray()
    for event in events:
        if isinstance(event, dict):
            unsent += _frame(event)
            continue
        await response.write(bytes(unsent))
        unsent.clear()
        if isinstance(event, Gate | Stall | Drop):
            await hold(event, response)
            continue
        if isinstance(event, StreamError):
            error = {"type": event.type, "message": event.message}
            unsent += _frame({"type": "error", "error": error})
        break
    await response.write_eof(bytes(unsent))
    return response


async def hold(cause: Gate | Stall | Drop, response: web.StreamResponse | None = None) -> None:
    """Wait as the script says. Pings need a response whose headers have gone."""
    if isinstance(cause, Drop):
        raise Dropped
    pings = None
    if cause.ping_every and response is not None:
        pings = asyncio.create_task(_ping(response, cause.ping_every))
    try:
        if isinstance(cause, Gate):
            cause.reached.set(None)
            await cause.released.within(None)
        elif cause.seconds is None:
            await asyncio.Event().wait()
        else:
            await asyncio.sleep(cause.seconds)
    finally:
        if pings:
            pings.cancel()


async def _ping(response: web.StreamResponse, every: float) -> None:
    try:
        while True:
            await asyncio.sleep(every)
            await response.write(_frame({"type": "ping"}))
    except ConnectionError:
        return


def _frame(event: Json) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (event["type"].encode(), msgspec.json.encode(event))


def _headers(content_type: str) -> dict[str, str]:
    return {"content-type": content_type, "request-id": new_id("req"), "x-simulated": "true"}
