"""The RunTurn stream of one attempt at a turn."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator

import grpc

from session_service.agents import Agents, TurnCall, describe, is_full, was_turned_away
from session_service.core import inputs
from session_service.core.effects import OpenAttempt
from session_service.history import History
from turnkeeper.agent.v1.agent_service_pb2 import (
    RunTurnRequest,
    RunTurnResponse,
    TurnContext,
)
from turnkeeper.v1.message_pb2 import ToolCall

log = logging.getLogger(__name__)

GO_AHEAD = RunTurnRequest(go_ahead=True).SerializeToString()
# How long an agent has to end its side of a closed stream.
GRACE_SECONDS = 10
# A call to an agent that has frozen keeps others from opening for no longer than this.
OPENING_SECONDS = 0.25
# When a write fails, grpc.aio reports this in place of the true status, which may be a refusal.
WRITE_FAILED = "Internal error from Core"


class Link:
    """One RunTurn stream. It decides nothing: all that happens to it becomes an input."""

    def __init__(
        self,
        opening: OpenAttempt,
        context: TurnContext,
        take: Callable[[inputs.Input], Awaitable[object]],
        relay: Callable[[int, RunTurnResponse], None],
    ) -> None:
        self._opening = opening
        self._take, self._relay = take, relay
        self._context = context
        self._start = b""
        self._sent_place = 0
        self._unsent: deque[Iterator[bytes]] = deque()
        self._wake = asyncio.Event()
        self._closed = False
        self._call: TurnCall | None = None
        self._last_resort: asyncio.TimerHandle | None = None

    def instruct(self, history: History, run: list[ToolCall]) -> None:
        order = RunTurnRequest(run=run).SerializeToString() if run else GO_AHEAD
        self._send(_framed(self._start, history.chunks_after(self._sent_place), order))
        self._sent_place = history.last_place

    def close(self) -> None:
        """Half-close. Cancelling would leak memory in the agent's gRPC."""
        self._closed = True
        self._wake.set()
        if self._call is not None and not self._call.done():
            loop = asyncio.get_running_loop()
            self._last_resort = loop.call_later(GRACE_SECONDS, self._call.cancel)

    async def run(self, agents: Agents, turn_time: float) -> None:
        line = agents.waiting_turns
        # The rules try a few times at once, and only then with a delay. From then on, or while
        # older turns wait, a try needs its place in the line.
        may_try = not line
        if self._opening.delay:
            await asyncio.sleep(self._opening.delay)
            may_try = not self._closed and await line.wait(turn_time, agents.longest_wait)
        ending = await self._attempt(agents) if may_try and not self._closed else None
        if may_try and not isinstance(ending, inputs.Missed):
            line.call_next()
        if not self._closed:
            await self._take(ending or inputs.Missed(self._opening.number, line.cause, line.full))

    async def _attempt(self, agents: Agents) -> inputs.Input:
        number, reached, heard = self._opening.number, False, False
        self._context.open_time = time.monotonic()
        start = RunTurnRequest(start=self._context, roll_call=self._opening.roll_call)
        self._start = start.SerializeToString()
        call = await self._open(agents)
        try:
            if self._opening.roll_call:
                self._send(iter([self._start]))
            else:
                await call.wait_for_connection()
                reached = True
                await self._take(inputs.Ready(number))
            async for response in call:
                reached = heard = True
                self._relay(number, response)
                if _is_more_than_deltas(response):
                    await self._take(inputs.Report(number, response))
            ending: inputs.Input = inputs.Broken(number, "it ended the stream")
        except grpc.aio.AioRpcError as error:
            undelivered = not heard and error.details() == WRITE_FAILED
            began = reached and not undelivered and not was_turned_away(error)
            if began:
                ending = inputs.Broken(number, describe(error))
            else:
                ending = inputs.Missed(number, describe(error), is_full(error))
                agents.waiting_turns.refused(ending.detail, full=ending.full)
            log.debug("an attempt ended as %s: %s", error.code().name, error.details())
        finally:
            call.cancel()
            if self._last_resort is not None:
                self._last_resort.cancel()
        return ending

    async def _open(self, agents: Agents) -> TurnCall:
        async with agents.opening:
            call = self._call = agents.pick().run_turn(self._requests(), metadata=agents.metadata)
            try:
                async with asyncio.timeout(OPENING_SECONDS):
                    await call.wait_for_connection()
            except (TimeoutError, grpc.aio.AioRpcError):
                # The call's next use finds out what has become of it.
                pass
            except asyncio.CancelledError:
                call.cancel()
                raise
        return call

    def _send(self, messages: Iterator[bytes]) -> None:
        self._start = b""
        self._unsent.append(messages)
        self._wake.set()

    async def _requests(self) -> AsyncIterator[bytes]:
        while not self._closed:
            if not self._unsent:
                self._wake.clear()
                await self._wake.wait()
            elif (message := next(self._unsent[0], None)) is None:
                self._unsent.popleft()
            else:
                yield message


def _framed(start: bytes, chunks: Iterator[bytes], order: bytes) -> Iterator[bytes]:
    """The start rides on the first chunk and the order on the last, which saves two writes."""
    held = start + next(chunks)
    for chunk in chunks:
        yield held
        held = chunk
    yield held + order


def _is_more_than_deltas(response: RunTurnResponse) -> bool:
    fields = response.ListFields()
    return bool(fields) and fields[-1][0].number > RunTurnResponse.TEXT_DELTA_FIELD_NUMBER
