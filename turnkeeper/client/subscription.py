"""A session's events as one unbroken sequence, over as many streams as it takes."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import suppress
from typing import Any

import grpc.aio

from turnkeeper.client.errors import translate
from turnkeeper.client.link import Link, is_broken
from turnkeeper.client.preview import Preview
from turnkeeper.v1.event_pb2 import SessionEvent
from turnkeeper.v1.session_pb2 import SESSION_STATE_IDLE, Session
from turnkeeper.v1.session_service_pb2 import Attach, ConverseRequest, WatchRequest

# Keeps a server that attaches and then fails at once from being called in a tight loop.
_PAUSE_SECONDS = 0.1


async def subscribe(
    link: Link,
    session_id: str,
    after_seq: int | None,
    on_attach: Callable[[Session], None],
    on_lost: Callable[[], None] | None = None,
    is_last: Callable[[SessionEvent], bool] | None = None,
) -> AsyncGenerator[SessionEvent, None]:
    """Events after the cursor: for ever, or up to the one that `is_last` accepts."""
    preview = Preview()

    async def attach() -> tuple[Any, AsyncIterator[Any], Session]:
        call: Any
        if is_last:
            # Half-closed from the start, it ends by itself with the turn and needs no cancel.
            request = ConverseRequest(attach=Attach(session_id=session_id, after_seq=after_seq))
            call = link.stub.Converse(iter([request]), metadata=link.metadata)
        else:
            watch = WatchRequest(session_id=session_id, after_seq=after_seq)
            call = link.stub.Watch(watch, metadata=link.metadata)
        responses = aiter(call)
        return call, responses, (await anext(responses)).attached

    while True:
        call, responses, session = await link.persist(attach)
        try:
            if after_seq is None:
                after_seq = session.last_seq
            on_attach(session)
            for event in preview.reconnected(session.turn):
                yield event
            async for response in responses:
                received: SessionEvent = response.event
                after_seq = received.seq or after_seq
                for event in preview.feed(received):
                    yield event
                if is_last and is_last(received):
                    if received.state == SESSION_STATE_IDLE:
                        with suppress(grpc.aio.AioRpcError):
                            await anext(responses, None)
                    return
            if is_last:
                return
        except grpc.aio.AioRpcError as error:
            if not is_broken(error):
                raise translate(error) from None
        finally:
            call.cancel()
        if on_lost:
            on_lost()
        await asyncio.sleep(_PAUSE_SECONDS)


class MessageTrail:
    """Picks out the events of one message: its own, and those of the turn from where it joins."""

    def __init__(self, message_id: str) -> None:
        self._id = message_id
        self._taken = False

    def concerns(self, event: SessionEvent) -> bool:
        if not self._taken:
            self._taken = (
                self._id in event.turn_started.message_ids
                or self._id in event.turn_steered.message_ids
            )
        return self._taken or self._id == event.message_accepted.message_id or self.ends(event)

    def ends(self, event: SessionEvent) -> bool:
        return bool(event.seq) and (
            self._id in event.turn_ended.message_ids or self._id == event.message_dropped.message_id
        )
