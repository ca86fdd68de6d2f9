"""Copying an SQLite store into PostgreSQL, in one transaction."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import asyncpg

from session_service.store.interface import StoreError
from session_service.store.locations import is_postgres
from session_service.store.postgres import schema
from session_service.store.postgres.connections import FAILURES, connect_at_start
from session_service.store.sqlite import SqliteStore
from turnkeeper.errors import SetupError

CONNECT_SECONDS = 10
COLUMNS = {
    "sessions": "has_work, place, namespace, session_id, parent, snapshot_seq, snapshot",
    "events": "namespace, session_id, seq, event, private",
    "receipts": "namespace, session_id, request_id, fingerprint, receipt",
    "outbox": "namespace, session_id, number, letter",
    "tombstones": "namespace, id_hash, base_seq",
}
FINISH = """
    INSERT INTO turnkeeper.claims
    SELECT namespace, session_id, 0 FROM turnkeeper.sessions WHERE has_work;
    SELECT setval(pg_get_serial_sequence('turnkeeper.sessions', 'place'), max(place))
    FROM turnkeeper.sessions;
    ANALYZE turnkeeper.sessions, turnkeeper.events, turnkeeper.receipts;
"""


async def copy(source: str, target: str) -> dict[str, int]:
    """The number of rows in each table."""
    if is_postgres(source) or not is_postgres(target):
        raise SetupError("give the SQLite file first, and then a postgresql:// URL")
    path = Path(source)
    if not path.is_file() or not path.stat().st_size:
        raise SetupError(f"there is no store at {path}")
    # It takes the session service's lock, so nothing is written while the copy is made.
    store = SqliteStore(path)
    try:
        connection = await connect_at_start(target, CONNECT_SECONDS)
        try:
            return await _copy(store, connection)
        finally:
            connection.terminate()
    except (StoreError, *FAILURES) as error:
        cause = getattr(error, "message", None) or error
        raise SetupError(f"the copy failed, and can be run again: {cause}") from None
    finally:
        await store.close()


async def _copy(store: SqliteStore, connection: asyncpg.Connection) -> dict[str, int]:
    await connection.execute("BEGIN")
    # A replica that starts from here on waits until the copy is whole.
    await schema.migrate(connection)
    await _check_unused(connection)
    counts = {}
    for table, columns in COLUMNS.items():
        rows = store.dump(table, columns)
        status = await connection.copy_records_to_table(
            table,
            schema_name="turnkeeper",
            columns=columns.split(", "),
            records=_with_booleans(rows) if table == "sessions" else rows,
        )
        counts[table] = int(status.split()[-1])
    await connection.execute(FINISH)
    await connection.execute("COMMIT")
    return counts


async def _check_unused(connection: asyncpg.Connection) -> None:
    await connection.execute("SELECT turnkeeper.end_leases('{}')")
    if address := await connection.fetchval("SELECT address FROM turnkeeper.leases"):
        raise SetupError(f"the session service at {address} uses that database: stop it first")
    for table in COLUMNS:
        if await connection.fetchval(f"SELECT EXISTS (SELECT FROM turnkeeper.{table})"):
            raise SetupError(f"that database already holds {table}: copy into an empty one")


def _with_booleans(sessions: Iterator[Any]) -> Iterator[tuple[Any, ...]]:
    return ((bool(has_work), *rest) for has_work, *rest in sessions)
