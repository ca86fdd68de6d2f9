"""The client for code without an event loop."""

import asyncio
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Generator
from functools import cache, wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from turnkeeper.client.asynchronous import Client

P = ParamSpec("P")
T = TypeVar("T")


@cache
def _loop() -> asyncio.AbstractEventLoop:
    # One loop serves every blocking client, so that a client costs no thread of its own.
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="turnkeeper-client", daemon=True).start()
    return loop


def _wait(loop: asyncio.AbstractEventLoop, work: Awaitable[T]) -> T:
    async def run() -> T:
        return await work

    future = asyncio.run_coroutine_threadsafe(run(), loop)
    try:
        return future.result()
    finally:
        future.cancel()  # After Ctrl-C the call must not go on unseen.


def _constructor(
    create: Callable[P, Client],
) -> Callable[Concatenate["BlockingClient", P], None]:
    def construct(self: "BlockingClient", /, *args: P.args, **kwargs: P.kwargs) -> None:
        self._client = create(*args, **kwargs)
        self._loop = _loop()

    return construct


def _call(
    method: Callable[Concatenate[Client, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["BlockingClient", P], T]:
    @wraps(method)
    def call(self: "BlockingClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return _wait(self._loop, method(self._client, *args, **kwargs))

    return call


def _iterate(
    method: Callable[Concatenate[Client, P], AsyncGenerator[T, None]],
) -> Callable[Concatenate["BlockingClient", P], Generator[T, None, None]]:
    @wraps(method)
    def iterate(
        self: "BlockingClient", /, *args: P.args, **kwargs: P.kwargs
    ) -> Generator[T, None, None]:
        # If the caller stops early, the loop closes `items` as it does any abandoned generator.
        items = method(self._client, *args, **kwargs)

        async def step() -> T | None:
            return await anext(items, None)

        while (item := _wait(self._loop, step())) is not None:
            yield item

    return iterate


class BlockingClient:
    """`Client` without `await`: the same arguments and methods. Threads may share one."""

    _client: Client
    _loop: asyncio.AbstractEventLoop

    __init__ = _constructor(Client)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    close = _call(Client.close)
    ask = _call(Client.ask)
    stream = _iterate(Client.stream)
    follow = _iterate(Client.follow)
    watch = _iterate(Client.watch)
    send = _call(Client.send)
    queue = _call(Client.queue)
    steer = _call(Client.steer)
    interrupt = _call(Client.interrupt)
    stop = _call(Client.stop)
    withdraw = _call(Client.withdraw)
    approve = _call(Client.approve)
    deny = _call(Client.deny)
    answer = _call(Client.answer)
    session = _call(Client.session)
    sessions = _iterate(Client.sessions)
    events = _iterate(Client.events)
    fork = _call(Client.fork)
    delete = _call(Client.delete)
