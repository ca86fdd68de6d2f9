"""Replicas die, freeze, leave and lose the database, and the database itself restarts."""

import asyncio
import contextlib
from functools import partial

import grpc
import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from tests.scale.cluster import repeated
from tests.session.rig import AGENTS, of_kind, reason, statuses, turns
from tests.store.proxy import Proxy
from tests.store.writes import eventually, query
from turnkeeper.testing import Gate, Reply
from turnkeeper.v1.session_service_pb2 import ListSessionsRequest


@pytest.fixture
def endless_leases(tmp_path):
    """With these settings, a test that waited for a lease to lapse would time out."""
    path = tmp_path / "turnkeeper.toml"
    path.write_text(AGENTS + "[limits]\ndead_peer_seconds = 1000")
    return path


async def until_health(chat, status):
    async for response in HealthStub(chat.channel).Watch(HealthCheckRequest(), timeout=60):
        if HealthCheckResponse.ServingStatus.Name(response.status) == status:
            return


async def test_a_killed_replica_s_turn_is_taken_over_unasked(cluster, model, tools):
    owner, other = cluster.replicas(None, None)
    model.add(tools.call("work"), "Recovered.")
    chat = cluster.chat(owner)
    await chat.send("first")
    await tools.started()
    chat = cluster.chat(other, chat.id)
    await chat.queue("second")
    watch = chat.watch()
    await watch.read()

    owner.kill()

    with pytest.raises(grpc.aio.AioRpcError) as caught:
        while await watch.read():
            pass
    assert caught.value.code() == grpc.StatusCode.UNAVAILABLE
    assert owner.address not in caught.value.details()
    await model.request(2)
    log = await chat.settled()
    assert (turns(log), statuses(log)) == ([["first"], ["second"]], ["UNKNOWN"])
    assert tools.starts == {"it": 1}


@pytest.mark.parametrize("fault", ["frozen", "cut off"])
async def test_an_owner_that_comes_back_writes_nothing_starts_no_tool_and_rejoins(
    cluster, model, tools, fault
):
    with contextlib.closing(Proxy(cluster.url)) as proxy:
        owner, other = cluster.replicas(proxy.url.replace("r@", "r:hunter2@"), None)
        gate = Gate()
        model.add(Reply(gate, tools.call("work", "stale")), "Recovered.")
        old = cluster.chat(owner)
        await old.send("first")
        await gate.reached
        new = cluster.chat(other, old.id)
        await new.steer("steered")

        owner.freeze() if fault == "frozen" else proxy.cut()
        gate.release()
        queueing = asyncio.create_task(repeated(partial(new.queue, "second")))
        await model.request(1)
        await queueing
        before = await new.settled()
        if fault == "cut off":
            await until_health(old, "NOT_SERVING")
        owner.thaw()
        proxy.heal()

        await asyncio.to_thread(owner.wait_for_log, "lost its lease")
        assert (await repeated(partial(old.ask, "third"))).turn == 3
        log = await old.log()
        assert log[: len(before)] == before
        assert turns(log) == [["first", "steered"], ["second"], ["third"]]
        assert not tools.starts
        await until_health(old, "SERVING")
        fresh = cluster.chat(owner)
        await fresh.ask("hello")
        assert await cluster.owner_of(fresh.id) == owner.address
        assert "hunter2" not in owner.log


async def test_neither_a_hand_over_nor_a_restart_waits_for_the_lease(
    cluster, model, endless_leases
):
    owner, other = cluster.replicas(None, None, config=endless_leases)
    model.add(Reply("Lost", Gate()), Reply("Lost again", Gate()), "Kept.")
    idle, busy = cluster.chat(owner), cluster.chat(owner)
    await busy.send("first")
    await model.request(0)
    holding = idle.watch()
    await holding.read()
    idle, busy = cluster.chat(other, idle.id), cluster.chat(other, busy.id)
    await busy.queue("second")

    assert owner.terminate() == 0
    await model.request(1)
    assert await query(cluster.url, "SELECT address FROM turnkeeper.leases") == [(other.address,)]

    other.restart()
    await model.request(2)
    log = await repeated(busy.settled)
    assert turns(log) == [["first"], ["second"]]
    assert of_kind(log, "turn_ended")[0].text == "Kept."
    assert (await idle.ask("hello")).turn == 1


async def test_a_restart_of_the_database_under_load_loses_and_doubles_nothing(cluster, postgres):
    replicas = cluster.replicas(None, None)
    failures, asked = [], {f"s{number}": [] for number in range(6)}
    back = asyncio.Event()

    async def talk(session_id, texts):
        chats = [cluster.chat(replica, session_id) for replica in replicas]
        last = False
        while not last:
            last = back.is_set()
            texts.append(f"m{len(texts)}")
            outcome = await repeated(partial(chats[len(texts) % 2].ask, texts[-1]), failures)
            assert reason(outcome.ended) == "COMPLETED"
        assert turns(await chats[0].log()) == [[text] for text in texts]

    talking = asyncio.gather(*(talk(*each) for each in asked.items()))
    await cluster.model.request(20)
    await asyncio.to_thread(postgres.stop)
    try:
        for replica in replicas:
            await until_health(cluster.chat(replica), "NOT_SERVING")
    finally:
        await asyncio.to_thread(postgres.start)
    back.set()
    await talking
    assert failures
    assert "ERROR" not in replicas[0].log + replicas[1].log


async def test_idle_sessions_cost_no_queries_and_no_connections(cluster, postgres):
    name = cluster.url.rpartition("/")[2]
    await query(cluster.url, f"ALTER DATABASE {name} SET log_statement = 'all'")
    chat = cluster.chat(cluster.replica())
    watches = []
    for number in range(30):
        chat.id = f"idle-{number}"
        await chat.ask("hello")
        watches.append(chat.watch(after_seq=None))
        await watches[-1].read()
    assert len((await chat.stub.ListSessions(ListSessionsRequest())).sessions) == 30

    server_log = postgres.folder / "log"
    start = server_log.stat().st_size

    async def heartbeats():
        lines = server_log.read_bytes()[start:]
        return lines if lines.count(b"end_leases") >= 4 and b"commit_group" in lines else None

    assert b"idle-" not in await eventually(heartbeats)
    assert b"idle-" in server_log.read_bytes()[:start]
    sql = "SELECT FROM pg_stat_activity WHERE datname = $1 AND application_name LIKE 'turnkeeper%'"
    assert len(await query(cluster.url, sql, name)) == 3
