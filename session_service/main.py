"""Starting and stopping the session service."""

import asyncio
import logging
import socket
from contextlib import AsyncExitStack
from pathlib import Path

from session_service import letters, metrics
from session_service.agents import Agents
from session_service.errors import Unavailable
from session_service.peers import Peers
from session_service.servicer import SERVICE, Servicer
from session_service.sessions import Sessions
from session_service.store.locations import open_store
from session_service.webhooks import Webhooks
from turnkeeper.security import Security
from turnkeeper.serving import Listener, run_service
from turnkeeper.settings import Settings, load_settings

log = logging.getLogger(__name__)

SWEEP_SECONDS = 0.25
# For the last answers to reach clients that are reading.
STOP_GRACE_SECONDS = 0.5


def run(
    listen: str, agent: str, store: str, config: Path | None, advertise: str, security: Security
) -> None:
    settings = load_settings(config)
    run_service("turnkeeper-session", _serve(listen, agent, store, settings, advertise, security))


async def _serve(
    listen: str, agent: str, location: str, settings: Settings, advertise: str, security: Security
) -> None:
    async with AsyncExitStack() as stack:
        webhooks = Webhooks(settings.routes)
        stack.push_async_callback(webhooks.close)
        listener = Listener(listen, security, settings.limits, guarded=bool(security.tokens))
        address = advertise or _reachable(listener.address)
        store = await open_store(location, address, settings.limits.dead_peer_seconds)
        stack.push_async_callback(store.close)
        agents = Agents(agent, security, settings.limits)
        stack.push_async_callback(agents.close)
        peers = Peers(security, settings.limits)
        stack.push_async_callback(peers.close)
        sessions = Sessions(settings, store, agents, webhooks, peers, address)
        metrics.watch(sessions.states, settings.agents)
        letters.serve(listener.server, peers, sessions.receive)
        Servicer(sessions).add_to(listener.server, security)

        await listener.start([SERVICE.full_name, letters.SERVICE])
        stack.push_async_callback(listener.stop, STOP_GRACE_SECONDS)
        stack.callback(sessions.close)
        sweeper = asyncio.create_task(_sweep(sessions, listener))
        await listener.until_signal()
        sweeper.cancel()
        await sessions.drain()


async def _sweep(sessions: Sessions, listener: Listener) -> None:
    serving = True
    while True:
        sessions.cool()
        try:
            healthy = await sessions.store.healthy()
            if healthy:
                await sessions.recover()
        except Unavailable:
            healthy = False
        if healthy != serving:
            serving = healthy
            log.warning("the store works again" if healthy else "the store is failing")
            await listener.set_serving(healthy)
        await asyncio.sleep(SWEEP_SECONDS)


def _reachable(address: str) -> str:
    host, _, port = address.rpartition(":")
    return f"{socket.gethostname()}:{port}" if host in ("0.0.0.0", "[::]") else address
