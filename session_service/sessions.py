"""The sessions in memory: loading, recovering and letting go of them."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from session_service import admission, letters
from session_service.agents import Agents
from session_service.core import effects, inputs
from session_service.core.state import State
from session_service.errors import NO_LEASE, SHUTTING_DOWN, Leaving, Unavailable
from session_service.peers import Peers
from session_service.session import Session
from session_service.store.interface import Elsewhere, Key, Store
from session_service.webhooks import Webhooks
from turnkeeper.settings import Settings
from turnkeeper.v1.session_service_pb2 import StopRequest

# A session that was used lately is likely to be used again, and loading costs its history.
WARM_SECONDS = 60
WARM_SESSIONS = 1000
WARM_BYTES = 64 * 1024 * 1024


class Sessions:
    def __init__(
        self,
        settings: Settings,
        store: Store,
        agents: Agents,
        webhooks: Webhooks,
        peers: Peers,
        address: str,
    ) -> None:
        self.settings, self.store, self.address = settings, store, address
        self.agents, self.webhooks, self.peers = agents, webhooks, peers
        self._loaded: dict[Key, Session] = {}
        self._last_used: OrderedDict[Key, float] = OrderedDict()
        self._draining = False
        store.on_claims_lost = self._abandon

    @asynccontextmanager
    async def use(self, key: Key) -> AsyncIterator[Session]:
        """The session, which need not exist. It stays in memory until the block ends.

        Raises Elsewhere, before the block, if another replica has it.
        """
        if key not in self._loaded and (owner := self.peers.owner_of(key)):
            raise Elsewhere(key, owner)
        session = self._get(key)
        session.users += 1
        try:
            await session.loaded()
            try:
                yield session
            finally:
                if not session.state.create_time and session.users == 1:
                    asyncio.get_running_loop().call_soon(session.cool)
        finally:
            session.users -= 1
            self.touch(key)

    async def deliver(self, namespace: str, letter: effects.SessionLetter) -> None:
        try:
            await self.receive(namespace, letter)
        except Elsewhere as place:
            await letters.send(self.peers, place, letter)

    async def receive(self, namespace: str, letter: effects.SessionLetter) -> None:
        async with self.use(Key(namespace, letter.to)) as session:
            match letter:
                case effects.StartChild():
                    command = inputs.Command(
                        letter.request, letter.trace, letter.parent, letter.call_id
                    )
                    await self._obey(session, command)
                case effects.StopChild():
                    await self._obey(
                        session, inputs.Command(StopRequest(request_id=letter.request_id))
                    )
                case effects.AnswerParent():
                    answered = inputs.ChildAnswered(letter.call_id, letter.output)
                    await asyncio.shield(session.take(answered))
                case effects.DeleteChild():
                    await session.delete()

    def states(self) -> list[State]:
        """Safe to call from another thread."""
        return [session.state for session in list(self._loaded.values()) if session.claimed]

    def touch(self, key: Key) -> None:
        if key in self._loaded:
            self._last_used[key] = time.monotonic()
            self._last_used.move_to_end(key)

    def forget(self, key: Key) -> None:
        del self._loaded[key]
        self._last_used.pop(key, None)

    async def recover(self) -> None:
        """Take up the sessions whose work nobody is doing."""
        for key in await self.store.unattended():
            self._get(key)
        await self.peers.keep_only(self.store.replicas)

    def cool(self) -> None:
        last_used, too_old = self._last_used, time.monotonic() - WARM_SECONDS
        size = sum(self._loaded[key].history_bytes for key in last_used)
        while last_used:
            key, used = next(iter(last_used.items()))
            if used > too_old and len(last_used) <= WARM_SESSIONS and size <= WARM_BYTES:
                break
            del last_used[key]
            size -= self._loaded[key].history_bytes
            self._loaded[key].cool()

    async def drain(self) -> None:
        """Start nothing new, and give running tools and tasks their time to finish."""
        self._draining = True
        with suppress(TimeoutError):
            async with asyncio.timeout(self.settings.limits.drain_seconds):
                await asyncio.gather(*(session.leave() for session in self._loaded.values()))

    def close(self) -> None:
        self._draining = True
        self._abandon(SHUTTING_DOWN)

    def _abandon(self, words: str = NO_LEASE) -> None:
        for session in list(self._loaded.values()):
            session.discard(Unavailable(words))

    def _get(self, key: Key) -> Session:
        session = self._loaded.get(key)
        if session is None:
            if self._draining:
                raise Leaving(SHUTTING_DOWN)
            session = self._loaded[key] = Session(key, self)
        return session

    async def _obey(self, session: Session, command: inputs.Command) -> None:
        await session.command(command, await admission.admit(command.request, self.settings))
