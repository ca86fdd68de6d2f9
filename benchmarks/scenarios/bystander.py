"""Another client, in a process of its own, so that it never waits for the driver."""

import asyncio
import json
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from subprocess import PIPE

from benchmarks.rig import ROOT
from benchmarks.scenarios.driving import asking, check_outcome, expect, new_id
from benchmarks.systems.turnkeeper import ConverseStream, Turnkeeper
from benchmarks.workloads import HELLO
from turnkeeper.testing.service import clean_environment
from turnkeeper.transport import open_channel
from turnkeeper.v1.session_service_pb2_grpc import SessionServiceStub

PAUSE_SECONDS = 0.02


@dataclass
class Delays:
    """The milliseconds of each of its turns."""

    on_a_stream: list[float] = field(default_factory=list)
    by_ask: list[float] = field(default_factory=list)


@asynccontextmanager
async def bystander(system: Turnkeeper) -> AsyncIterator[Delays]:
    """It runs turns throughout the block. The delays are there once that has ended."""
    command = sys.executable, "-m", __name__, system.session.address
    process = await asyncio.create_subprocess_exec(
        *command, stdin=PIPE, stdout=PIPE, cwd=ROOT, env=clean_environment()
    )
    assert process.stdout
    await process.stdout.readline()
    delays = Delays()
    try:
        yield delays
    finally:
        output, _ = await process.communicate(b"\n")
    expect(process.returncode, 0, "the other client's exit status")
    delays.on_a_stream, delays.by_ask = json.loads(output)


async def main(address: str) -> None:
    stub = SessionServiceStub(open_channel(address))
    stream = ConverseStream(stub, new_id())
    await stream.attach()
    await stream.turn(HELLO)
    print("ready", flush=True)
    over = asyncio.create_task(asyncio.to_thread(sys.stdin.readline))

    async def ask() -> None:
        check_outcome((await stub.Ask(asking(new_id(), HELLO))).outcome, HELLO)

    async def repeat(turn: Callable[[], Awaitable[object]]) -> list[float]:
        delays: list[float] = []
        while not (delays and over.done()):
            began = time.monotonic()
            await turn()
            delays.append(1000 * (time.monotonic() - began))
            await asyncio.sleep(PAUSE_SECONDS)
        return delays

    print(json.dumps(await asyncio.gather(repeat(lambda: stream.turn(HELLO)), repeat(ask))))
    await stream.close()


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
