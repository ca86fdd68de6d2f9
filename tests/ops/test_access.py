"""Tokens, namespaces and the secret. The walks take their RPCs from the descriptors."""

from contextlib import aclosing

import grpc
import pytest
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from turnkeeper import BlockingClient, Client
from turnkeeper.client import NotFound
from turnkeeper.security import Security
from turnkeeper.testing import Call, Service
from turnkeeper.v1 import session_service_pb2 as api
from turnkeeper.v1.session_pb2 import ToolDefinition

PUBLIC = api.DESCRIPTOR.services_by_name["SessionService"]
OK, UNAUTHENTICATED = grpc.StatusCode.OK, grpc.StatusCode.UNAUTHENTICATED
PRIVATE = "private words"


@pytest.fixture(scope="module")
def turnkeeper_env():
    return {
        "TURNKEEPER_TOKENS": "shop:shop-old,shop:shop-new,lab:lab-token",
        "TURNKEEPER_SECRET": "secret-sent,secret-accepted",
    }


def bearing(token, *headers):
    return (("authorization", f"Bearer {token}"), *headers)


def call(address, method, request, metadata=()):
    """The status of an RPC of any kind, and its answer: from a stream, the first."""
    with grpc.insecure_channel(address) as channel:
        rpc = channel.stream_stream(f"/{method.containing_service.full_name}/{method.name}")
        try:
            return OK, next(rpc(iter([request]), metadata=metadata, timeout=30), b"")
        except grpc.RpcError as error:
            return error.code(), error.details().encode()


def served_methods(address):
    """Every method that reflection lists, less gRPC's own."""
    with grpc.insecure_channel(address) as channel:
        database = ProtoReflectionDescriptorDatabase(channel)
        pool = DescriptorPool(database)
        names = [name for name in database.get_services() if not name.startswith("grpc.")]
        return [method for name in names for method in pool.FindServiceByName(name).methods]


def request_for(method, session_id, call_id):
    """A request that the owner of a `busy_session` would see granted."""
    kind = GetMessageClass(method.input_type)
    values = {
        "attach": {"session_id": session_id, "after_seq": 0},
        "session_id": session_id,
        "new_session_id": f"{session_id}-fork",
        "message": {"text": "Hello."},
        "message_id": "waiting",
        "call_id": call_id,
        "output": {"text": "done"},
    }
    fields = kind.DESCRIPTOR.fields_by_name
    return kind(**{name: values[name] for name in values if name in fields}).SerializeToString()


async def busy_session(pair, client, session_id):
    """Leaves a turn waiting on a client tool, with a message queued. Gives the call's id."""
    pair.model.on(session_id, Call("look"))
    request = api.SendRequest(session_id=session_id, message={"text": f"{PRIVATE} {session_id}"})
    request.options.client_tools.tools.append(ToolDefinition(name="look", description="Looks."))
    send = PUBLIC.methods_by_name["Send"]
    assert call(pair.address, send, request.SerializeToString(), bearing("shop-old"))[0] == OK
    await client.queue(session_id, PRIVATE, request_id="waiting")
    async with aclosing(client.watch(session_id, 0)) as events:
        async for event in events:
            if event.HasField("tool_waiting"):
                return event.tool_waiting.call.call_id
    raise AssertionError("the stream ended")


@pytest.mark.parametrize(
    "metadata",
    [(), bearing(""), bearing("shop"), (("authorization", "Basic shop-old"),)],
    ids=["none", "empty", "wrong", "other-scheme"],
)
def test_no_rpc_of_either_service_answers_without_credentials(turnkeeper_pair, metadata):
    for service in (turnkeeper_pair.session, turnkeeper_pair.agent):
        methods = served_methods(service.address)
        statuses = {each.name: call(service.address, each, b"", metadata)[0] for each in methods}
        assert set(statuses.values()) == {UNAUTHENTICATED}, statuses


def test_a_clients_token_opens_no_rpc_between_services(turnkeeper_pair):
    statuses = {
        method.full_name: call(service.address, method, b"", bearing("shop-old"))[0]
        for service in (turnkeeper_pair.session, turnkeeper_pair.agent)
        for method in served_methods(service.address)
        if method.containing_service.full_name != PUBLIC.full_name
    }
    assert set(statuses.values()) == {UNAUTHENTICATED}, statuses


@pytest.mark.parametrize("secret", ["secret-sent", "secret-accepted"])
def test_both_secrets_of_a_rotation_open_the_agent_service(turnkeeper_pair, secret):
    address = turnkeeper_pair.agent.address
    (run_turn,) = (method for method in served_methods(address) if method.name == "RunTurn")
    assert call(address, run_turn, b"", bearing(secret))[0] != UNAUTHENTICATED


def test_a_session_service_with_the_wrong_secret_says_so_and_runs_nothing(
    turnkeeper_pair, tmp_path
):
    agent, env = turnkeeper_pair.agent.address, {"TURNKEEPER_SECRET": "outdated"}
    with (
        Service.session(agent, tmp_path / "db", env=env) as service,
        BlockingClient(service.address) as client,
    ):
        events = client.stream("locked-out", "Hello.")
        retrying = next(event.retrying for event in events if event.HasField("retrying"))
    assert "TURNKEEPER_SECRET" in retrying.detail
    assert not turnkeeper_pair.model.requests


@pytest.mark.parametrize("method", list(PUBLIC.methods), ids=lambda method: method.name)
async def test_another_namespaces_session_is_as_good_as_absent(turnkeeper_pair, session_id, method):
    pair = turnkeeper_pair
    # The header by which services name a namespace must do nothing for a client.
    stranger = bearing("lab-token", ("turnkeeper-namespace", "shop"))
    async with Client(pair.address, token="shop-new") as owner:
        call_id = await busy_session(pair, owner, session_id)
        before = await owner.session(session_id)
        request = request_for(method, session_id, call_id)

        status, answer = call(pair.address, method, request, stranger)

        absent = request_for(method, f"absent-{session_id}", call_id)
        assert status == call(pair.address, method, absent, stranger)[0]
        assert status in (OK, grpc.StatusCode.NOT_FOUND), answer
        assert PRIVATE.encode() not in answer
        assert call_id.encode() not in answer
        assert await owner.session(session_id) == before
        # The same request does work for the owner, so it was not just malformed.
        if method.name == "Ask":
            await owner.interrupt(session_id)
        assert call(pair.address, method, request, bearing("shop-old"))[0] == OK


async def test_naming_another_namespaces_session_as_the_caller_does_not_touch_it(
    turnkeeper_pair, session_id
):
    pair, ask = turnkeeper_pair, PUBLIC.methods_by_name["Ask"]

    def ask_as(caller):
        message = {"text": "Hello.", "caller": {"session_id": caller, "turn": 1, "hops": 1}}
        request = api.AskRequest(session_id=f"asked-by-{caller}", message=message)
        return call(pair.address, ask, request.SerializeToString(), bearing("lab-token"))[0]

    async with Client(pair.address, token="shop-new") as owner:
        await busy_session(pair, owner, session_id)
        before = await owner.session(session_id)
        assert ask_as(session_id) == ask_as(f"absent-{session_id}")
        assert await owner.session(session_id) == before


async def test_one_id_is_two_sessions_in_two_namespaces(turnkeeper_pair, session_id):
    async with (
        Client(turnkeeper_pair.address, token="shop-old") as shop,
        Client(turnkeeper_pair.address, token="lab-token") as lab,
    ):
        await shop.ask(session_id, "From the shop.", request_id="first")
        await lab.ask(session_id, "From the lab.", request_id="first")
    assert any(each.texts("user") == ["From the lab."] for each in turnkeeper_pair.model.requests)


async def test_the_secret_acts_in_the_namespace_that_it_names(turnkeeper_pair, session_id):
    address, peer = turnkeeper_pair.address, Security(secret="secret-accepted").peer_metadata
    async with (
        Client(address, token="shop-old") as shop,
        Client(address, metadata=peer("shop")) as in_shop,
        Client(address, metadata=peer("lab")) as in_lab,
    ):
        await shop.ask(session_id, "Hello.")
        assert (await in_shop.session(session_id)).turn == 1
        with pytest.raises(NotFound):
            await in_lab.session(session_id)


def test_health_needs_no_token_under_the_empty_name_or_the_services_own(turnkeeper_pair):
    for service, name in [
        (turnkeeper_pair.session, PUBLIC.full_name),
        (turnkeeper_pair.agent, "turnkeeper.agent.v1.AgentService"),
    ]:
        with grpc.insecure_channel(service.address) as channel:
            for each in ("", name):
                answer = HealthStub(channel).Check(HealthCheckRequest(service=each))
                assert answer.status == HealthCheckResponse.SERVING
