"""Small writes for the store's tests, and ways to look at a database from outside."""

import asyncio

import asyncpg

from session_service.store.interface import Key, Row, Write

KEY = Key("shop", "one")


def rows(first, last, size=0):
    return [Row(seq, b"event %d" % seq + bytes(size), b"") for seq in range(first, last + 1)]


async def create(store, key=KEY, **fields):
    await store.claim(key)
    await store.commit(Write(key, **{"creates": True, "snapshot": b"first", **fields}))


async def query(url, sql, *values):
    connection = await asyncpg.connect(url)
    try:
        return [tuple(row) for row in await connection.fetch(sql, *values)]
    finally:
        await connection.close()


async def eventually(check):
    """For what announces itself by no event, such as a row in a database."""
    async with asyncio.timeout(60):
        while not (found := await check()):
            await asyncio.sleep(0.03)
    return found
