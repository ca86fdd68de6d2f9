"""The store that replicas share. Changes go through the lease, and reads go round it."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self
from uuid import uuid4

from session_service.errors import NO_LEASE
from session_service.store.interface import (
    PAGE_BYTES,
    PAGE_ROWS,
    Elsewhere,
    Key,
    Listed,
    Row,
    Stored,
    StoredReceipt,
    StoreError,
    Unreachable,
    Write,
    id_hash,
)
from session_service.store.postgres import schema
from session_service.store.postgres.changes import Erasure
from session_service.store.postgres.connections import Connections
from session_service.store.postgres.lease import MOST_KNOWN_IDS, Lease
from turnkeeper.errors import SetupError

log = logging.getLogger(__name__)

READERS = 4
# Of limits.dead_peer_seconds. The rest is for noticing the lapse and loading the sessions.
LEASE_SHARE = 0.7
LEAST_QUERY_SECONDS = 2
CLOSE_SECONDS = 1
# Each replica takes a random share, so a dead one's sessions are spread over the living.
MOST_UNATTENDED = 1000
ERASED_AT_ONCE = 1000

OF_SESSION = "namespace = $1 AND session_id = $2"
TAIL = """ARRAY(
    SELECT e FROM turnkeeper.events e
    WHERE (e.namespace, e.session_id) = (s.namespace, s.session_id) AND seq > s.snapshot_seq
    ORDER BY seq
)"""
PEEK = f"""
    SELECT snapshot, {TAIL} AS tail,
        (SELECT base_seq FROM turnkeeper.tombstones WHERE namespace = $1 AND id_hash = $3)
    FROM (SELECT) AS always LEFT JOIN turnkeeper.sessions s ON {OF_SESSION}
"""
READ = f"""
    SELECT seq, event, private FROM (
        SELECT *, sum(length(event) + length(private)) OVER (
            ORDER BY seq ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
        ) AS before
        FROM turnkeeper.events WHERE {OF_SESSION} AND seq > $3 AND seq <= $4
    ) AS page WHERE coalesce(before, 0) < {PAGE_BYTES} ORDER BY seq
"""
NEWEST = f"""
    SELECT place, session_id, snapshot, {TAIL} AS tail FROM (
        SELECT *, sum(length(snapshot)) OVER (ORDER BY place DESC) - length(snapshot) AS before
        FROM turnkeeper.sessions WHERE namespace = $1 AND place > 0 AND place < $2
        ORDER BY place DESC LIMIT $3
    ) AS s WHERE before < {PAGE_BYTES} ORDER BY place DESC
"""
ERASE_OLDEST = f"""
    DELETE FROM turnkeeper.events WHERE {OF_SESSION}
        AND seq < $3::bigint - {ERASED_AT_ONCE}
        AND seq < (SELECT min(seq) FROM turnkeeper.events WHERE {OF_SESSION}) + {ERASED_AT_ONCE}
        AND EXISTS (SELECT FROM turnkeeper.claims WHERE {OF_SESSION} AND epoch = $4)
    RETURNING seq
"""
JOIN = """
    INSERT INTO turnkeeper.leases (address, application_name, expire_time)
    VALUES ($1, $2, clock_timestamp() + make_interval(secs => $3))
    RETURNING epoch, ARRAY(SELECT epoch FROM turnkeeper.leases WHERE address = $1)
"""
END_LEASES = "SELECT turnkeeper.end_leases($1)"
SURVEY = f"""
    SELECT turnkeeper.end_leases($1), ARRAY(SELECT address FROM turnkeeper.leases), ARRAY(
        SELECT c FROM turnkeeper.claims c WHERE epoch = 0 ORDER BY random() LIMIT {MOST_UNATTENDED}
    )
"""


class PostgresStore:
    _lease: Lease

    def __init__(self, url: str, address: str, dead_peer_seconds: float) -> None:
        self.replicas: frozenset[str] = frozenset()
        self.on_claims_lost: Callable[[], None] = lambda: None
        self._address = address
        self._lease_seconds = LEASE_SHARE * dead_peer_seconds
        self._query_seconds = max(LEAST_QUERY_SECONDS, dead_peer_seconds / 2)
        # By this name others find the connection of a writer that has stopped half-way.
        self._name = f"turnkeeper writer {uuid4().hex}"
        self._writer = Connections(url, self._name, 1, self._query_seconds)
        self._readers = Connections(url, "turnkeeper reader", READERS, self._query_seconds)
        self._surveyor = Connections(url, "turnkeeper survey", 1, self._query_seconds)
        # Leases that are known to be over, though they may not have lapsed yet.
        self._over: list[int] = []
        self._request_ids: dict[Key, set[str]] = {}
        self._closing = False

    @classmethod
    async def open(cls, url: str, address: str, dead_peer_seconds: float) -> Self:
        store = cls(url, address, dead_peer_seconds)
        await schema.prepare(url, store._query_seconds)
        try:
            # This process has the address now, so whoever had it before is gone.
            store._over = await store._join()
            await store._surveyor.fetch(END_LEASES, store._over)
        except StoreError as error:
            raise SetupError(f"cannot take a lease in PostgreSQL: {error.__cause__}") from None
        return store

    async def claim(self, key: Key) -> Stored:
        row = await self._lease.claim(key)
        if row["owner"] is not None:
            raise Elsewhere(key, row["owner"])
        ids = row["request_ids"] or ()
        if len(ids) < MOST_KNOWN_IDS:
            self._request_ids[key] = set(ids)
        stored = _stored(row["snapshot"], row["tail"], row["base_seq"])
        stored.letters = {letter[2]: letter[3] for letter in row["letters"] or ()}
        return stored

    def release(self, key: Key, has_work: bool) -> None:
        self._request_ids.pop(key, None)
        self._lease.release(key, has_work)

    async def unattended(self) -> list[Key]:
        ((_, addresses, claims),) = await self._surveyor.fetch(SURVEY, self._over)
        self.replicas = frozenset(addresses)
        return [Key(claim[0], claim[1]) for claim in claims]

    async def commit(self, write: Write) -> None:
        if write.receipts and (ids := self._request_ids.get(write.key)) is not None:
            ids.update(receipt.request_id for receipt in write.receipts)
            if len(ids) >= MOST_KNOWN_IDS:
                del self._request_ids[write.key]
        await self._lease.change(write)

    async def erase(self, key: Key, base_seq: int) -> None:
        # A long log goes in slices, so that no statement holds up other sessions or times out.
        while await self._readers.fetch(ERASE_OLDEST, *key, base_seq, self._lease.epoch):
            pass
        await self._lease.change(Erasure(key, base_seq))

    async def peek(self, key: Key) -> Stored:
        (row,) = await self._read(PEEK, *key, id_hash(key))
        return _stored(*row)

    async def read(self, key: Key, after_seq: int, through_seq: int) -> list[Row]:
        through_seq = min(through_seq, after_seq + PAGE_ROWS)
        return [Row(*row) for row in await self._read(READ, *key, after_seq, through_seq)]

    async def receipt(self, key: Key, request_id: str) -> StoredReceipt | None:
        ids = self._request_ids.get(key)
        if ids is not None and request_id not in ids:
            return None
        sql = (
            "SELECT fingerprint, receipt FROM turnkeeper.receipts"
            f" WHERE {OF_SESSION} AND request_id = $3"
        )
        found = await self._read(sql, *key, request_id)
        return StoredReceipt(request_id, *found[0]) if found else None

    async def newest(self, namespace: str, before: int, limit: int) -> list[Listed]:
        found = await self._read(NEWEST, namespace, before, limit)
        return [
            Listed(place, Key(namespace, session_id), _stored(snapshot, tail, 0))
            for place, session_id, snapshot, tail in found
        ]

    async def children(self, key: Key) -> list[Key]:
        sql = (
            "SELECT session_id FROM turnkeeper.sessions"
            " WHERE namespace = $1 AND parent = $2 AND parent != ''"
        )
        return [Key(key.namespace, child) for (child,) in await self._read(sql, *key)]

    async def healthy(self) -> bool:
        """A replica that has lost its lease takes a new one here."""
        if self._lease.ended:
            try:
                await self._lease.finish()
                await self._join()
            except StoreError:
                return False
        return self._lease.renewing

    async def close(self) -> None:
        self._closing = True
        # If the database cannot be told, the lease lapses by itself.
        with suppress(StoreError, TimeoutError):
            async with asyncio.timeout(CLOSE_SECONDS):
                await self._lease.finish()
                self._lease.end()
                await self._surveyor.fetch(END_LEASES, self._over)
        self._lease.end()
        self._readers.drop_all()
        self._surveyor.drop_all()

    async def _read(self, sql: str, *values: object) -> list[Any]:
        if self._closing:
            raise Unreachable(NO_LEASE)
        # A caller that goes away would otherwise cost a connection.
        reading = asyncio.ensure_future(self._readers.fetch(sql, *values))
        reading.add_done_callback(lambda done: done.cancelled() or done.exception())
        return await asyncio.shield(reading)

    async def _join(self) -> list[int]:
        """Take a new lease. Returns the older ones at this address."""
        asked, seconds = time.monotonic(), self._lease_seconds
        ((epoch, older),) = await self._writer.fetch(JOIN, self._address, self._name, seconds)
        self._lease = Lease(self._writer, epoch, seconds, asked, self._lost)
        return list(older)

    def _lost(self) -> None:
        self._over = [*self._over[-8:], self._lease.epoch]
        self._request_ids.clear()
        if not self._closing:
            log.warning("this replica has lost its lease, and gives up its sessions")
            self.on_claims_lost()


def _stored(snapshot: bytes | None, tail: list[Any] | None, base_seq: int | None) -> Stored:
    if snapshot is None:
        return Stored(base_seq=base_seq or 0)
    return Stored(snapshot, [Row(*row[2:]) for row in tail or ()])
