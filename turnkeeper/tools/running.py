"""Runs code that may fail in any way, block, or ignore being cancelled."""

import asyncio
import contextvars
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from turnkeeper.tools.results import failed, raised
from turnkeeper.v1.event_pb2 import TOOL_STATUS_TIMED_OUT, ToolFinished

Result = TypeVar("Result")

# Calls that were given up and have not ended yet. The loop holds tasks only weakly.
_winding_down: set[asyncio.Task[ToolFinished]] = set()


async def within(
    seconds: float | None, call: Callable[[], Awaitable[ToolFinished]]
) -> ToolFinished:
    """The call's result, or an error result. Raises only if the caller is cancelled."""
    # In a task of its own, a call that swallows its cancellation holds nobody up.
    task = asyncio.create_task(_caught(call))
    try:
        await asyncio.wait([task], timeout=seconds)
    finally:
        if task.cancel():
            _winding_down.add(task)
            task.add_done_callback(_winding_down.discard)
    if not task.done():
        words = f"The tool did not finish within {seconds:g} seconds. It may have had effects."
        return failed(words, TOOL_STATUS_TIMED_OUT)
    return raised(asyncio.CancelledError()) if task.cancelled() else task.result()


async def _caught(call: Callable[[], Awaitable[ToolFinished]]) -> ToolFinished:
    try:
        return await call()
    except BaseException as error:  # SystemExit too, which would stop the event loop.
        return raised(error)


async def wind_down(seconds: float) -> None:
    """Give cancelled calls a moment to clean up before the process ends."""
    if _winding_down:
        await asyncio.wait(_winding_down, timeout=seconds)
    stubborn = [task for task in _winding_down if task.cancel()]
    for task in stubborn:
        # The loop would wait for ever for a call that swallows every cancellation.
        # Closing its coroutine is the one ending that it cannot refuse.
        if coroutine := task.get_coro():
            coroutine.close()
    await asyncio.gather(*stubborn, return_exceptions=True)


class ThreadPerCall(ThreadPoolExecutor):
    """Gives each call a new daemon thread. An event loop takes only a subclass of the pool.

    A pool would fill up with hung calls, and its threads would keep the process from ending.
    """

    def submit(self, fn: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Future[Result]:
        future: Future[Result] = Future()
        future.set_running_or_notify_cancel()

        def work() -> None:
            try:
                future.set_result(fn(*args, **kwargs))
            except BaseException as error:
                future.set_exception(error)

        threading.Thread(target=work, name="tool", daemon=True).start()
        return future


_threads = ThreadPerCall()


async def in_thread(function: Callable[[], Result]) -> Result:
    """Run a blocking function in a thread of its own."""

    def work() -> tuple[Result] | BaseException:
        try:
            return (function(),)
        except BaseException as error:
            # As a value, since an asyncio future refuses StopIteration and would never finish.
            return error

    context = contextvars.copy_context()
    outcome = await asyncio.wrap_future(_threads.submit(lambda: context.run(work)))
    if isinstance(outcome, BaseException):
        raise outcome
    return outcome[0]
