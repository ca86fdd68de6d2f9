"""Keeping each pass of the event loop short, however much work is ready."""

import asyncio


class Turnstile:
    """Lets so many tasks through in each pass of the loop, in their order of arrival.

    Everything else needs several passes to get done. So work that can be ready by the thousand
    waits here, where it holds up only its own kind.
    """

    def __init__(self, per_pass: int) -> None:
        self._room = asyncio.Semaphore(per_pass)

    async def enter(self) -> None:
        await self._room.acquire()
        asyncio.get_running_loop().call_soon(self._room.release)
