"""Each input at its usual size and at ten times that."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial

from benchmarks.rig import Rig
from benchmarks.scenarios.driving import (
    TOOLS_CONFIG,
    TOOLS_ENV,
    Cost,
    Row,
    ask,
    busy_session,
    cost_of,
    expect,
    median_cost,
    megabytes,
    new_id,
    sending,
    warmed,
)
from benchmarks.scenarios.filling import repeat_last_turn, stopped_store
from benchmarks.systems.turnkeeper import Turnkeeper, start_turnkeeper
from benchmarks.workloads import CHAT, FILL, HELLO, INPUTS, LONG, MIB, REPLIES, ROUNDS, Unpaced
from turnkeeper.v1 import session_service_pb2 as api

REPEATS = 5

Job = Callable[[Turnkeeper, int], Awaitable[Cost]]


async def growth(rig: Rig) -> AsyncIterator[Row]:
    logs = {"history-200": 100, "history-2000": 1000, "log-10000": 2500, "log-100000": 25_000}
    path = str(rig.folder / "growth.db")
    async with warmed(rig, path) as system:
        for name in logs:
            for _ in range(2):
                await ask(system, name, FILL if name.startswith("history") else HELLO)
        async with stopped_store(rig, system, path) as store:
            for name, turns in logs.items():
                await repeat_last_turn(store, name, turns)

    jobs: list[tuple[str, int, Job]] = [
        ("A turn on a history of 2,000 messages", 2000, _history),
        ("A reply of 1 MiB", MIB, partial(_turn, REPLIES)),
        ("A tool input of 1 MiB", MIB, partial(_turn, INPUTS)),
        ("100 tool calls in a round", 100, partial(_turn, ROUNDS)),
        ("Queueing 1,000 messages", 1000, _queueing),
        ("Running 1,000 queued messages", 1000, _draining),
        ("A turn with 100 subscribers", 100, _subscribers),
        ("Replay of 100,000 events", 100_000, _replay),
    ]
    for title, size, job in jobs:
        # New services for each, because a peak of memory never falls.
        async with start_turnkeeper(rig, store=path, config=TOOLS_CONFIG, env=TOOLS_ENV) as system:
            await ask(system, new_id(), ROUNDS[10])
            before = megabytes(system, "VmHWM")
            small, small_peak = await job(system, size // 10), megabytes(system, "VmHWM")
            large, large_peak = await job(system, size), megabytes(system, "VmHWM")
        yield {
            "": title,
            "ms at a tenth": small.ms,
            "ms": large.ms,
            "CPU ms at a tenth": small.cpu_ms,
            "CPU ms": large.cpu_ms,
            "CPU ratio": large.cpu_ms / small.cpu_ms,
            "peak MB added at a tenth": round(small_peak - before, 1),
            "peak MB added": round(large_peak - before, 1),
        }


async def _history(system: Turnkeeper, size: int) -> Cost:
    turn = partial(ask, system, f"history-{size}", LONG)
    return median_cost([await cost_of(system, turn()) for _ in range(REPEATS)])


async def _turn(workloads: dict[int, Unpaced], system: Turnkeeper, size: int) -> Cost:
    costs = []
    for _ in range(REPEATS):
        stream = await system.open()
        costs.append(await cost_of(system, stream.turn(workloads[size])))
        await stream.close()
    return median_cost(costs)


async def _queueing(system: Turnkeeper, size: int) -> Cost:
    session_id = await busy_session(system)
    cost = await cost_of(system, _queue(system, session_id, size))
    stopped = await system.stub.Stop(api.StopRequest(session_id=session_id))
    expect(len(stopped.receipt.dropped_message_ids), size, "waiting messages")
    return cost


async def _queue(system: Turnkeeper, session_id: str, count: int) -> None:
    for _ in range(count):
        await system.stub.Send(sending(session_id, HELLO.message))


async def _draining(system: Turnkeeper, size: int) -> Cost:
    session_id = await busy_session(system)
    await _queue(system, session_id, size)
    stream = await system.open(session_id)

    async def drain() -> None:
        await stream.command(interrupt=api.InterruptRequest())
        await stream.until("turn_ended")
        for _ in range(size):
            await stream.finish(HELLO)

    cost = await cost_of(system, drain())
    await stream.close()
    return cost


async def _subscribers(system: Turnkeeper, size: int) -> Cost:
    session_id = new_id()
    streams = [await system.open(session_id) for _ in range(size)]

    async def turn() -> None:
        await streams[0].send(CHAT.message)
        await asyncio.gather(*(stream.finish(CHAT) for stream in streams))

    cost = median_cost([await cost_of(system, turn()) for _ in range(REPEATS)])
    await asyncio.gather(*(stream.close() for stream in streams))
    return cost


async def _replay(system: Turnkeeper, size: int) -> Cost:
    async def replay() -> None:
        attach = api.ConverseRequest(attach=api.Attach(session_id=f"log-{size}", after_seq=0))
        seqs = [response.event.seq async for response in system.stub.Converse(iter([attach]))]
        expect(seqs[1:], list(range(1, size + 1)), "the replay")

    return await cost_of(system, replay())
