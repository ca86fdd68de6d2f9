"""Something that happens once, on another thread."""

import asyncio
from collections.abc import Generator
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any, Generic, TypeVar

T = TypeVar("T")

PATIENCE_SECONDS = 60.0


class Signal(Generic[T]):
    """Await it in async code, or call `wait()` in blocking code. It is true once it happened."""

    def __init__(self, description: str) -> None:
        self._description = description
        self._future: Future[T] = Future()
        # A running future cannot be cancelled, so one waiter that gives up spoils it for no other.
        self._future.set_running_or_notify_cancel()

    def set(self, value: T) -> None:
        with suppress(InvalidStateError):
            self._future.set_result(value)

    def __bool__(self) -> bool:
        return self._future.done()

    def wait(self, seconds: float = PATIENCE_SECONDS) -> T:
        try:
            return self._future.result(seconds)
        except TimeoutError:
            raise self._overdue(seconds) from None

    async def within(self, seconds: float | None) -> T:
        try:
            return await asyncio.wait_for(asyncio.wrap_future(self._future), seconds)
        except TimeoutError:
            raise self._overdue(seconds) from None

    def __await__(self) -> Generator[Any, None, T]:
        return self.within(PATIENCE_SECONDS).__await__()

    def _overdue(self, seconds: float | None) -> TimeoutError:
        return TimeoutError(f"waited {seconds} s for {self._description}")
