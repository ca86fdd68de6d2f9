"""Several stores on one PostgreSQL database: claims, fences and the ends of leases."""

import asyncio
import contextlib
import itertools

import asyncpg
import pytest

from session_service.store.interface import Elsewhere, Key, StoreError, Unreachable, Write
from session_service.store.locations import open_store
from tests.store.proxy import Proxy
from tests.store.writes import KEY, create, eventually, query, rows

BRIEF = 2


@pytest.fixture
async def replica(postgres_url):
    ports = itertools.count(1)
    async with contextlib.AsyncExitStack() as stack:

        async def replica(url=postgres_url, dead_peer_seconds=60, address=None):
            store = await open_store(url, address or f"127.0.0.1:{next(ports)}", dead_peer_seconds)
            stack.push_async_callback(store.close)
            store.lost = asyncio.Event()
            store.on_claims_lost = store.lost.set
            return store

        yield replica


@pytest.fixture
def proxy(postgres_url):
    with contextlib.closing(Proxy(postgres_url)) as proxy:
        yield proxy


async def test_replicas_that_start_together_migrate_once(replica, postgres_url):
    name = postgres_url.rpartition("/")[2]
    strict = f"ALTER DATABASE {name} SET default_transaction_isolation = serializable"
    await query(postgres_url, strict)
    await asyncio.gather(*(replica() for _ in range(5)))
    assert await query(postgres_url, "SELECT version FROM turnkeeper.migrations") == [(1,)]
    assert await query(postgres_url, "SELECT count(*) FROM turnkeeper.leases") == [(5,)]


async def test_of_simultaneous_claims_in_any_order_exactly_one_is_granted(replica):
    stores = [await replica() for _ in range(3)]
    keys = [Key("shop", str(number)) for number in range(300)]
    claims = [(stores[0], key) for key in keys] + [(stores[1], key) for key in keys[::-1]]
    claims += [(stores[2], key) for key in sorted(keys)]
    results = await asyncio.gather(*(s.claim(key) for s, key in claims), return_exceptions=True)
    granted = [key for (_, key), r in zip(claims, results, strict=True) if type(r) is not Elsewhere]
    assert sorted(granted) == sorted(keys)
    assert not [result for result in results if isinstance(result, StoreError)]


async def test_only_the_owner_writes_and_others_learn_its_address(replica):
    owner, other = await replica(), await replica()
    await create(owner)
    with pytest.raises(Elsewhere) as caught:
        await other.claim(KEY)
    assert caught.value.owner == "127.0.0.1:1"
    for change in (other.commit(Write(KEY, rows=rows(1, 1))), other.erase(KEY, 1)):
        with pytest.raises(StoreError, match="TK002"):
            await change
    assert (await other.peek(KEY)).tail == []


async def test_a_claim_of_a_session_that_never_came_to_exist_leaves_nothing(replica, postgres_url):
    store = await replica()
    await store.claim(KEY)
    await store.claim(Key("shop", "held to the end"))
    store.release(KEY, has_work=True)
    await store.claim(Key("shop", "later"))
    assert ("one",) not in await query(postgres_url, "SELECT session_id FROM turnkeeper.claims")
    await store.close()
    for table in ("claims", "sessions", "tombstones", "leases"):
        assert await query(postgres_url, f"SELECT FROM turnkeeper.{table}") == []


async def test_an_owner_that_still_trusts_its_lease_is_fenced_by_the_database(replica):
    old = await replica(address="127.0.0.1:9")
    await create(old, has_work=True)
    new = await replica(address="127.0.0.1:9")
    assert await new.unattended() == [KEY]
    await new.claim(KEY)

    with pytest.raises(Unreachable, match="lost its lease"):
        await old.commit(Write(KEY, rows=rows(1, 1)))
    assert old.lost.is_set()
    assert (await new.peek(KEY)).tail == []
    assert await old.healthy()
    with pytest.raises(Elsewhere):
        await old.claim(KEY)


async def test_a_write_that_arrives_after_the_take_over_is_refused(replica, proxy, postgres_url):
    new, old = await replica(), await replica(proxy.url, BRIEF)
    await create(old, has_work=True)
    proxy.cut()
    with pytest.raises(Unreachable):
        await old.commit(Write(KEY, rows=rows(1, 1)))
    await old.lost.wait()
    assert not await old.healthy()
    assert await eventually(new.unattended) == [KEY]
    await new.claim(KEY)

    proxy.heal()
    await eventually(old.healthy)
    writers = "SELECT count(*) FROM pg_stat_activity WHERE application_name LIKE '% writer %'"
    mine = f"{writers} AND datname = current_database() HAVING count(*) = 2"
    await eventually(lambda: query(postgres_url, mine))
    assert (await new.peek(KEY)).tail == []


async def test_a_replica_that_stops_inside_a_transaction_is_taken_over(
    replica, proxy, postgres_url
):
    new, old = await replica(), await replica(proxy.url, 2 * BRIEF)
    await create(old, has_work=True, snapshot=b"snapshot" * (2 << 20))
    # The server cannot commit until it has sent the snapshot, which nobody reads.
    proxy.hold_answers(at=b"snapshot")
    loading = asyncio.create_task(old.claim(KEY))
    stuck = (
        "SELECT FROM pg_stat_activity WHERE datname = current_database()"
        " AND wait_event = 'ClientWrite' AND backend_xid IS NOT NULL"
    )
    await eventually(lambda: query(postgres_url, stuck))

    assert await eventually(new.unattended) == [KEY]
    with pytest.raises(Unreachable):
        await loading
    proxy.heal()


async def test_a_commit_in_doubt_is_settled_by_the_next_load(replica, proxy, postgres_url):
    store = await replica(proxy.url)
    await create(store, has_work=True)
    proxy.hold_answers()
    committing = asyncio.create_task(store.commit(Write(KEY, has_work=True, rows=rows(1, 1))))
    await eventually(lambda: query(postgres_url, "SELECT FROM turnkeeper.events"))
    proxy.hang_up()
    with pytest.raises(Unreachable):
        await committing

    store.release(KEY, has_work=True)
    assert (await store.claim(KEY)).tail == rows(1, 1)
    assert not store.lost.is_set()


async def test_a_call_from_before_a_failure_cannot_land_after_it(replica, postgres_url):
    store = await replica()
    await create(store, rows=rows(1, 1))
    (fence,) = await query(postgres_url, "SELECT epoch, generation FROM turnkeeper.leases")
    empty = ", ".join(["'{}'"] * 7)
    late = f"SELECT turnkeeper.commit_group($1, $2, 60, {empty}, 1)"
    await query(postgres_url, late, *fence)

    with pytest.raises(StoreError):
        await store.commit(Write(KEY, rows=rows(1, 1)))
    await store.claim(KEY)
    with pytest.raises(asyncpg.PostgresError, match="lease has ended"):
        await query(postgres_url, late, *fence)


async def test_a_release_that_failed_is_made_once_the_database_is_back(replica, postgres):
    store = await replica(dead_peer_seconds=20)
    await create(store, has_work=True)
    await asyncio.to_thread(postgres.stop)
    try:
        store.release(KEY, has_work=True)
        with pytest.raises(Unreachable):
            await store.claim(Key("shop", "other"))
    finally:
        await asyncio.to_thread(postgres.start)
    assert await eventually(store.unattended) == [KEY]
    assert not store.lost.is_set()
