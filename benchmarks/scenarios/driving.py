"""What the scenarios share: their agent, checked calls, and the meters."""

import asyncio
import re
import sys
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from pathlib import Path
from statistics import median
from typing import NamedTuple, TypeVar

from benchmarks.measures.run import AT_ONCE
from benchmarks.rig import CpuMeter, Rig
from benchmarks.systems.turnkeeper import Turnkeeper, start_turnkeeper
from benchmarks.workloads import ENDLESS, HELLO, Unpaced, WrongReply
from turnkeeper.v1 import session_service_pb2 as api
from turnkeeper.v1.event_pb2 import END_REASON_COMPLETED, Outcome
from turnkeeper.v1.message_pb2 import UserMessage

T = TypeVar("T")
# A table's row, by its headings.
Row = dict[str, str | float]

AGENT = Path(__file__).resolve().parent / "agent"
TOOLS_CONFIG = AGENT / "turnkeeper.toml"
TOOLS_ENV = {"BENCH_PYTHON": sys.executable}


class Cost(NamedTuple):
    ms: float
    cpu_ms: float


def expect(found: object, wanted: object, what: str) -> None:
    if found != wanted:
        raise WrongReply(f"{what}: {found!r:.500} instead of {wanted!r:.500}")


def new_id() -> str:
    return uuid.uuid4().hex


def sending(session_id: str, text: str) -> api.SendRequest:
    message = UserMessage(text=text)
    return api.SendRequest(session_id=session_id, request_id=new_id(), message=message)


def check_outcome(outcome: Outcome, workload: Unpaced) -> None:
    expect(outcome.ended.reason, END_REASON_COMPLETED, f"{workload.name} ({outcome.ended.detail})")
    expect(outcome.ended.text, "".join(workload.rounds[-1]), workload.name)


def asking(session_id: str, workload: Unpaced) -> api.AskRequest:
    message = UserMessage(text=workload.message)
    return api.AskRequest(session_id=session_id, request_id=new_id(), message=message)


async def ask(system: Turnkeeper, session_id: str, workload: Unpaced = HELLO) -> None:
    check_outcome((await system.stub.Ask(asking(session_id, workload))).outcome, workload)


async def busy_session(system: Turnkeeper) -> str:
    """A new session whose turn goes on until it is interrupted."""
    session_id = new_id()
    await system.stub.Send(sending(session_id, ENDLESS.message))
    return session_id


async def for_each(items: Iterable[T], work: Callable[[T], Awaitable[object]]) -> None:
    waiting = iter(items)

    async def worker() -> None:
        for item in waiting:
            await work(item)

    await asyncio.gather(*(worker() for _ in range(AT_ONCE)))


@asynccontextmanager
async def warmed(rig: Rig, store: str = "") -> AsyncIterator[Turnkeeper]:
    """New services that have run a turn, so that what they load on first use is loaded."""
    async with start_turnkeeper(rig, store=store) as system:
        await ask(system, new_id())
        yield system


async def cost_of(system: Turnkeeper, work: Awaitable[object]) -> Cost:
    meter, began = CpuMeter(system.pids), time.monotonic()
    await work
    return Cost(1000 * (time.monotonic() - began), 1000 * meter.seconds())


def median_cost(costs: list[Cost]) -> Cost:
    return Cost(*map(median, zip(*costs, strict=True)))


def megabytes(system: Turnkeeper, field: str = "VmRSS") -> float:
    """The resident memory of both services. With VmHWM, the sum of their peaks."""
    statuses = "".join(Path(f"/proc/{pid}/status").read_text() for pid in system.pids)
    return sum(map(int, re.findall(rf"{field}:\s*(\d+)", statuses))) * 1024 / 1e6
