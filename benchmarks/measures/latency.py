"""Delays of one session on an otherwise idle server."""

import asyncio
import random
import statistics
import time
from collections.abc import Awaitable, Callable

from benchmarks.measures.run import TURNS_PER_SESSION, Figure, Run
from benchmarks.systems.http import call_directly
from benchmarks.systems.system import Conversation
from benchmarks.workloads import BRIEF, PACE_SECONDS, PACED, STAMP_CHARS

SESSIONS = 12
QUICK_SESSIONS = 4
DELTAS_BEFORE_INTERRUPT = 3


async def first_token(run: Run) -> Figure:
    """The median time to the first text, less that of a direct call of the mock."""
    through = await _samples(run, time_first_token)
    async with call_directly(run.rig) as mock:
        direct = await _samples(Run(run.rig, mock, run.quick), time_first_token)
    figure = _median(through)
    figure.details["direct_ms"] = direct_ms = statistics.median(direct)
    figure.value -= direct_ms
    return figure


async def interrupt(run: Run) -> Figure | None:
    if not run.system.can_interrupt:
        return None
    return _median(await _samples(run, _time_interrupt))


async def time_first_token(conversation: Conversation) -> float:
    # Let the last turn's clean-up finish, which is no part of this one's delay.
    await asyncio.sleep(0.01)
    began = time.monotonic()
    return (await conversation.turn(BRIEF))[0][0] - began


async def _time_interrupt(conversation: Conversation) -> float:
    await conversation.send(PACED.message)
    heard = 0
    while heard < DELTAS_BEFORE_INTERRUPT * STAMP_CHARS:
        heard += len(await conversation.read() or "")
    # A server that looks for interrupts once per delta must meet them at every phase.
    await asyncio.sleep(random.uniform(0, PACE_SECONDS))
    began = time.monotonic()
    await conversation.interrupt(BRIEF.message)
    return (await conversation.finish(BRIEF))[0][0] - began


async def _samples(run: Run, sample: Callable[[Conversation], Awaitable[float]]) -> list[float]:
    async with run.sessions([""] * (QUICK_SESSIONS if run.quick else SESSIONS)) as conversations:
        return [
            1000 * await sample(conversation)
            for conversation in conversations
            for _ in range(TURNS_PER_SESSION)
        ]


def _median(samples: list[float]) -> Figure:
    p90 = statistics.quantiles(samples, n=10)[-1]
    return Figure(statistics.median(samples), {"p90_ms": p90, "samples": len(samples)})
