"""Connections to PostgreSQL that open on demand, and queries that always end in time."""

import asyncio
from typing import Any
from urllib.parse import urlsplit

import asyncpg

from session_service.store.interface import StoreError, Unreachable
from turnkeeper.errors import SetupError

FAILURES = (asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError, OSError)
BAD_URL = (
    "the store's URL is not valid: write postgresql://USER:PASSWORD@HOST:PORT/DATABASE,"
    " with any of @ : / ? # % [ ] in the password percent-encoded"
)


class Rejected(StoreError):
    """The server answered with an error, so the statement changed nothing."""

    def __init__(self, error: asyncpg.PostgresError) -> None:
        # The server's own words may quote a row.
        super().__init__(f"The store failed ({type(error).__name__}, SQLSTATE {error.sqlstate}).")
        self.sqlstate = error.sqlstate


class Connections:
    """asyncpg's own pool asks the server to cancel a query that is late, and waits for the
    answer. A server that cannot be reached gives none, so here the connection is dropped."""

    def __init__(self, url: str, name: str, count: int, seconds: float) -> None:
        self._url, self._name, self._seconds = url, name, seconds
        self._room = asyncio.Semaphore(count)
        self._idle: list[asyncpg.Connection] = []
        self._open: set[asyncpg.Connection] = set()

    async def fetch(self, sql: str, *values: object) -> list[Any]:
        try:
            async with asyncio.timeout(self._seconds), self._room:
                return await self._fetch(sql, values)
        except FAILURES as error:
            if isinstance(error, asyncpg.PostgresError) and _is_an_answer(error):
                raise Rejected(error) from error
            # What broke this one has likely broken the others, and each would take a timeout.
            while self._idle:
                self._drop(self._idle.pop())
            words = f"The store cannot be reached ({type(error).__name__}). Repeat the call."
            raise Unreachable(words) from error

    def drop_all(self) -> None:
        for connection in list(self._open):
            self._drop(connection)

    async def _fetch(self, sql: str, values: tuple[object, ...]) -> list[Any]:
        connection = await self._take()
        try:
            rows = await connection.fetch(sql, *values)
        except BaseException:
            # Even after a plain error: the server may have become a standby.
            self._drop(connection)
            raise
        self._idle.append(connection)
        return rows

    async def _take(self) -> asyncpg.Connection:
        while self._idle:
            connection = self._idle.pop()
            if not connection.is_closed():
                return connection
            self._drop(connection)
        connection = await _connect(self._url, self._name, self._seconds)
        self._open.add(connection)
        return connection

    def _drop(self, connection: asyncpg.Connection) -> None:
        self._open.discard(connection)
        connection.terminate()


async def connect_at_start(url: str, seconds: float) -> asyncpg.Connection:
    """Failures are told in full, since an operator reads them, but never with the URL."""
    try:
        parts = urlsplit(url)
        # Otherwise a part of the password would pass for a host's or a database's name.
        if parts.netloc.count("@") > 1 or "@" in parts.path + parts.fragment:
            raise SetupError(BAD_URL)
        async with asyncio.timeout(seconds):
            return await _connect(url, "turnkeeper", 0)
    except (ValueError, IndexError, OverflowError):
        raise SetupError(BAD_URL) from None
    except TimeoutError:
        raise SetupError(f"cannot connect to PostgreSQL: no answer in {seconds:g} s") from None
    except FAILURES as error:
        raise SetupError(f"cannot connect to PostgreSQL: {error}") from None


async def _connect(url: str, name: str, statement_seconds: float) -> asyncpg.Connection:
    settings = {
        "application_name": name,
        # Whoever has waited for a lock must see what was committed meanwhile.
        "default_transaction_isolation": "read committed",
        # The server would go on with a query that was given up, and keep a vanished host's place.
        "statement_timeout": str(milliseconds(statement_seconds)),
        "tcp_keepalives_idle": "60",
    }
    return await asyncpg.connect(url, server_settings=settings, max_cached_statement_lifetime=0)


def milliseconds(seconds: float) -> int:
    return int(min(seconds * 1000, 2**31 - 1))


def _is_an_answer(error: asyncpg.PostgresError) -> bool:
    return getattr(error, "severity_en", None) == "ERROR"
