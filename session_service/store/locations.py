"""What --store names: an SQLite file or a PostgreSQL database."""

import re
from pathlib import Path

from session_service.store.interface import Store
from session_service.store.sqlite import SqliteStore
from turnkeeper.errors import SetupError

_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.:-]*):/")
_KEYWORDS = re.compile(r"(^|\s)(host|dbname|user|password)\s*=")
_CHOICES = "give the path of an SQLite file, or postgresql://USER:PASSWORD@HOST:PORT/DATABASE"


def is_postgres(location: str) -> bool:
    """Refuses what is neither, without showing it, since it may hold a password."""
    if location.startswith(("postgresql://", "postgres://")):
        return True
    if url := _URL.match(location.lstrip(" \"'")):
        raise SetupError(f"the store looks like a {url[1]} URL that is not supported: {_CHOICES}")
    if _KEYWORDS.search(location):
        raise SetupError(f"the store looks like a list of connection keywords: {_CHOICES}")
    return False


async def open_store(location: str, address: str, dead_peer_seconds: float) -> Store:
    if not is_postgres(location):
        return SqliteStore(Path(location))
    from session_service.store.postgres.store import PostgresStore

    return await PostgresStore.open(location.strip(), address, dead_peer_seconds)
