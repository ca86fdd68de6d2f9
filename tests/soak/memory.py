"""The services' resident memory while ever more sessions come and go."""

import asyncio

import psutil

from benchmarks.rig import open_rig
from benchmarks.systems.turnkeeper import start_turnkeeper
from benchmarks.workloads import TOOL

AT_ONCE = 20
READINGS = 10
# Caches fill during the first readings.
SETTLED = 2
ALLOWED_MIB = 10


async def measure(sessions, store):
    """Yields the count of sessions so far, and the MiB of the session and the agent service."""
    with open_rig() as rig:
        async with start_turnkeeper(rig, store=store) as system:

            async def visit(numbers):
                for _ in numbers:
                    conversation = await system.open()
                    await conversation.turn(TOOL)
                    await conversation.close()

            for reading in range(1, READINGS + 1):
                numbers = iter(range(sessions // READINGS))
                await asyncio.gather(*(visit(numbers) for _ in range(AT_ONCE)))
                sizes = [psutil.Process(pid).memory_info().rss / 2**20 for pid in system.pids]
                yield reading * (sessions // READINGS), *sizes


def growth(readings):
    """The most MiB that either service gained once it had settled."""
    (_, *before), (_, *after) = readings[SETTLED - 1], readings[-1]
    return max(last - first for first, last in zip(before, after, strict=True))
