"""Two replicas and one agent on one database."""

import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

import asyncpg
import grpc

from benchmarks.rig import Rig
from benchmarks.systems.turnkeeper import CONFIG, ConverseStream, Turnkeeper, start_turnkeeper
from benchmarks.workloads import HELLO
from turnkeeper.testing import Service
from turnkeeper.transport import open_channel


class Forwarded(Turnkeeper):
    """The second replica, with sessions that the first one owns."""

    def __init__(self, channel: grpc.aio.Channel, replica: Service, owner: Turnkeeper) -> None:
        super().__init__(channel, replica, owner.agent)
        self._owner = owner
        self.pids = [replica.pid, *owner.pids]

    async def open(self, session_id: str = "") -> ConverseStream:
        return await super().open(session_id or await self.begin_at_owner())

    async def begin_at_owner(self) -> str:
        conversation = await self._owner.open(uuid.uuid4().hex)
        await conversation.turn(HELLO)
        await conversation.close()
        return conversation.session_id


@dataclass
class Replicas:
    rig: Rig
    first: Turnkeeper
    second: Forwarded
    database: asyncpg.Connection


@asynccontextmanager
async def start_replicas(rig: Rig, url: str) -> AsyncIterator[Replicas]:
    async with start_turnkeeper(rig, store=url) as first:
        replica = Service.session(first.agent.address, url, config=CONFIG)
        database = await asyncpg.connect(url)
        try:
            with rig.on_server_core():
                replica.start()
            async with open_channel(replica.address) as channel:
                yield Replicas(rig, first, Forwarded(channel, replica, first), database)
        finally:
            database.terminate()
            replica.close()
