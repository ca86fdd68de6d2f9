"""Group commit: the writes that arrive during one transaction share the next."""

import asyncio
from collections.abc import Awaitable, Callable

from session_service.store.interface import Write

Waiting = tuple[Write, asyncio.Future[None]]


class GroupCommit:
    def __init__(self, transact: Callable[[list[Write]], Awaitable[None]]) -> None:
        self._transact = transact
        self._waiting: list[Waiting] = []
        self._writer: asyncio.Task[None] | None = None

    def commit(self, write: Write) -> asyncio.Future[None]:
        done = asyncio.get_running_loop().create_future()
        self._waiting.append((write, done))
        if self._writer is None:
            self._writer = asyncio.create_task(self._write_all())
        return done

    async def finish(self) -> None:
        if self._writer is not None:
            await self._writer

    async def _write_all(self) -> None:
        while self._waiting:
            group, self._waiting = self._waiting, []
            await self._write(group)
        self._writer = None

    async def _write(self, group: list[Waiting]) -> None:
        try:
            await self._transact([write for write, _ in group])
        except Exception as error:
            if len(group) > 1:
                # One session's failure must fail no other. If the group was committed after
                # all, a second try finds its own keys taken, fails, and is reloaded.
                for one in group:
                    await self._write([one])
            elif not group[0][1].done():
                group[0][1].set_exception(error)
        else:
            for _, done in group:
                if not done.done():
                    done.set_result(None)
