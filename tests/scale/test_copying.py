"""turnkeeper copy-store."""

import asyncio
import subprocess
import sys

import pytest

from session_service.store.copying import copy
from session_service.store.interface import Key, StoredReceipt
from session_service.store.locations import open_store
from tests.session.rig import refused, statuses, turns
from tests.store.writes import KEY, create, query, rows
from turnkeeper.errors import SetupError
from turnkeeper.testing import Gate, Reply
from turnkeeper.v1.session_service_pb2 import ListSessionsRequest

TABLES = "SELECT FROM pg_tables WHERE schemaname = 'turnkeeper'"


@pytest.fixture
async def small_store(tmp_path):
    path = str(tmp_path / "store.db")
    store = await open_store(path, "", 10)
    receipts = [StoredReceipt("r", b"print", b"receipt")]
    await create(store, has_work=True, rows=rows(1, 3), receipts=receipts, letters={4: b"letter"})
    await create(store, Key("shop", "child"), parent=KEY.session_id)
    await store.close()
    return path


async def test_sessions_go_on_in_postgresql_where_they_were(cluster, model, tools, tmp_path):
    path = tmp_path / "store.db"
    old = cluster.replica(path)
    done, deleted, waiting, running = chats = [cluster.chat(old, name) for name in "dcba"]
    model.add("Done.", "Gone.", tools.call("risky"), Reply(Gate()))
    await done.ask("hello")
    await deleted.ask("hello")
    await deleted.call("DeleteSession")
    await waiting.send("hello")
    approval = await waiting.until("tool_waiting")
    await running.send("hello")
    await running.queue("queued")
    await model.request(3)
    log = await done.log()
    with pytest.raises(SetupError, match="locked by another session service"):
        await copy(str(path), cluster.url)
    old.kill()

    command = [sys.executable, "-m", "turnkeeper_cli", "copy-store", path, cluster.url]
    said = await asyncio.to_thread(subprocess.check_output, command, text=True)
    assert said.startswith("Copied sessions: 3, events: 11, receipts: 4,")

    new = cluster.replica()
    await model.request(5)
    done, deleted, waiting, running = (cluster.chat(new, chat.id) for chat in chats)
    assert turns(await running.settled()) == [["hello"], ["queued"]]
    assert await done.log() == log
    assert (await done.send("hello")).duplicate
    with refused("NOT_FOUND"):
        await deleted.get()
    assert (await deleted.send("anew")).after_seq > 4
    await waiting.resolve(approval, approval={"approved": True})
    (await tools.started()).finish()
    assert statuses(await waiting.settled()) == ["OK"]
    listed = await done.stub.ListSessions(ListSessionsRequest())
    assert [session.session_id for session in listed.sessions] == ["c", "a", "b", "d"]


async def test_letters_and_parents_are_copied_and_a_used_target_is_refused(
    small_store, postgres_url
):
    store = await open_store(postgres_url, "127.0.0.1:1", 60)
    with pytest.raises(SetupError, match=r"127\.0\.0\.1:1 uses that database"):
        await copy(small_store, postgres_url)
    await store.close()

    await copy(small_store, postgres_url)
    with pytest.raises(SetupError, match="already holds sessions"):
        await copy(small_store, postgres_url)

    store = await open_store(postgres_url, "127.0.0.1:1", 60)
    assert await store.unattended() == [KEY]
    assert (await store.claim(KEY)).letters == {4: b"letter"}
    assert await store.children(KEY) == [Key("shop", "child")]
    await store.close()


async def test_a_copy_that_fails_half_way_leaves_nothing(small_store, postgres_url):
    store = await open_store(small_store, "", 10)
    # SQLite can hold this text, and PostgreSQL cannot.
    await create(store, Key("shop", "last"), receipts=[StoredReceipt("\0", b"", b"")])
    await store.close()
    with pytest.raises(SetupError, match="the copy failed"):
        await copy(small_store, postgres_url)
    assert not await query(postgres_url, TABLES)


async def test_a_missing_file_and_swapped_arguments_are_refused(tmp_path, postgres_url):
    path = str(tmp_path / "typo.db")
    with pytest.raises(SetupError, match="no store at"):
        await copy(path, postgres_url)
    with pytest.raises(SetupError, match="SQLite file first"):
        await copy(postgres_url, path)
    assert not list(tmp_path.iterdir())
