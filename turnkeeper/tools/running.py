"""Runs code that may fail in any way, block, or ignore being cancelled."""

import asyncio
import contextvars
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import TypeVar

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


async def in_thread(function: Callable[[], Result]) -> Result:
    """Run a blocking function in a new daemon thread.

    A pool would fill up with hung calls, and its threads would keep the process from ending.
    """
    future: Future[tuple[Result] | BaseException] = Future()
    future.set_running_or_notify_cancel()

    def work() -> None:
        try:
            future.set_result((function(),))
        except BaseException as error:
            # As a value, since an asyncio future refuses StopIteration and would never finish.
            future.set_result(error)

    context = contextvars.copy_context()
    threading.Thread(target=context.run, args=[work], name="tool", daemon=True).start()
    outcome = await asyncio.wrap_future(future)
    if isinstance(outcome, BaseException):
        raise outcome
    return outcome[0]
