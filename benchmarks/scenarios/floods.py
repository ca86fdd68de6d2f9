"""One client that behaves badly: what it costs in memory, and how it delays another."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from statistics import median

import grpc

from benchmarks.rig import Rig
from benchmarks.scenarios.bystander import bystander
from benchmarks.scenarios.driving import (
    Row,
    ask,
    busy_session,
    expect,
    megabytes,
    new_id,
    sending,
    warmed,
)
from benchmarks.systems.turnkeeper import ConverseStream, Turnkeeper
from benchmarks.workloads import HELLO, MIB, REPLIES
from turnkeeper.v1 import session_service_pb2 as api

LARGE = HELLO.message.ljust(MIB, ".")
SECONDS = 2

Flood = Callable[[Turnkeeper], Awaitable[None]]


async def floods(rig: Rig) -> AsyncIterator[Row]:
    cases: dict[str, Flood] = {
        "Nothing": lambda _: asyncio.sleep(1),
        "Never reads 100 streams of a session that says 20 MiB": partial(_never_reads, 100, 20),
        "Floods 1 stream with small commands, unread": partial(_streams, 1, HELLO.message),
        "Floods 1 stream with 1 MiB commands, unread": partial(_streams, 1, LARGE),
        "Floods 1,000 streams with small commands, unread": partial(_streams, 1000, HELLO.message),
        "Floods 200 streams with 1 MiB commands, unread": partial(_streams, 200, LARGE),
        "Makes 5,000 small Sends at once": partial(_sends, 5000, HELLO.message),
        "Makes 2,000 Sends of 1 MiB at once": partial(_sends, 2000, LARGE),
        "Repeats one waiting Ask of 1 MiB 1,000 times": partial(_repeated_asks, 1000),
    }
    for title, flood in cases.items():
        async with warmed(rig) as system:
            before = megabytes(system, "VmHWM")
            async with bystander(system) as delays:
                await flood(system)
            yield {
                "one client": title,
                "peak MB added": round(megabytes(system, "VmHWM") - before),
                "another's turn on a stream, p50 ms": median(delays.on_a_stream),
                "slowest, ms": max(delays.on_a_stream),
                "slowest by Ask, ms": max(delays.by_ask),
            }


async def _never_reads(streams: int, turns: int, system: Turnkeeper) -> None:
    """In the end one stream reads after all, and must miss no stored event."""
    request = api.WatchRequest(session_id=new_id(), after_seq=0)
    calls = [system.stub.Watch(request) for _ in range(streams)]
    for _ in range(turns):
        await ask(system, request.session_id, REPLIES[MIB])
    seqs = []
    async for response in calls[0]:
        seqs += [response.event.seq] if response.event.seq else []
        if response.event.turn == turns and response.event.HasField("turn_ended"):
            break
    expect(seqs, list(range(1, len(seqs) + 1)), "the events")
    for call in calls:
        call.cancel()


async def _streams(count: int, text: str, system: Turnkeeper) -> None:
    session_id = await busy_session(system)
    streams = [await system.open(session_id) for _ in range(count)]

    async def write(stream: ConverseStream) -> None:
        while True:
            await stream.send(text)
            await asyncio.sleep(0)

    writers = [asyncio.create_task(write(stream)) for stream in streams]
    failed, _ = await asyncio.wait(writers, timeout=SECONDS, return_when=asyncio.FIRST_COMPLETED)
    expect(failed, set(), "streams that ended")
    for writer in writers:
        writer.cancel()
    expect(await _stop(system, session_id) > 0, True, "some commands were taken")


async def _sends(count: int, text: str, system: Turnkeeper) -> None:
    session_id = await busy_session(system)

    calls = [system.stub.Send(sending(session_id, text)) for _ in range(count)]
    codes = Counter([await call.code() for call in calls])
    taken = codes.pop(grpc.StatusCode.OK)
    expect(codes, {grpc.StatusCode.RESOURCE_EXHAUSTED: count - taken}, "the refusals")
    expect(await _stop(system, session_id), taken, "waiting messages")


async def _repeated_asks(count: int, system: Turnkeeper) -> None:
    session_id = await busy_session(system)
    send = sending(session_id, LARGE)
    await system.stub.Send(send)
    request = api.AskRequest.FromString(send.SerializeToString())
    calls = [system.stub.Ask(request) for _ in range(count)]
    await asyncio.wait([asyncio.ensure_future(call.code()) for call in calls], timeout=2 * SECONDS)
    expect(await _stop(system, session_id), 1, "waiting messages")
    for call in calls:
        if await call.code() != grpc.StatusCode.UNAVAILABLE:
            expect((await call).outcome.dropped.message_id, send.request_id, "the outcome")


async def _stop(system: Turnkeeper, session_id: str) -> int:
    response = await system.stub.Stop(api.StopRequest(session_id=session_id))
    return len(response.receipt.dropped_message_ids)
