"""Serving a call for a session that another replica owns, by passing its bytes on."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import grpc
from google.protobuf.message import Message

from session_service.errors import Leaving, Unavailable
from session_service.peers import NOT_MINE, NotDelivered, Peers
from session_service.rpc import Call, Method, Relayed
from session_service.store.interface import Elsewhere

# A call that bears it is never forwarded again, so none can go round in a circle.
FORWARDED = ("turnkeeper-forwarded", "1")
PASSED_HEADERS = ("traceparent", "tracestate", "baggage")
# Long enough for a hand-over. A dead owner's lease takes longer, and the client repeats the call.
PATIENCE_SECONDS = 1.0
LONGEST_PAUSE = 0.1

Relay = Callable[[grpc.aio.Channel, str, dict[str, Any], Call, Any], Awaitable[bytes | None]]


def forwarded(peers: Peers, path: str, relay: Relay, method: Method) -> Method:
    """`method`, here if the session is here or nowhere, and otherwise at its owner."""

    async def serve(call: Call, data: Any) -> Message | bytes | None:
        give_up_at, pause = time.monotonic() + PATIENCE_SECONDS, 0.001
        while True:
            try:
                return await method(call, data)
            except (Elsewhere, Leaving) as error:
                refusal = error
            headers = [(name, value) for name, value in call.context.invocation_metadata() or ()]
            if FORWARDED in headers:
                if isinstance(refusal, Elsewhere):
                    peers.forget(refusal.key)
                raise Relayed(grpc.StatusCode.UNAVAILABLE, str(refusal), (NOT_MINE,))
            if isinstance(refusal, Leaving):
                raise refusal
            try:
                return await pass_on(call, data, refusal, headers)
            except NotDelivered:
                if time.monotonic() > give_up_at:
                    raise
            await asyncio.sleep(pause)
            pause = min(2 * pause, LONGEST_PAUSE)

    async def pass_on(call: Call, data: Any, place: Elsewhere, headers: list[Any]) -> bytes | None:
        if not place.owner:
            raise NotDelivered(str(place))
        passed = [header for header in headers if header[0] in PASSED_HEADERS]
        metadata = (FORWARDED, *peers.security.peer_metadata(call.namespace), *passed)
        try:
            with peers.calling(place.key, place.owner):
                channel = await peers.connected(place.owner)
                options = {"metadata": metadata, "timeout": call.context.time_remaining()}
                return await relay(channel, path, options, call, data)
        except grpc.aio.AioRpcError as error:
            trailers = tuple(error.trailing_metadata() or ())
            raise Relayed(error.code(), error.details() or "", trailers) from None

    return serve


async def relay_unary(
    channel: grpc.aio.Channel, path: str, options: dict[str, Any], call: Call, data: bytes
) -> bytes:
    method: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(path)
    return await method(data, **options)


async def relay_watch(
    channel: grpc.aio.Channel, path: str, options: dict[str, Any], call: Call, data: bytes
) -> None:
    method: grpc.aio.UnaryStreamMultiCallable[bytes, bytes] = channel.unary_stream(path)
    upstream = method(data, **options)
    try:
        await _pass_responses(upstream, call)
    finally:
        upstream.cancel()


async def relay_conversation(
    channel: grpc.aio.Channel, path: str, options: dict[str, Any], call: Call, _: object
) -> None:
    upstream: Any = channel.stream_stream(path)(**options)
    commands = None
    try:
        try:
            await upstream.write(call.attach)
        except (asyncio.InvalidStateError, grpc.aio.AioRpcError):
            raise NotDelivered("The session is moving between replicas. Repeat the call.") from None
        # No command is read until the owner has attached, so until then the call can go elsewhere.
        attached = await upstream.read()
        if attached is grpc.aio.EOF:
            raise Unavailable("The session's replica ended the stream. Repeat the call.")
        commands = asyncio.create_task(_pass_commands(call, upstream))
        await call.context.write(attached)
        await _pass_responses(upstream, call)
    finally:
        # This does nothing to a call that has ended, as one does after the client's half-close.
        upstream.cancel()
        if commands is not None:
            commands.cancel()


async def _pass_responses(upstream: Any, call: Call) -> None:
    while (response := await upstream.read()) is not grpc.aio.EOF:
        await call.context.write(response)


async def _pass_commands(call: Call, upstream: Any) -> None:
    # Whichever end has failed, the other direction finds out and reports it.
    with suppress(asyncio.InvalidStateError, grpc.aio.BaseError):
        while (command := await call.context.read()) is not grpc.aio.EOF:
            await upstream.write(command)
            del command
        await upstream.done_writing()
