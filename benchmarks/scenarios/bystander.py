"""Another client, in a process of its own, so that it never waits for the driver."""

import asyncio
import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from subprocess import PIPE
from threading import Thread

import grpc

from benchmarks.rig import ROOT
from benchmarks.scenarios.driving import asking, check_outcome, expect, new_id
from benchmarks.systems.turnkeeper import Turnkeeper
from benchmarks.workloads import HELLO
from turnkeeper.testing.service import clean_environment
from turnkeeper.v1.session_service_pb2_grpc import SessionServiceStub

PAUSE_SECONDS = 0.01


@asynccontextmanager
async def bystander(system: Turnkeeper) -> AsyncIterator[list[float]]:
    """Once the block has ended, the list holds the milliseconds of each turn that it ran."""
    command = sys.executable, "-m", __name__, system.session.address
    process = await asyncio.create_subprocess_exec(
        *command, stdin=PIPE, stdout=PIPE, cwd=ROOT, env=clean_environment()
    )
    assert process.stdout
    await process.stdout.readline()
    delays: list[float] = []
    try:
        yield delays
    finally:
        output, _ = await process.communicate(b"\n")
    expect(process.returncode, 0, "the other client's exit status")
    delays += map(float, output.split())


def main(address: str) -> None:
    stub = SessionServiceStub(grpc.insecure_channel(address))

    def turn() -> float:
        began = time.monotonic()
        check_outcome(stub.Ask(asking(new_id(), HELLO)).outcome, HELLO)
        return 1000 * (time.monotonic() - began)

    listener = Thread(target=sys.stdin.readline, daemon=True)
    listener.start()
    print(turn(), flush=True)
    delays = [turn()]
    while listener.is_alive():
        time.sleep(PAUSE_SECONDS)
        delays.append(turn())
    print(*delays)


if __name__ == "__main__":
    main(sys.argv[1])
