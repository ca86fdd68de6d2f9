"""Replicas on one database, with the client and the held tools of the session tests."""

import asyncio
import contextlib

import grpc

from tests.session.rig import Chat
from tests.store.writes import query
from turnkeeper.testing import Service


class Cluster:
    """Starts replicas on the agent and the settings of a pair, whose own session service idles."""

    def __init__(self, pair, url):
        self.pair, self.model, self.url = pair, pair.model, url
        self._stack = contextlib.AsyncExitStack()
        self._services = []

    def replica(self, store=None, *, agent=None, config=None, env=None, wait=True):
        service = Service.session(
            agent or self.pair.agent.address,
            store or self.url,
            config=config or self.pair.config,
            env=env,
        )
        self._services.append(service)
        self._stack.callback(service.close)
        return service.start(wait=wait)

    def replicas(self, *stores, **options):
        """Started side by side. None stands for the cluster's own URL."""
        services = [self.replica(store, wait=False, **options) for store in stores]
        for service in services:
            service.wait_ready()
        return services

    def chat(self, replica, session_id=None):
        chat = Chat(replica.address, session_id)
        self._stack.push_async_callback(chat.channel.close)
        return chat

    async def owner_of(self, session_id):
        found = await query(
            self.url,
            "SELECT address FROM turnkeeper.claims JOIN turnkeeper.leases USING (epoch)"
            " WHERE session_id = $1",
            session_id,
        )
        return found[0][0] if found else None

    async def close(self):
        print(*(service.log[-3000:] for service in self._services), sep="---\n")
        await self._stack.aclose()


async def repeated(call, failures=None):
    """Repeat a call while it is UNAVAILABLE, as clients are told to."""
    async with asyncio.timeout(60):
        while True:
            try:
                return await call()
            except grpc.aio.AioRpcError as error:
                if error.code() != grpc.StatusCode.UNAVAILABLE:
                    raise
                if failures is not None:
                    failures.append(error.details())
            await asyncio.sleep(0.05)
