"""Three times the load that the services' core can carry."""

import asyncio
import time
from collections.abc import AsyncIterator
from statistics import median

from benchmarks.measures.run import AT_ONCE
from benchmarks.rig import CpuMeter, Rig
from benchmarks.scenarios.driving import Row, expect, for_each, warmed
from benchmarks.systems.turnkeeper import ConverseStream, Turnkeeper
from benchmarks.workloads import CHAT, ENDLESS, PACED, Paced, Unpaced
from turnkeeper.transport import open_channel
from turnkeeper.v1 import session_service_pb2 as api

TIMES = 3
PROBES = 20
# An unpaced client wants a turn this often, and a paced one as often as a reply is long.
UNPACED_SECONDS = 1.0
UNPACED_WINDOW = 4.0
PACED_WINDOW = 8.0
SAMPLE_STREAMS = 150


async def overload(rig: Rig) -> AsyncIterator[Row]:
    async with warmed(rig) as system:
        peak = await _run(system, CHAT, AT_ONCE, 0, UNPACED_WINDOW / 2)
        yield peak.row("Unpaced, at its peak")
        clients = round(TIMES * peak.rate * UNPACED_SECONDS)
        load = await _run(system, CHAT, clients, UNPACED_SECONDS, UNPACED_WINDOW)
        yield load.row(f"Unpaced, {TIMES} times that offered")
    async with warmed(rig) as system:
        sample = await _run(system, PACED, SAMPLE_STREAMS, PACED.seconds, PACED.seconds)
        capacity = round(SAMPLE_STREAMS / sample.server_load)
        for title, times in ("Paced, at capacity", 1), (f"Paced, {TIMES} times capacity", TIMES):
            load = await _run(system, PACED, times * capacity, PACED.seconds, PACED_WINDOW)
            yield load.row(title)


class Load:
    """What happens in the window that is measured."""

    def __init__(self, clients: int, opens: float, seconds: float) -> None:
        self.clients, self.opens, self.seconds = clients, opens, seconds
        self.closes = opens + seconds
        # Turns, in parts: each piece of text counts when it arrives.
        self.turns = 0.0
        self.first_tokens: list[float] = []
        self.answers: list[float] = []
        self.server_load = 0.0

    @property
    def rate(self) -> float:
        return self.turns / self.seconds

    async def talk(
        self, stream: ConverseStream, workload: Unpaced | Paced, due: float, every: float
    ) -> None:
        while max(due, time.monotonic()) < self.closes:
            await asyncio.sleep(max(0, due - time.monotonic()))
            began = time.monotonic()
            pieces = await stream.turn(workload)
            in_window = sum(len(text) for at, text in pieces if self.opens <= at < self.closes)
            self.turns += in_window / sum(len(text) for _, text in pieces)
            if pieces[0][0] >= self.opens:
                self.first_tokens.append(1000 * (pieces[0][0] - began))
            due = began + every

    async def cut_short(self, system: Turnkeeper, number: int, session_id: str) -> None:
        await asyncio.sleep(self.opens + self.seconds * number / PROBES - time.monotonic())
        began = time.monotonic()
        if number % 2:
            receipt = (await system.stub.Stop(api.StopRequest(session_id=session_id))).receipt
        else:
            request = api.InterruptRequest(session_id=session_id)
            receipt = (await system.stub.Interrupt(request)).receipt
        self.answers.append(1000 * (time.monotonic() - began))
        expect(receipt.ended_turn, 1, "the turn that was ended")

    async def meter(self, system: Turnkeeper) -> None:
        await asyncio.sleep(self.opens - time.monotonic())
        meter = CpuMeter(system.pids)
        await asyncio.sleep(self.seconds)
        self.server_load = meter.share()

    def row(self, title: str) -> Row:
        return {
            "": title,
            "clients": self.clients,
            "turns/s": self.rate,
            "of the core": f"{self.server_load:.0%}",
            "first token, p50 ms": median(self.first_tokens),
            "slowest first token, ms": max(self.first_tokens),
            "Interrupt and Stop, p50 ms": median(self.answers),
            "slowest, ms": max(self.answers),
        }


async def _run(
    system: Turnkeeper, workload: Unpaced | Paced, clients: int, every: float, seconds: float
) -> Load:
    """Clients start evenly. Each sends a turn `every` so often, or when its last has ended."""
    streams: list[ConverseStream] = []
    probes: list[str] = []

    async def add_client(_: int) -> None:
        streams.append(await system.open())

    async def add_probe(_: int) -> None:
        stream = await system.open()
        await stream.send(ENDLESS.message)
        await stream.read()
        probes.append(stream.session_id)
        held.append(stream)

    held: list[ConverseStream] = []
    await for_each(range(clients), add_client)
    await for_each(range(PROBES), add_probe)
    async with open_channel(system.session.address) as channel:
        other = Turnkeeper(channel, system.session, system.agent)
        await channel.channel_ready()
        began = time.monotonic()
        load = Load(clients, began + every, seconds)
        await asyncio.gather(
            load.meter(system),
            *(load.cut_short(other, *probe) for probe in enumerate(probes)),
            *(
                load.talk(stream, workload, began + every * number / clients, every)
                for number, stream in enumerate(streams)
            ),
        )
    await for_each(streams + held, ConverseStream.close)
    return load
