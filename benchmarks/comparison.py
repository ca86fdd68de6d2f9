"""The systems and measures of the side-by-side run, and the ratios between its figures."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from functools import partial

from benchmarks.measures import latency, paced, throughput
from benchmarks.measures.run import Figure, Run
from benchmarks.rig import Rig
from benchmarks.systems.http import AgnoStream, PydanticAiStream, start_peer
from benchmarks.systems.system import System
from benchmarks.systems.turnkeeper import start_turnkeeper

OURS = "turnkeeper"

# By system, then by measure.
Results = dict[str, dict[str, Figure]]


@dataclass(frozen=True)
class Measure:
    title: str
    take: Callable[[Run], Awaitable[Figure | None]]
    more_is_better: bool


SYSTEMS: dict[str, Callable[[Rig], AbstractAsyncContextManager[System]]] = {
    OURS: start_turnkeeper,
    "agno": partial(start_peer, server="agno_server.py", stream=AgnoStream),
    "pydantic-ai": partial(start_peer, server="pydantic_ai_server.py", stream=PydanticAiStream),
}

# In the order taken. The long histories come last, so that their heap burdens no other measure.
MEASURES = {
    "chat": Measure("Unpaced turns per second: chat", throughput.chat, True),
    "tool": Measure("Unpaced turns per second: tool", throughput.tool, True),
    "first-token": Measure("Time added to the first token, p50 ms", latency.first_token, False),
    "interrupt": Measure("Interrupt to the next first token, p50 ms", latency.interrupt, False),
    "cpu": Measure("CPU per paced turn, ms", paced.cpu, False),
    "streams": Measure("Paced streams held on one core", paced.streams, True),
    "long": Measure("Unpaced turns per second: long", throughput.long, True),
}


def values_of(results: Results, measure: str) -> dict[str, float]:
    return {system: of[measure].value for system, of in results.items() if measure in of}


def ratio(results: Results, measure: str) -> float | None:
    """Turnkeeper's figure over the better peer's, if both were measured."""
    peers = values_of(results, measure)
    ours = peers.pop(OURS, None)
    better = (max if MEASURES[measure].more_is_better else min)(peers.values(), default=0)
    return ours / better if ours is not None and better > 0 else None
