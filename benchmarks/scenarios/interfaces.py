"""The chat workload through each interface, on each store, and with tracing and TLS on."""

import asyncio
import os
import subprocess
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from functools import partial

from benchmarks.measures.run import AT_ONCE, TURNS_PER_SESSION
from benchmarks.rig import CpuMeter, Rig
from benchmarks.scenarios import setups
from benchmarks.scenarios.driving import (
    Row,
    ask,
    check_outcome,
    cost_of,
    for_each,
    median_cost,
    new_id,
    sending,
)
from benchmarks.systems.turnkeeper import Turnkeeper, start_turnkeeper
from benchmarks.workloads import CHAT
from turnkeeper.client import BlockingClient, Client
from turnkeeper.processes import TURNKEEPER
from turnkeeper.testing.service import clean_environment
from turnkeeper.v1 import session_service_pb2 as api

SESSIONS = 4 * AT_ONCE
SESSIONS_ALONE = 10
COMMAND_RUNS = 5

Turn = Callable[[], Awaitable[object]]
# Opens a new session, and gives what runs one turn in it.
Interface = Callable[[], AbstractAsyncContextManager[Turn]]


async def interfaces(rig: Rig) -> AsyncIterator[Row]:
    async with start_turnkeeper(rig) as system, Client(system.session.address) as client:
        with (
            BlockingClient(system.session.address) as blocking,
            ThreadPoolExecutor(AT_ONCE) as pool,
        ):
            ways: dict[str, Interface] = {
                "Converse": partial(_converse, system),
                "Send with Watch": partial(_send_with_watch, system),
                "Ask": lambda: nullcontext(partial(ask, system, new_id(), CHAT)),
                "`Client.ask`": lambda: nullcontext(partial(_client_ask, client, new_id())),
                "`Client.stream`": lambda: nullcontext(partial(_client_stream, client, new_id())),
                "`BlockingClient.ask`": lambda: nullcontext(
                    partial(_blocking_ask, blocking, pool, new_id())
                ),
            }
            for title, interface in ways.items():
                yield await _measure(title, system, interface)
        yield await _command_line(system)
    for title, setup in setups.SETUPS.items():
        async with setup(rig) as other:
            if other is not None:
                yield await _measure(f"Converse, {title}", other, partial(_converse, other))


async def _measure(title: str, system: Turnkeeper, interface: Interface) -> Row:
    alone = []
    for _ in range(SESSIONS_ALONE):
        async with interface() as turn:
            alone += [await cost_of(system, turn()) for _ in range(TURNS_PER_SESSION)]

    async def converse(_: int) -> None:
        async with interface() as turn:
            for _ in range(TURNS_PER_SESSION):
                await turn()

    turns, client = SESSIONS * TURNS_PER_SESSION, CpuMeter([os.getpid()])
    cost = await cost_of(system, for_each(range(SESSIONS), converse))
    client_ms = 1000 * client.seconds() / turns
    return _row(
        title, median_cost(alone).ms, 1000 * turns / cost.ms, cost.cpu_ms / turns, client_ms
    )


def _row(title: str, alone: float, rate: float | str, cpu_ms: float, client_ms: float) -> Row:
    return {
        "": title,
        "one turn alone, ms": alone,
        f"turns/s at {AT_ONCE}": rate,
        "services' CPU ms per turn": cpu_ms,
        "client's CPU ms per turn": client_ms,
    }


@asynccontextmanager
async def _converse(system: Turnkeeper) -> AsyncIterator[Turn]:
    stream = await system.open()
    yield partial(stream.turn, CHAT)
    await stream.close()


@asynccontextmanager
async def _send_with_watch(system: Turnkeeper) -> AsyncIterator[Turn]:
    session_id = new_id()
    watch = system.stub.Watch(api.WatchRequest(session_id=session_id))
    responses = aiter(watch)
    await anext(responses)

    async def turn() -> None:
        await system.stub.Send(sending(session_id, CHAT.message))
        text = ""
        while not (event := (await anext(responses)).event).HasField("turn_ended"):
            text += event.text_delta.text
        CHAT.check(text)

    yield turn
    watch.cancel()


async def _client_ask(client: Client, session_id: str) -> None:
    check_outcome(await client.ask(session_id, CHAT.message), CHAT)


async def _client_stream(client: Client, session_id: str) -> None:
    events = [event async for event in client.stream(session_id, CHAT.message)]
    CHAT.check(events[-1].turn_ended.text)


async def _blocking_ask(client: BlockingClient, pool: ThreadPoolExecutor, session_id: str) -> None:
    check_outcome(
        await asyncio.wrap_future(pool.submit(client.ask, session_id, CHAT.message)), CHAT
    )


async def _command_line(system: Turnkeeper) -> Row:
    async def run() -> None:
        command = [*TURNKEEPER, "ask", "--server", system.session.address, CHAT.message]
        output = await asyncio.to_thread(
            subprocess.check_output, command, stdin=subprocess.DEVNULL, env=clean_environment()
        )
        CHAT.check(output.decode().removesuffix("\n"))

    before = sum(os.times()[2:4])
    cost = median_cost([await cost_of(system, run()) for _ in range(COMMAND_RUNS)])
    client_ms = 1000 * (sum(os.times()[2:4]) - before) / COMMAND_RUNS
    return _row("`turnkeeper ask`, from start to exit", cost.ms, "", cost.cpu_ms, client_ms)
