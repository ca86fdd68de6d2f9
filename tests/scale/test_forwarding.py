"""Any replica takes any call."""

import asyncio
import contextlib

import grpc
import pytest

from session_service import codec
from session_service.store.interface import Key, Stored
from tests.ops.certificates import Authority
from tests.scale.cluster import Cluster
from tests.session.rig import AGENTS, kind, of_kind, reason, refused, statuses, turns
from tests.store.writes import eventually, query
from tests.telemetry.collector import Collector
from turnkeeper import Client
from turnkeeper.client import NotFound
from turnkeeper.replica.v1.replica_service_pb2 import DeliverRequest
from turnkeeper.replica.v1.replica_service_pb2_grpc import ReplicaServiceStub
from turnkeeper.security import Tls
from turnkeeper.testing import Call, Gate, Reply
from turnkeeper.transport import open_channel
from turnkeeper.v1 import session_service_pb2 as api


@pytest.fixture(scope="module")
def collector():
    with Collector() as collector:
        yield collector


@pytest.fixture(scope="module")
def two(agent_only, postgres, collector, tmp_path_factory):
    config = tmp_path_factory.mktemp("usual") / "turnkeeper.toml"
    config.write_text(AGENTS)
    cluster = Cluster(agent_only, postgres.new_database())
    yield cluster.url, *cluster.replicas(None, None, config=config, env=collector.env)
    asyncio.run(cluster.close())


@pytest.fixture
def postgres_url(two):
    return two[0]


@pytest.fixture
async def chats(cluster, two):
    """One session, through its owner and through the other replica."""
    _, owner, other = two
    direct = cluster.chat(owner)
    holding = direct.watch()
    await holding.read()
    yield direct, cluster.chat(other, direct.id)
    holding.cancel()


async def test_commands_and_refusals_pass_through_unchanged(chats, cluster, model):
    direct, far = chats
    gate = Gate()
    model.add(Reply("Half", gate))
    receipt = await far.send("first")
    await gate.reached
    assert (await direct.send("first")).duplicate
    assert not receipt.duplicate

    errors = []
    for chat in chats:
        with refused("BUSY") as caught:
            await chat.send("second", when_busy="WHEN_BUSY_REJECT")
        errors.append((caught.value.code(), caught.value.details()))
        errors.append(caught.value.trailing_metadata()["grpc-status-details-bin"])
    assert errors[:2] == errors[2:]

    await far.queue("queued")
    await far.queue("withdrawn")
    await far.call("Withdraw", message_id="withdrawn")
    assert (await far.interrupt()).ended_turn == 1
    assert (await far.ask("last")).turn == 3
    assert turns(await far.log()) == [["first"], ["queued"], ["last"]]
    assert await cluster.owner_of(direct.id) == direct.address

    await far.call("DeleteSession")
    with refused("NOT_FOUND"):
        await direct.get()


async def test_streams_carry_the_same_events_through_either_replica(chats, model):
    direct, far = chats
    watches = [chat.watch() for chat in chats]
    for watch in watches:
        assert (await watch.read()).HasField("attached")
    model.add(Reply("One", " two"))

    send = {"send": {"request_id": "m", "message": {"text": "hello"}}}
    responses = [each async for each in far.converse({"queue": {}}, send)]
    kinds = [each.WhichOneof(each.DESCRIPTOR.oneofs[0].name) for each in responses]
    assert kinds[:3] == ["attached", "refusal", "receipt"]
    events = [each.event for each in responses[3:]]
    assert "".join(each.text for each in of_kind(events, "text_delta")) == "One two"
    assert [event for event in events if event.seq] == await direct.log()
    for watch in watches:
        assert [(await watch.read()).event for _ in events] == events
        watch.cancel()

    for stream in (far.watch(after_seq=99), far.converse(after_seq=99)):
        with pytest.raises(grpc.aio.AioRpcError, match="after_seq 99") as caught:
            await stream.read()
        assert caught.value.code() == grpc.StatusCode.OUT_OF_RANGE


async def test_a_large_message_and_a_deadline_pass_through(chats, model):
    _, far = chats
    gate = Gate()
    model.add(Reply(gate, "Late."))
    await far.send("first")
    await gate.reached
    request = api.AskRequest(session_id=far.id, request_id="first", message={"text": "first"})
    with pytest.raises(grpc.aio.AioRpcError) as caught:
        await far.stub.Ask(request, timeout=0.2)
    assert caught.value.code() == grpc.StatusCode.DEADLINE_EXCEEDED

    file = {"media_type": "application/pdf", "data": bytes(6 << 20)}
    with refused("INVALID", "PDF"):
        await far.send("big", message={"attachments": [file]})
    await far.stop()


async def test_a_forwarded_call_stays_in_its_caller_s_trace(chats, collector):
    _, far = chats
    trace, span = "ab" * 16, "cd" * 8
    request = api.AskRequest(session_id=far.id, message={"text": "hello"})
    await far.stub.Ask(request, metadata=[("traceparent", f"00-{trace}-{span}-01")])
    spans = await asyncio.to_thread(collector.trace, trace, "invoke_agent")
    assert len([each for each in spans if each.parent == span]) == 1


async def test_a_forwarded_call_is_never_forwarded_again(chats):
    _, far = chats
    request = api.StopRequest(session_id=far.id)
    with pytest.raises(grpc.aio.AioRpcError, match="another replica") as caught:
        await far.stub.Stop(request, metadata=[("turnkeeper-forwarded", "1")])
    assert caught.value.code() == grpc.StatusCode.UNAVAILABLE


async def test_simultaneous_first_sends_through_two_replicas_make_turns_in_a_row(cluster, two):
    async def race(session_id):
        chats = [cluster.chat(replica, session_id) for replica in two[1:]]
        await asyncio.gather(*(chats[n % 2].ask(f"m{n}") for n in range(4)))
        assert sorted(turns(await chats[0].log())) == [[f"m{n}"] for n in range(4)]

    await asyncio.gather(*(race(f"race-{number}") for number in range(8)))


async def test_a_watch_of_no_session_leaves_nothing_behind(cluster, two):
    watches = [cluster.chat(replica, "never").watch() for replica in two[1:]]
    for watch in watches:
        await watch.read()
    assert await cluster.owner_of("never")
    for watch in watches:
        watch.cancel()

    async def is_released():
        return not await cluster.owner_of("never")

    await eventually(is_released)
    assert not await query(
        cluster.url, "SELECT FROM turnkeeper.sessions WHERE session_id = 'never'"
    )


async def test_a_parent_and_its_child_on_different_replicas_reach_each_other(
    chats, cluster, two, model
):
    parent, _ = chats
    gate = Gate()
    model.add(Reply(gate, Call("ask_agent", {"agent": "helper", "message": "dig"})), "Found.")
    await parent.send("first")
    # No client can foresee a child's id. With the stored seed, a watch can claim it beforehand.
    sql = "SELECT snapshot FROM turnkeeper.sessions WHERE session_id = $1"
    ((snapshot,),) = await query(cluster.url, sql, parent.id)
    state = codec.state_of(Key("default", parent.id), Stored(snapshot))
    child = cluster.chat(two[2], state.derive_id("child", f"{state.call_prefix}1"))
    holding = child.watch()
    await holding.read()
    gate.release()

    assert (await parent.until("tool_waiting")).child_session_id == child.id
    assert await cluster.owner_of(parent.id) != await cluster.owner_of(child.id)
    assert statuses(await parent.settled()) == ["OK"]
    assert model.requests[-1].tool_results[0].text == "Found."
    await child.until("session_stopped")
    await parent.call("DeleteSession")
    with refused("NOT_FOUND"):
        await child.get()


async def test_forwarding_keeps_namespaces_apart_over_mutual_tls(cluster, postgres, tmp_path):
    authority, name = Authority(tmp_path, "authority"), "turnkeeper.test"
    cert, key = authority.issue(name)
    files = {"CERT": cert, "KEY": key, "CA": authority.path, "CLIENT_CA": authority.path}
    env = {f"TURNKEEPER_TLS_{variable}": str(path) for variable, path in files.items()} | {
        "TURNKEEPER_TLS_SERVER_NAME": name,
        "TURNKEEPER_TOKENS": "shop:shop-token,lab:lab-token",
        "TURNKEEPER_SECRET": "the-secret",
    }
    url = postgres.new_database()
    owner, other = cluster.replicas(url, url, env=env)
    tls = Tls(cert, key, authority.path, server_name=name)
    async with (
        Client(owner.address, token="shop-token", tls=tls) as direct,
        Client(other.address, token="shop-token", tls=tls) as far,
        Client(other.address, token="lab-token", tls=tls) as stranger,
        open_channel(other.address, tls) as channel,
    ):
        await direct.send("s", "hello")
        with pytest.raises(NotFound):
            await stranger.stop("s")
        assert (await far.stop("s")).ended_turn == 1
        async with contextlib.aclosing(far.watch("s", 0)) as events:
            assert kind(await anext(events)) == "message_accepted"
        ended = of_kind([event async for event in direct.events("s")], "turn_ended")
        assert [reason(each) for each in ended] == ["STOPPED"]

        deliver, request = ReplicaServiceStub(channel).Deliver, DeliverRequest(letter=b"junk")
        for bearer, code in (("shop-token", "UNAUTHENTICATED"), ("the-secret", "INVALID_ARGUMENT")):
            with pytest.raises(grpc.aio.AioRpcError) as caught:
                await deliver(request, metadata=[("authorization", f"Bearer {bearer}")])
            assert caught.value.code().name == code
