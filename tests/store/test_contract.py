"""What every store must do, on SQLite and on PostgreSQL."""

import asyncio

import pytest

from session_service.store.interface import (
    PAGE_BYTES,
    PAGE_ROWS,
    Key,
    Row,
    Stored,
    StoredReceipt,
    StoreError,
    Write,
)
from session_service.store.locations import open_store
from tests.store.writes import KEY, create, eventually, rows

TOP = 2**63 - 1


@pytest.fixture(params=["sqlite", "postgresql"])
def location(request, tmp_path):
    if request.param == "sqlite":
        return str(tmp_path / "store.db")
    return request.getfixturevalue("postgres_url")


@pytest.fixture
async def reopen(location):
    opened = []

    async def reopen():
        if opened:
            await opened.pop().close()
        opened.append(await open_store(location, "127.0.0.1:1", 60))
        return opened[0]

    yield reopen
    await opened.pop().close()


@pytest.fixture
async def store(reopen):
    return await reopen()


async def test_a_session_that_was_only_claimed_does_not_exist(store):
    assert await store.claim(KEY) == Stored()
    assert await store.peek(KEY) == Stored()
    assert await store.newest("shop", TOP, 10) == []
    assert await store.receipt(KEY, "r") is None
    store.release(KEY, has_work=False)
    assert await store.unattended() == []
    assert await store.healthy()


async def test_a_load_gives_the_last_snapshot_the_events_after_it_and_unsent_letters(store, reopen):
    await create(store, last_seq=2, rows=rows(1, 2), letters={1: b"a", 2: b"b"})
    await store.commit(Write(KEY, snapshot=b"second", last_seq=3, rows=rows(3, 3)))
    tail = [Row(4, b"\x00\xff", b"private"), Row(5, b"", b"")]
    await store.commit(Write(KEY, last_seq=5, rows=tail, letters={3: b"c"}, delivered=[1]))

    store = await reopen()
    assert await store.claim(KEY) == Stored(b"second", tail, {2: b"b", 3: b"c"})
    assert await store.peek(KEY) == Stored(b"second", tail)
    assert await store.read(KEY, 1, 4) == [*rows(2, 3), tail[0]]


async def test_ids_are_exact_text_and_namespaces_are_apart(store):
    ids = ["a", "A", "a ", "é", "e\u0301", "%_\\", "'); DROP TABLE events; --", '{"x",(y)}', "NULL"]
    keys = [Key(namespace, id) for namespace in ("shop", "lab") for id in ids]
    for key in keys:
        receipt = StoredReceipt(key.session_id, b"", repr(key).encode())
        await create(store, key, snapshot=repr(key).encode(), receipts=[receipt])
    for key in keys:
        assert (await store.peek(key)).snapshot == repr(key).encode()
        assert (await store.receipt(key, key.session_id)).receipt == repr(key).encode()
    assert [each.key.session_id for each in await store.newest("lab", TOP, 99)] == ids[::-1]


@pytest.mark.parametrize("count", [3, 600])
async def test_every_receipt_is_found_before_and_after_a_restart(store, reopen, count):
    receipts = [StoredReceipt(f"r{n}", b"print", b"%d" % n) for n in range(count)]
    await create(store, receipts=receipts[:1])
    await store.commit(Write(KEY, receipts=receipts[1:]))
    for _ in range(2):
        assert [await store.receipt(KEY, each.request_id) for each in receipts] == receipts
        assert await store.receipt(KEY, "new") is None
        store = await reopen()
        await store.claim(KEY)


async def test_a_page_has_at_least_one_event_and_bounded_size(store):
    big = rows(1, 1, 3 * PAGE_BYTES) + rows(2, 6, PAGE_BYTES // 3)
    await create(store, rows=big + rows(7, 2 * PAGE_ROWS))
    assert await store.read(KEY, 0, 99) == big[:1]
    assert await store.read(KEY, 1, 99) == big[1:4]
    assert await store.read(KEY, 6, 2 * PAGE_ROWS) == rows(7, 6 + PAGE_ROWS)


async def test_sessions_are_listed_newest_first_in_pages_of_bounded_size(store):
    keys = [Key("shop", name) for name in "abcde"]
    for key in keys:
        await create(store, key, snapshot=bytes(PAGE_BYTES if key.session_id == "b" else 1))
    await store.commit(Write(keys[4], rows=rows(1, 2)))

    first = await store.newest("shop", TOP, 2)
    assert [each.key for each in first] == [keys[4], keys[3]]
    assert first[0].stored == Stored(b"\0", rows(1, 2))
    second = await store.newest("shop", first[-1].place, 10)
    assert [each.key for each in second] == [keys[2], keys[1]]
    assert [each.key for each in await store.newest("shop", second[-1].place, 10)] == [keys[0]]


async def test_children_are_found_by_their_parent(store):
    await create(store)
    await create(store, Key("shop", "child"), parent="one")
    await create(store, Key("lab", "stranger"), parent="one")
    assert await store.children(KEY) == [Key("shop", "child")]


async def test_a_write_that_fails_leaves_nothing_and_fails_no_other_of_its_group(store):
    keys = [Key("shop", str(number)) for number in range(20)]
    await asyncio.gather(*(create(store, key, rows=rows(1, 1)) for key in keys))
    receipt = StoredReceipt("r", b"", b"")
    writes = [
        Write(key, snapshot=b"second", last_seq=2, rows=rows(2, 2), receipts=[receipt])
        for key in keys
    ]
    writes[7].rows = rows(1, 2)

    results = await asyncio.gather(*map(store.commit, writes), return_exceptions=True)
    assert isinstance(results.pop(7), StoreError)
    assert results == [None] * 19
    assert await store.peek(keys[7]) == Stored(b"first", rows(1, 1))
    assert await store.receipt(keys[7], "r") is None
    assert await store.peek(keys[8]) == Stored(b"second")


async def test_sessions_with_work_are_unattended_after_a_release_or_a_restart(store, reopen):
    busy, idle, done = (Key("shop", name) for name in ("busy", "idle", "done"))
    await create(store, busy, has_work=True)
    await create(store, idle)
    await create(store, done, has_work=True)
    await store.commit(Write(done, has_work=False))
    assert await store.unattended() == []

    store.release(busy, has_work=True)
    assert await eventually(store.unattended) == [busy]
    await store.claim(busy)
    assert await store.unattended() == []
    assert await (await reopen()).unattended() == [busy]


async def test_a_session_that_could_not_be_loaded_is_offered_again_only_by_a_restart(store, reopen):
    await create(store, has_work=True)
    store.release(KEY, has_work=False)
    await create(store, Key("shop", "later"))
    assert await store.unattended() == []
    assert await (await reopen()).unattended() == [KEY]


async def test_a_claim_outlasts_the_release_of_one_that_overlapped_it(store):
    await asyncio.gather(store.claim(KEY), store.claim(KEY))
    store.release(KEY, has_work=False)
    await create(store, Key("shop", "later"))
    await store.commit(Write(KEY, creates=True, snapshot=b"mine"))
    assert (await store.peek(KEY)).snapshot == b"mine"


async def test_erasing_keeps_only_the_last_seq_and_frees_the_id(store):
    other, receipt = Key("lab", "one"), StoredReceipt("r", b"", b"")
    for key in (KEY, other):
        await create(store, key, rows=rows(1, 3500), receipts=[receipt], letters={1: b"a"})
    await store.erase(KEY, 3501)
    store.release(KEY, has_work=False)

    assert await store.peek(KEY) == await store.claim(KEY) == Stored(base_seq=3501)
    assert await store.read(KEY, 0, 3500) == await store.read(KEY, 3000, 3500) == []
    assert await store.read(other, 0, 2) == rows(1, 2)
    await store.commit(Write(KEY, True, snapshot=b"anew", receipts=[receipt], letters={1: b"b"}))
    await store.erase(KEY, 3502)
    assert await store.peek(KEY) == Stored(base_seq=3502)
