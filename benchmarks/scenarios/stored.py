"""What is stored must cost nothing until it is used: a long session, and very many sessions."""

from collections.abc import AsyncIterator, Awaitable

import grpc

from benchmarks.rig import CpuMeter, Rig
from benchmarks.scenarios.bystander import bystander
from benchmarks.scenarios.driving import (
    Row,
    ask,
    cost_of,
    expect,
    median_cost,
    megabytes,
    new_id,
    warmed,
)
from benchmarks.scenarios.filling import (
    EVENTS_PER_TURN,
    add_sessions,
    repeat_last_turn,
    restart,
    session_name,
    stopped_store,
)
from benchmarks.systems.turnkeeper import Turnkeeper
from benchmarks.workloads import CRAMPED, FILL
from turnkeeper.v1 import session_service_pb2 as api

RESTARTS = 3
PAGES = 20
PAGE_SIZE = 100


async def long_session(rig: Rig) -> AsyncIterator[Row]:
    path = str(rig.folder / "long.db")
    lengths = {"1,000 turns": 1000, "10,000 turns": 10_000}
    async with warmed(rig, path) as system:
        for name in lengths:
            await ask(system, name, FILL)
            await ask(system, name, FILL)
        async with stopped_store(rig, system, path) as store:
            for name, turns in lengths.items():
                await repeat_last_turn(store, name, turns - 1)
        kept = [await _summarize(system, name, turns) for name, turns in lengths.items()][-1]
        short = f"{kept} turns, never summarised"
        for _ in range(kept):
            await ask(system, short, FILL)
        lengths = {short: kept, **lengths}

        costs = {name: ([], []) for name in lengths}  # type: ignore[var-annotated]
        for _ in range(RESTARTS):
            await restart(rig, system)
            await ask(system, new_id())
            for name in lengths:
                for series in costs[name]:
                    series.append(await cost_of(system, ask(system, name)))

        for name, turns in lengths.items():
            cold, warm = map(median_cost, costs[name])
            before = megabytes(system, "VmHWM")
            fork_ms, beside_fork = await _beside_others(system, _fork(system, name, turns))
            fork_peak = megabytes(system, "VmHWM") - before
            delete_ms, beside_delete = await _beside_others(system, _delete(system, name))
            yield {
                "session": name,
                "first turn after a restart, ms": cold.ms,
                "its CPU ms": cold.cpu_ms,
                "next turn, ms": warm.ms,
                "fork, ms": fork_ms,
                "its peak MB added": round(fork_peak, 1),
                "slowest other turn, ms": beside_fork,
                "delete, ms": delete_ms,
                "slowest other turn, ms ": beside_delete,
            }


async def _summarize(system: Turnkeeper, session_id: str, turns: int) -> int:
    """Have the last turn meet a full context. Gives the number of turns left unsummarised."""
    await ask(system, session_id, CRAMPED)
    after = (turns - 1) * EVENTS_PER_TURN
    page = await system.stub.ListEvents(
        api.ListEventsRequest(session_id=session_id, after_seq=after)
    )
    through = max(event.history_edited.summarized_through_seq for event in page.events)
    expect(through > 0.9 * after, True, "most of the history is summarised")
    return turns - through // EVENTS_PER_TURN


async def _fork(system: Turnkeeper, session_id: str, turns: int) -> None:
    copy = await system.fork(session_id, turns)
    found = await system.stub.GetSession(api.GetSessionRequest(session_id=copy))
    expect(found.session.turn, turns, "the fork's turns")


async def _delete(system: Turnkeeper, session_id: str) -> None:
    await system.stub.DeleteSession(api.DeleteSessionRequest(session_id=session_id))
    code = await system.stub.GetSession(api.GetSessionRequest(session_id=session_id)).code()
    expect(code, grpc.StatusCode.NOT_FOUND, "the deleted session")


async def _beside_others(system: Turnkeeper, work: Awaitable[object]) -> tuple[float, float]:
    async with bystander(system) as delays:
        cost = await cost_of(system, work)
    return cost.ms, max(*delays.by_ask, *delays.on_a_stream)


async def many_sessions(rig: Rig) -> AsyncIterator[Row]:
    path, stored = str(rig.folder / "many.db"), 0
    async with warmed(rig, path) as system:
        for count in (10_000, 100_000, 1_000_000):
            async with stopped_store(rig, system, path) as store:
                await add_sessions(store, range(stored, count))
            stored = count
            start_ms = await restart(rig, system)
            start_cpu_ms = 1000 * CpuMeter([system.session.pid]).total()
            listing = await cost_of(system, _list(system, count))
            turns = [
                await cost_of(system, ask(system, session_name(n)))
                for n in range(count // 2, count // 2 + 9)
            ]
            yield {
                "stored sessions": count,
                "start-up, ms": start_ms,
                "its CPU ms": start_cpu_ms,
                f"a page of {PAGE_SIZE}, ms": listing.ms / PAGES,
                "its CPU ms ": listing.cpu_ms / PAGES,
                "a turn, ms": median_cost(turns).ms,
                "peak MB of both services": megabytes(system, "VmHWM"),
            }


async def _list(system: Turnkeeper, count: int) -> None:
    request = api.ListSessionsRequest(page_size=PAGE_SIZE)
    names: list[str] = []
    for _ in range(PAGES):
        page = await system.stub.ListSessions(request)
        names += [session.session_id for session in page.sessions]
        request.page_token = page.next_page_token
    expect(names, [session_name(count - 1 - n) for n in range(PAGES * PAGE_SIZE)], "the listing")
