"""What the session service asks of a database. The store never looks inside the bytes."""

from collections.abc import Callable
from hashlib import sha256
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


class Listed(NamedTuple):
    # In the order of creation.
    place: int
    key: Key
    stored: Stored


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

    @property
    def size(self) -> int:
        return len(self.snapshot or b"") + sum(len(r.event) + len(r.private) for r in self.rows)


class StoreError(Unavailable):
    """The store failed. A write that fails so may have been committed all the same."""


class Unreachable(StoreError):
    """The failure is of the store as a whole, so no other session would fare better."""


class Elsewhere(Unavailable):
    """Another replica has the session. `owner` is its address, or empty while that is settled."""

    def __init__(self, key: Key, owner: str) -> None:
        super().__init__("The session is with another replica. Repeat the call.")
        self.key, self.owner = key, owner


class Store(Protocol):
    # The addresses of the processes that share the store, as of the last call of `unattended`.
    replicas: frozenset[str]
    # Called when all of this process's claims have become void.
    on_claims_lost: Callable[[], None]

    async def claim(self, key: Key) -> Stored:
        """Become the one writer of a session, which need not exist, and load it.

        Raises Elsewhere if it has one. Each claim that returns needs its own `release`.
        """

    def release(self, key: Key, has_work: bool) -> None:
        """Give a claim up. A session that may have work is then `unattended`."""

    async def unattended(self) -> list[Key]:
        """Sessions that have work and no writer: all of them, or a thousand or so."""

    async def commit(self, write: Write) -> None:
        """Return once the write is durable."""

    async def erase(self, key: Key, base_seq: int) -> None:
        """Remove a claimed session, and keep only base_seq, under a hash of its key."""

    async def peek(self, key: Key) -> Stored:
        """Load a session without its letters, whoever has claimed it."""

    async def read(self, key: Key, after_seq: int, through_seq: int) -> list[Row]:
        """The first events in that range: at least one, and about PAGE_BYTES at most."""

    async def receipt(self, key: Key, request_id: str) -> StoredReceipt | None: ...

    async def newest(self, namespace: str, before: int, limit: int) -> list[Listed]:
        """The newest sessions below a place: one if there is any, and about PAGE_BYTES at most."""

    async def children(self, key: Key) -> list[Key]: ...

    async def healthy(self) -> bool: ...

    async def close(self) -> None: ...


PAGE_BYTES = 1024 * 1024
PAGE_ROWS = 1000


def id_hash(key: Key) -> bytes:
    return sha256(key.session_id.encode()).digest()
