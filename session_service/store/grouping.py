"""Group commit: the changes that arrive during one transaction share the next, in their order."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any, Generic, TypeVar

from session_service.store.interface import Unreachable

Change = TypeVar("Change")

MOST_CHANGES = 256
# A group is closed once it has this much, so that none takes long.
FULL_BYTES = 8 * 1024 * 1024


class GroupCommit(Generic[Change]):
    def __init__(
        self,
        transact: Callable[[list[Change]], Awaitable[list[Any] | None]],
        size_of: Callable[[Change], int],
    ) -> None:
        """`transact` may return a result for each change."""
        self._transact, self._size_of = transact, size_of
        self._waiting: deque[tuple[Change, asyncio.Future[Any]]] = deque()
        self._writer: asyncio.Task[None] | None = None

    def commit(self, change: Change) -> asyncio.Future[Any]:
        done = asyncio.get_running_loop().create_future()
        self._waiting.append((change, done))
        if self._writer is None:
            self._writer = asyncio.create_task(self._write_all())
        return done

    async def finish(self) -> None:
        if self._writer is not None:
            await asyncio.shield(self._writer)

    async def _write_all(self) -> None:
        waiting = self._waiting
        while waiting:
            group, size = [waiting.popleft()], 0
            while waiting and len(group) < MOST_CHANGES:
                size += self._size_of(group[-1][0])
                if size >= FULL_BYTES:
                    break
                group.append(waiting.popleft())
            await self._write(group)
        self._writer = None

    async def _write(self, group: list[tuple[Change, asyncio.Future[Any]]]) -> None:
        try:
            results = await self._transact([change for change, _ in group])
        except Exception as error:
            if len(group) > 1 and not isinstance(error, Unreachable):
                # One session's failure must fail no other. If the group was committed after
                # all, a second try finds its own keys taken, fails, and is reloaded.
                await self._write(group[: len(group) // 2])
                await self._write(group[len(group) // 2 :])
                return
            for _, done in group:
                if not done.done():
                    done.set_exception(error)
        else:
            for index, (_, done) in enumerate(group):
                if not done.done():
                    done.set_result(results[index] if results else None)
