"""The other replicas: connections to them, and which sessions they were last seen to own."""

import asyncio
import logging
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager

import grpc

from session_service.errors import Unavailable
from session_service.store.interface import Key
from turnkeeper.limits import Limits
from turnkeeper.security import Security
from turnkeeper.transport import open_channel

log = logging.getLogger(__name__)

Code = grpc.StatusCode
State = grpc.ChannelConnectivity

MOST_REMEMBERED = 50_000
OPTIONS = [("grpc.enable_retries", 0), ("grpc.enable_http_proxy", 0)]
OWNER_IS_GONE = "The replica that has this session cannot serve it now. Repeat the call."
# gRPC's own words for these would show clients internal addresses.
BROKEN = (Code.UNAVAILABLE, Code.CANCELLED, Code.INTERNAL, Code.UNAUTHENTICATED)
# The trailer of a forwarded call for which the replica did nothing.
NOT_MINE = ("turnkeeper-not-mine", "1")


class NotDelivered(Unavailable):
    """The other replica did nothing for the call, so even one without an id can be repeated."""


class Peers:
    def __init__(self, security: Security, limits: Limits) -> None:
        self.security, self._limits = security, limits
        self._channels: dict[str, grpc.aio.Channel] = {}
        self._owners: OrderedDict[Key, str] = OrderedDict()
        self._living: frozenset[str] = frozenset()
        self._warned_of: set[str] = set()

    def owner_of(self, key: Key) -> str | None:
        """A guess that saves a query. A replica that is guessed wrongly says so."""
        owner = self._owners.get(key)
        return owner if owner in self._living else None

    def remember(self, key: Key, owner: str) -> None:
        self._owners[key] = owner
        self._owners.move_to_end(key)
        if len(self._owners) > MOST_REMEMBERED:
            self._owners.popitem(last=False)

    def forget(self, key: Key) -> None:
        self._owners.pop(key, None)

    async def keep_only(self, living: frozenset[str]) -> None:
        """End the calls to replicas whose leases have ended. A frozen one would hold them."""
        gone, self._living = self._living - living, living
        for address in gone:
            self._warned_of.discard(address)
            if channel := self._channels.pop(address, None):
                await channel.close()

    async def close(self) -> None:
        while self._channels:
            await self._channels.popitem()[1].close()

    async def connected(self, address: str) -> grpc.aio.Channel:
        channel = self._channels.get(address)
        if channel is None:
            seconds = self._limits.dead_peer_seconds
            channel = open_channel(address, self.security.tls, seconds, OPTIONS)
            self._channels[address] = channel
        while (state := channel.get_state(try_to_connect=True)) != State.READY:
            if state in (State.IDLE, State.CONNECTING):
                await channel.wait_for_state_change(state)
            else:
                self._warn(address, "cannot be reached: it is down, or --advertise or TLS is wrong")
                raise NotDelivered(OWNER_IS_GONE)
        return channel

    @contextmanager
    def calling(self, key: Key, address: str) -> Iterator[None]:
        """Turns a call's failure into Unavailable, unless it is the session's own answer."""
        self.remember(key, address)
        try:
            try:
                yield
            except grpc.aio.AioRpcError as error:
                if error.code() not in BROKEN:
                    raise
                if error.code() == Code.UNAUTHENTICATED:
                    self._warn(address, "refuses this one: give both the same TURNKEEPER_SECRET")
                untouched = NOT_MINE in tuple(error.trailing_metadata() or ())
                raise (NotDelivered if untouched else Unavailable)(OWNER_IS_GONE) from None
            except (asyncio.CancelledError, grpc.aio.UsageError):
                # So it is that gRPC ends the calls of a channel that has been closed.
                task = asyncio.current_task()
                if task is None or task.cancelling():
                    raise
                raise Unavailable(OWNER_IS_GONE) from None
        except Unavailable:
            self.forget(key)
            raise

    def _warn(self, address: str, words: str) -> None:
        if address not in self._warned_of:
            self._warned_of.add(address)
            log.warning("the replica at %s %s", address, words)
