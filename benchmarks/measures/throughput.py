"""Unpaced turns per second, from 32 sessions at a time in a closed loop."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from benchmarks.measures.run import AT_ONCE, TURNS_PER_SESSION, Figure, Run
from benchmarks.workloads import CHAT, FILL, HISTORY_MESSAGES, LONG, TOOL, Unpaced

SECONDS = 4
QUICK_SECONDS = 1


async def chat(run: Run) -> Figure:
    return await turns_per_second(run, CHAT)


async def tool(run: Run) -> Figure:
    return await turns_per_second(run, TOOL)


async def long(run: Run) -> Figure:
    turns = HISTORY_MESSAGES // 2
    async with run.sessions([""], FILL) as [original]:
        for _ in range(turns - 1):
            await original.turn(FILL)
    return await turns_per_second(run, LONG, lambda: run.system.fork(original.session_id, turns))


async def turns_per_second(
    run: Run, workload: Unpaced, new_id: Callable[[], Awaitable[str]] | None = None
) -> Figure:
    """A system that is through the first sessions too soon is measured anew on more of them."""
    seconds = QUICK_SECONDS if run.quick else SECONDS
    count = AT_ONCE
    while True:
        ids = [await new_id() if new_id else "" for _ in range(count)]
        figure = await _work_through(run, workload, ids)
        needed = figure.value * seconds / TURNS_PER_SESSION
        if count >= 0.7 * needed:
            return figure
        count = AT_ONCE * max(2, round(needed / AT_ONCE + 0.5))


async def _work_through(run: Run, workload: Unpaced, ids: list[str]) -> Figure:
    async with run.sessions(ids, workload) as conversations:
        waiting = iter(conversations)

        async def work() -> None:
            for conversation in waiting:
                for _ in range(TURNS_PER_SESSION):
                    await conversation.turn(workload)

        server, driver = run.meters()
        began = time.monotonic()
        await asyncio.gather(*(work() for _ in range(AT_ONCE)))
        seconds, turns = time.monotonic() - began, len(ids) * TURNS_PER_SESSION
        return Figure(
            turns / seconds,
            {
                "turns": turns,
                "cpu_ms_per_turn": 1000 * server.seconds() / turns,
                "server_load": server.share(),
                "driver_load": driver.share(),
            },
        )
