"""The memory of both services, with streams running and with subscribers waiting."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack
from typing import Any

from benchmarks.measures.paced import trial
from benchmarks.measures.run import Run
from benchmarks.rig import CpuMeter, Rig
from benchmarks.scenarios.driving import Row, ask, for_each, megabytes, warmed
from benchmarks.scenarios.filling import add_sessions, session_name, stopped_store
from benchmarks.systems.turnkeeper import Turnkeeper
from benchmarks.workloads import HELLO
from turnkeeper.transport import open_channel

STREAMS = 200
SUBSCRIBERS = 10_000
SAMPLED = 100
IDLE_SECONDS = 2


async def memory(rig: Rig) -> AsyncIterator[Row]:
    async with warmed(rig) as system:
        idle = megabytes(system)
        yield _row("Idle", idle, idle, await _load(system))
        result = await trial(Run(rig, system), STREAMS)
        yield _row(f"{STREAMS} paced streams", megabytes(system, "VmHWM"), idle, result.server_load)
    for connections in (100, SUBSCRIBERS):
        yield await _subscribers(rig, connections)


async def _subscribers(rig: Rig, connections: int) -> Row:
    path = str(rig.folder / f"subscribers-{connections}.db")
    async with warmed(rig, path) as system, AsyncExitStack() as stack:
        async with stopped_store(rig, system, path) as store:
            await add_sessions(store, range(SUBSCRIBERS))
        before = megabytes(system)
        clients = []
        for _ in range(connections):
            channel = await stack.enter_async_context(open_channel(system.session.address))
            clients.append(Turnkeeper(channel, system.session, system.agent))
        streams: dict[int, Any] = {}

        async def subscribe(number: int) -> None:
            streams[number] = await clients[number % connections].open(session_name(number))

        async def hear_a_turn(number: int) -> None:
            await asyncio.gather(ask(system, session_name(number)), streams[number].finish(HELLO))

        await for_each(range(SUBSCRIBERS), subscribe)
        load = await _load(system)
        await for_each(range(0, SUBSCRIBERS, SUBSCRIBERS // SAMPLED), hear_a_turn)
        title = (
            f"{SUBSCRIBERS:,} idle subscribers of as many sessions, on {connections:,} connections"
        )
        return _row(title, megabytes(system, "VmHWM"), before, load)


async def _load(system: Turnkeeper) -> float:
    meter = CpuMeter(system.pids)
    await asyncio.sleep(IDLE_SECONDS)
    return meter.share()


def _row(title: str, peak: float, idle: float, load: float) -> Row:
    return {
        "": title,
        "peak MB": peak,
        "above idle": round(peak - idle),
        "of a core": f"{load:.1%}",
    }
