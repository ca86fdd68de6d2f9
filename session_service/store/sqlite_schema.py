"""The SQLite schema, and bringing a file up to it."""

import apsw

from turnkeeper.errors import SetupError

APPLICATION_ID = int.from_bytes(b"TKPR")

# Only ever append to this list. A file's user_version counts those that it has had.
MIGRATIONS = [
    """
    CREATE TABLE sessions (
        place INTEGER PRIMARY KEY,
        namespace TEXT NOT NULL,
        session_id TEXT NOT NULL,
        parent TEXT NOT NULL,
        has_work INTEGER NOT NULL,
        snapshot_seq INTEGER NOT NULL,
        snapshot BLOB NOT NULL,
        UNIQUE (namespace, session_id)
    );
    CREATE INDEX sessions_by_place ON sessions (namespace, place);
    CREATE INDEX sessions_by_parent ON sessions (namespace, parent) WHERE parent != '';
    CREATE INDEX sessions_with_work ON sessions (place) WHERE has_work;
    CREATE TABLE events (
        namespace TEXT NOT NULL,
        session_id TEXT NOT NULL,
        seq INTEGER NOT NULL,
        event BLOB NOT NULL,
        private BLOB NOT NULL,
        PRIMARY KEY (namespace, session_id, seq)
    );
    CREATE TABLE receipts (
        namespace TEXT NOT NULL,
        session_id TEXT NOT NULL,
        request_id TEXT NOT NULL,
        fingerprint BLOB NOT NULL,
        receipt BLOB NOT NULL,
        PRIMARY KEY (namespace, session_id, request_id)
    ) WITHOUT ROWID;
    CREATE TABLE outbox (
        namespace TEXT NOT NULL,
        session_id TEXT NOT NULL,
        number INTEGER NOT NULL,
        letter BLOB NOT NULL,
        PRIMARY KEY (namespace, session_id, number)
    );
    CREATE TABLE tombstones (
        namespace TEXT NOT NULL,
        id_hash BLOB NOT NULL,
        base_seq INTEGER NOT NULL,
        PRIMARY KEY (namespace, id_hash)
    ) WITHOUT ROWID;
    """,
]


def migrate(db: apsw.Connection, name: str) -> None:
    owner = db.pragma("application_id")
    version = db.pragma("user_version")
    if owner != APPLICATION_ID and db.execute("SELECT 1 FROM sqlite_schema").fetchall():
        raise SetupError(f"{name} is another program's database: give --store a path of its own")
    refuse_if_newer(name, version, len(MIGRATIONS))
    db.pragma("journal_mode", "WAL")
    for number, script in enumerate(MIGRATIONS[version:], version + 1):
        db.execute(
            f"BEGIN; {script} PRAGMA application_id = {APPLICATION_ID};"
            f" PRAGMA user_version = {number}; COMMIT;"
        )


def refuse_if_newer(name: str, version: int, known: int) -> None:
    if version > known:
        raise SetupError(
            f"{name} was written by a newer Turnkeeper (schema {version}; this one knows {known}):"
            " upgrade, or restore a backup"
        )
