"""The calls that no agent has had room for. They try again in turn, not all at once."""

import asyncio
import heapq
from contextlib import suppress
from itertools import count

TICK_SECONDS = 0.05
MOST_PER_TICK = 64


class WaitingLine:
    """One call goes ahead for each that ends. Room that appears unseen, at a new agent or by
    another replica's calls, is found by a few more, whose number doubles until one is refused."""

    def __init__(self) -> None:
        # Why the last call was refused, and whether that was by an agent that is full.
        self.cause = ""
        self.full = False
        self._heap: list[tuple[float, int, asyncio.Future[None]]] = []
        self._order = count()
        self._waiting = 0
        self._per_tick = 1
        self._ticker: asyncio.TimerHandle | None = None

    def __len__(self) -> int:
        return self._waiting

    async def wait(self, since: float, seconds: float) -> bool:
        """Whether it is the caller's turn within that time. The earliest `since` goes first."""
        called = asyncio.get_running_loop().create_future()
        heapq.heappush(self._heap, (since, next(self._order), called))
        self._waiting += 1
        try:
            if self._ticker is None:
                self._tick()
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await called
        finally:
            self._waiting -= 1
        return not called.cancelled()

    def refused(self, cause: str, *, full: bool) -> None:
        self.cause, self.full = cause, full
        self._per_tick = 1

    def call_next(self) -> None:
        while self._heap:
            _, _, called = heapq.heappop(self._heap)
            if not called.done():
                called.set_result(None)
                return

    def _tick(self) -> None:
        self._ticker = None
        if len(self._heap) > 2 * self._waiting:
            self._heap = sorted(entry for entry in self._heap if not entry[2].done())
        if self._heap:
            for _ in range(self._per_tick):
                self.call_next()
            self._per_tick = min(2 * self._per_tick, MOST_PER_TICK)
            self._ticker = asyncio.get_running_loop().call_later(TICK_SECONDS, self._tick)
