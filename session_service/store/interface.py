"""What the session service asks of a database. The store never looks inside the bytes."""

from typing import NamedTuple, Protocol

from msgspec import Struct

from session_service.errors import Unavailable


class Key(NamedTuple):
    namespace: str
    session_id: str


class Row(NamedTuple):
    seq: int
    event: bytes
    private: bytes


class StoredReceipt(NamedTuple):
    request_id: str
    fingerprint: bytes
    receipt: bytes


class Stored(Struct):
    """A session's latest snapshot and the events after it."""

    # None if there is no such session.
    snapshot: bytes | None = None
    tail: list[Row] = []
    letters: dict[int, bytes] = {}
    # For a deleted session: what `erase` was told to keep.
    base_seq: int = 0


class Write(Struct):
    """One step of one session. All of it is committed, or none."""

    key: Key
    # The session is new. Such a write has a snapshot.
    creates: bool = False
    parent: str = ""
    snapshot: bytes | None = None
    last_seq: int = 0
    has_work: bool = False
    rows: list[Row] = []
    receipts: list[StoredReceipt] = []
    letters: dict[int, bytes] = {}
    delivered: list[int] = []


class StoreError(Unavailable):
    """The store failed. A write that fails so may have been committed all the same."""


class Store(Protocol):
    async def claim(self, key: Key) -> Stored:
        """Become the one writer of a session, which need not exist, and load it."""

    def release(self, key: Key, has_work: bool) -> None:
        """Give a claim up. A session that may have work is then `unattended`."""

    async def unattended(self) -> list[Key]:
        """The sessions that have work and no writer."""

    async def commit(self, write: Write) -> None:
        """Return once the write is durable."""

    async def erase(self, key: Key, base_seq: int) -> None:
        """Remove a claimed session, and keep only base_seq, under a hash of its key."""

    async def peek(self, key: Key) -> Stored:
        """Load a session without its letters, whoever has claimed it."""

    async def read(self, key: Key, after_seq: int, through_seq: int) -> list[Row]:
        """The first events in that range: at least one, and about PAGE_BYTES at most."""

    async def receipt(self, key: Key, request_id: str) -> StoredReceipt | None: ...

    async def newest(self, namespace: str, before: int, limit: int) -> list[tuple[int, Key]]:
        """Sessions with their places in the order of creation, from the newest below `before`."""

    async def children(self, key: Key) -> list[Key]: ...

    async def healthy(self) -> bool: ...

    async def close(self) -> None: ...


PAGE_BYTES = 1024 * 1024
PAGE_ROWS = 1000
