"""Bounds on what large commands cost while they are being taken in."""

from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from session_service.core.step import Refused
from session_service.errors import Unavailable
from session_service.store.interface import Key, Store
from turnkeeper.limits import Limits
from turnkeeper.transport import UNREAD_BYTES
from turnkeeper.turnstile import Turnstile
from turnkeeper.v1.session_service_pb2 import REFUSAL_REASON_QUEUE_FULL


class Intake:
    """A small command, which costs no more than its call does, is never delayed or refused."""

    def __init__(self, store: Store, limits: Limits) -> None:
        self._store = store
        # Room for an Ask of each message that waits, and of the one that runs.
        self._most_held = limits.waiting_bytes + limits.message_bytes
        self._held: Counter[Key] = Counter()
        self._turnstile = Turnstile(1)

    async def wait_to_parse(self, data: bytes) -> None:
        """Parsing, checking and hashing take milliseconds for each megabyte."""
        if len(data) > UNREAD_BYTES:
            await self._turnstile.enter()

    @asynccontextmanager
    async def holding(self, key: Key, request_id: str, size: int) -> AsyncIterator[None]:
        """A unary call keeps its request in memory until it ends."""
        if size <= UNREAD_BYTES:
            yield
            return
        if self._held[key] > self._most_held:
            words = "The session's open calls are at their limit of bytes (limits.waiting_bytes)."
            # A refusal would tell the sender that its first command was not taken.
            if await self._store.receipt(key, request_id):
                raise Unavailable(f"{words} Repeat the call.")
            raise Refused(REFUSAL_REASON_QUEUE_FULL, f"{words} Try again later.")
        self._held[key] += size
        try:
            yield
        finally:
            self._held[key] -= size
            if not self._held[key]:
                del self._held[key]
