"""The store in one SQLite file, locked to one process.

Reads and small inserts take microseconds and run on the event loop: in a thread, each row would
wait its turn for the interpreter. Only what waits for the disk goes to the writer's thread.

apsw brings a current SQLite. The older ones that come with Python leave copies of moved rows in
their pages even under secure_delete, so that a deleted session could still be read from the file.
"""

import asyncio
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from operator import attrgetter
from pathlib import Path
from typing import Any, TypeVar

import apsw
import filelock

from session_service.store.grouping import GroupCommit
from session_service.store.interface import (
    PAGE_BYTES,
    PAGE_ROWS,
    Key,
    Listed,
    Row,
    Stored,
    StoredReceipt,
    StoreError,
    Write,
    id_hash,
)
from session_service.store.sqlite_schema import migrate
from turnkeeper.errors import SetupError

T = TypeVar("T")

OF_SESSION = "namespace = ? AND session_id = ?"
# Another program that holds the write lock must not hold the event loop too.
BUSY_MILLISECONDS = 50


class SqliteStore:
    def __init__(self, path: Path) -> None:
        with ExitStack() as stack:
            try:
                path = path.resolve()
                # Conversations are private. SQLite gives its other files the same mode.
                os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
                stack.enter_context(filelock.FileLock(f"{path}.lock", blocking=False))
                self._writer = stack.enter_context(closing(_connect(path)))
                migrate(self._writer, str(path))
                self._reader = stack.enter_context(closing(_connect(path)))
                # A crash may have come between an erase and its scrub.
                self._scrub()
                found = self._reader.execute(
                    "SELECT namespace, session_id FROM sessions WHERE has_work"
                )
                self._unattended = {Key(*row) for row in found}
            except filelock.Timeout:
                raise SetupError(
                    f"the store {path} is locked by another session service:"
                    " stop that one, or give --store another path"
                ) from None
            except OSError as error:
                raise SetupError(f"cannot open the store {path}: {error.strerror}") from None
            except apsw.Error as error:
                raise SetupError(f"cannot open the store {path}: {error}") from None
            self._thread = stack.enter_context(ThreadPoolExecutor(1, "store"))
            self._resources = stack.pop_all()
        self._writing = asyncio.Lock()
        self._group = GroupCommit(self._transact, attrgetter("size"))
        self.replicas: frozenset[str] = frozenset()
        self.on_claims_lost: Callable[[], None] = lambda: None
        self._write_failed = False

    async def claim(self, key: Key) -> Stored:
        stored = await self.peek(key)
        if stored.snapshot is not None:
            sql = f"SELECT number, letter FROM outbox WHERE {OF_SESSION} ORDER BY number"
            stored.letters = dict(self._fetch(sql, *key))
        self._unattended.discard(key)
        return stored

    def release(self, key: Key, has_work: bool) -> None:
        if has_work:
            self._unattended.add(key)

    async def unattended(self) -> list[Key]:
        return list(self._unattended)

    async def commit(self, write: Write) -> None:
        await self._group.commit(write)

    async def erase(self, key: Key, base_seq: int) -> None:
        # A long log goes in slices, so that other sessions can commit in between.
        is_gone = False
        while not is_gone:
            async with self._writing:
                is_gone = await self._in_thread(self._erase_slice, key, base_seq)
        # A backup that is reading the file can hold the old pages in the write-ahead log.
        while True:
            async with self._writing:
                if await self._in_thread(self._scrub):
                    return
            await asyncio.sleep(0.5)

    async def peek(self, key: Key) -> Stored:
        with _translated("read"), self._reader:
            sql = f"SELECT snapshot, snapshot_seq FROM sessions WHERE {OF_SESSION}"
            for snapshot, seq in self._fetch(sql, *key):
                sql = f"SELECT seq, event, private FROM events WHERE {OF_SESSION} AND seq > ?"
                tail = self._fetch(f"{sql} ORDER BY seq", *key, seq)
                return Stored(snapshot, [Row(*row) for row in tail])
            sql = "SELECT base_seq FROM tombstones WHERE namespace = ? AND id_hash = ?"
            found = self._fetch(sql, key.namespace, id_hash(key))
        return Stored(base_seq=found[0][0] if found else 0)

    async def read(self, key: Key, after_seq: int, through_seq: int) -> list[Row]:
        # Whoever reads page after page lets others run in between.
        await asyncio.sleep(0)
        sql = (
            f"SELECT seq, event, private FROM events WHERE {OF_SESSION}"
            " AND seq > ? AND seq <= ? ORDER BY seq LIMIT ?"
        )
        rows, size = [], 0
        with _translated("read"), closing(self._reader.cursor()) as cursor:
            for row in cursor.execute(sql, (*key, after_seq, through_seq, PAGE_ROWS)):
                rows.append(Row(*row))
                size += len(row[1]) + len(row[2])
                if size >= PAGE_BYTES:
                    break
        return rows

    async def receipt(self, key: Key, request_id: str) -> StoredReceipt | None:
        sql = f"SELECT fingerprint, receipt FROM receipts WHERE {OF_SESSION} AND request_id = ?"
        found = self._fetch(sql, *key, request_id)
        return StoredReceipt(request_id, *found[0]) if found else None

    async def newest(self, namespace: str, before: int, limit: int) -> list[Listed]:
        sql = (
            "SELECT place, session_id FROM sessions WHERE namespace = ? AND place < ?"
            " ORDER BY place DESC LIMIT ?"
        )
        page, size = [], 0
        for place, session_id in self._fetch(sql, namespace, before, limit):
            key = Key(namespace, session_id)
            page.append(Listed(place, key, await self.peek(key)))
            size += len(page[-1].stored.snapshot or b"")
            if size >= PAGE_BYTES:
                break
        return page

    async def children(self, key: Key) -> list[Key]:
        sql = "SELECT session_id FROM sessions WHERE namespace = ? AND parent = ? AND parent != ''"
        return [Key(key.namespace, child) for (child,) in self._fetch(sql, *key)]

    def dump(self, table: str, columns: str) -> Iterator[Any]:
        """Every row of a table, one at a time."""
        with _translated("read"), closing(self._reader.cursor()) as cursor:
            yield from cursor.execute(f"SELECT {columns} FROM {table}")

    async def healthy(self) -> bool:
        """After a failed write, try one of our own, since a balancer may send no more."""
        if self._write_failed:
            async with self._writing:
                self._write_failed = not await self._in_thread(self._can_write)
        return not self._write_failed

    async def close(self) -> None:
        await self._group.finish()
        self._resources.close()

    def _fetch(self, sql: str, *values: str | int | bytes) -> list[Any]:
        with _translated("read"):
            return self._reader.execute(sql, values).fetchall()

    async def _in_thread(self, work: Callable[..., T], *arguments: object) -> T:
        with _translated("written"):
            return await asyncio.get_running_loop().run_in_executor(self._thread, work, *arguments)

    async def _transact(self, writes: list[Write]) -> None:
        async with self._writing:
            try:
                if sum(len(row.event) for write in writes for row in write.rows) > PAGE_BYTES:
                    await self._in_thread(self._stage, writes)
                else:
                    with _translated("written"):
                        self._stage(writes)
                await self._in_thread(self._writer.execute, "COMMIT")
            except StoreError:
                self._write_failed = True
                if self._writer.in_transaction:
                    self._writer.execute("ROLLBACK")
                raise
            self._write_failed = False

    def _stage(self, writes: list[Write]) -> None:
        db = self._writer
        db.execute("BEGIN IMMEDIATE")
        for write in writes:
            key = write.key
            if write.creates:
                db.execute(
                    "INSERT INTO sessions VALUES (NULL, ?, ?, ?, ?, ?, ?)",
                    (*key, write.parent, write.has_work, write.last_seq, write.snapshot),
                )
            elif write.snapshot is not None:
                db.execute(
                    "UPDATE sessions SET has_work = ?, snapshot_seq = ?, snapshot = ?"
                    f" WHERE {OF_SESSION}",
                    (write.has_work, write.last_seq, write.snapshot, *key),
                )
            else:
                db.execute(
                    f"UPDATE sessions SET has_work = ? WHERE {OF_SESSION} AND has_work != ?",
                    (write.has_work, *key, write.has_work),
                )
            for row in write.rows:
                db.execute("INSERT INTO events VALUES (?, ?, ?, ?, ?)", (*key, *row))
            for receipt in write.receipts:
                db.execute("INSERT INTO receipts VALUES (?, ?, ?, ?, ?)", (*key, *receipt))
            for letter in write.letters.items():
                db.execute("INSERT INTO outbox VALUES (?, ?, ?, ?)", (*key, *letter))
            for number in write.delivered:
                db.execute(f"DELETE FROM outbox WHERE {OF_SESSION} AND number = ?", (*key, number))

    def _erase_slice(self, key: Key, base_seq: int) -> bool:
        with self._writer as db:
            # Letters go first, since they may refer to events.
            db.execute(f"DELETE FROM outbox WHERE {OF_SESSION}", key)
            for table, column in ("receipts", "request_id"), ("events", "seq"):
                first = f"SELECT {column} FROM {table} WHERE {OF_SESSION} ORDER BY 1 LIMIT ?"
                sql = f"DELETE FROM {table} WHERE {OF_SESSION} AND {column} IN ({first})"
                db.execute(sql, (*key, *key, PAGE_ROWS))
                if db.changes() == PAGE_ROWS:
                    return False
            db.execute(f"DELETE FROM sessions WHERE {OF_SESSION}", key)
            db.execute(
                "INSERT OR REPLACE INTO tombstones VALUES (?, ?, ?)",
                (key.namespace, id_hash(key), base_seq),
            )
        return True

    def _scrub(self) -> bool:
        """Empty the write-ahead log, which holds old copies of erased pages."""
        busy, _, _ = self._writer.pragma("wal_checkpoint", "TRUNCATE")
        return not busy

    def _can_write(self) -> bool:
        try:
            self._writer.pragma("user_version", self._writer.pragma("user_version"))
        except apsw.Error:
            return False
        return True


def _connect(path: Path) -> apsw.Connection:
    db = apsw.Connection(str(path))
    db.set_busy_timeout(BUSY_MILLISECONDS)
    db.pragma("synchronous", "FULL")
    db.pragma("secure_delete", "ON")
    return db


@contextmanager
def _translated(verb: str) -> Iterator[None]:
    try:
        yield
    except apsw.Error as error:
        raise StoreError(f"The store cannot be {verb}: {error}.") from error
