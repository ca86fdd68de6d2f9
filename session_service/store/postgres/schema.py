"""Bringing a database up to the schema in migrations/. Only ever add a file there."""

import asyncio
from importlib.resources import files

import asyncpg

from session_service.store.postgres.connections import FAILURES, connect_at_start, milliseconds
from session_service.store.sqlite_schema import refuse_if_newer
from turnkeeper.errors import SetupError

MIGRATION_LOCK = int.from_bytes(b"TKPRSCHM")
# With the wait for a replica that is migrating.
MIGRATION_SECONDS = 600


async def prepare(url: str, seconds: float) -> None:
    connection = await connect_at_start(url, seconds)
    try:
        async with asyncio.timeout(MIGRATION_SECONDS):
            # A replica that freezes here must not keep the others from starting.
            await connection.execute(
                f"BEGIN; SET LOCAL idle_in_transaction_session_timeout = {milliseconds(seconds)}"
            )
            await migrate(connection)
            await connection.execute("COMMIT")
    except FAILURES as error:
        cause = str(error) or type(error).__name__
        raise SetupError(f"cannot set up the store in PostgreSQL: {cause}") from None
    finally:
        connection.terminate()


async def migrate(connection: asyncpg.Connection) -> None:
    """Call it in a transaction, until whose end no other replica can start."""
    encoding = connection.get_settings().server_encoding
    if encoding not in ("UTF8", "SQL_ASCII"):
        raise SetupError(f"the database's encoding is {encoding}: create it with ENCODING 'UTF8'")
    await connection.execute("SELECT pg_advisory_xact_lock($1)", MIGRATION_LOCK)
    version = await _version(connection)
    folder = files(__package__) / "migrations"
    scripts = sorted(path.name for path in folder.iterdir() if path.name.endswith(".sql"))
    refuse_if_newer("the PostgreSQL store", version, len(scripts))
    for number, name in enumerate(scripts[version:], version + 1):
        await connection.execute((folder / name).read_text(encoding="utf-8"))
        await connection.execute("INSERT INTO turnkeeper.migrations VALUES ($1)", number)


async def _version(connection: asyncpg.Connection) -> int:
    # IF NOT EXISTS would demand the right to create what is there already.
    if not await connection.fetchval("SELECT 1 FROM pg_namespace WHERE nspname = 'turnkeeper'"):
        await connection.execute("CREATE SCHEMA turnkeeper")
    if not await connection.fetchval(
        "SELECT 1 FROM pg_tables WHERE schemaname = 'turnkeeper' AND tablename = 'migrations'"
    ):
        await connection.execute(
            "CREATE TABLE turnkeeper.migrations"
            " (version integer PRIMARY KEY, applied timestamptz NOT NULL DEFAULT now())"
        )
    return await connection.fetchval("SELECT max(version) FROM turnkeeper.migrations") or 0
