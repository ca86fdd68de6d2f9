"""Passes a reply's deltas on: the first at once, then at most one write per window."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable

from agent_service.model.stream_parser import StreamParser
from agent_service.model.window import GRID_SECONDS, LEAST_SECONDS, Window
from turnkeeper.agent.v1.agent_service_pb2 import RunTurnResponse

# A chunk this large shows a sender that is not pacing itself.
_BULK_BYTES = 16 * 1024

Send = Callable[[RunTurnResponse], Awaitable[None]]


class Relay:
    def __init__(
        self, parser: StreamParser, send: Send, window: Window, life_seconds: float, *, shown: bool
    ) -> None:
        self._parser = parser
        self._send = send
        self._window = window
        self._life_seconds = life_seconds
        self._shown = shown
        self._loop = asyncio.get_running_loop()
        self._last_write = self._loop.time()
        self._first_delta: float | None = None
        # On the clock of time.monotonic.
        self.first_chunk: float | None = None
        self._due = 0.0
        self._paced = False
        self._timer: asyncio.Task[None] | None = None

    async def pass_on(self, now: float, chunk_bytes: int, progressed: bool) -> None:
        """Called after each chunk that the parser has been fed. Pings are no progress."""
        if self.first_chunk is None:
            self.first_chunk = time.monotonic()
        if not (self._shown and self._parser.has_deltas):
            if progressed and now - self._last_write > self._life_seconds:
                self._last_write = now
                await self._send(RunTurnResponse())
            return
        if self._first_delta is None:
            self._first_delta = now
        # A reply that is over within one window is never kept waiting.
        self._paced = chunk_bytes < _BULK_BYTES and now - self._first_delta > LEAST_SECONDS
        if now >= self._due:
            self.cancel_timer()
            await self._flush(now)
        elif self._timer is None and not self._paced:
            self._timer = asyncio.create_task(self._flush_when_due())

    async def doze(self) -> bool:
        """Sleep out the window of a paced reply, so as to wake once for all its deltas."""
        if not self._paced:
            return False
        self._paced = False
        self.cancel_timer()
        await asyncio.sleep(self._due - self._loop.time())
        self._due = 0.0
        return True

    def cancel_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None

    async def _flush_when_due(self) -> None:
        await asyncio.sleep(self._due - self._loop.time())
        # From here on it must not be cancelled: the deltas have left the parser.
        self._timer = None
        await self._flush(self._loop.time())

    async def _flush(self, now: float) -> None:
        self._last_write = now
        # Rounding to the nearest line keeps a wake-up that is a little late from adding a step.
        self._due = (
            math.floor((now + self._window.seconds(time.monotonic())) / GRID_SECONDS + 0.7)
            * GRID_SECONDS
        )
        thinking, text = self._parser.take_deltas()
        await self._send(RunTurnResponse(thinking_delta=thinking, text_delta=text))
