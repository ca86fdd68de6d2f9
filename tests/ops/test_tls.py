"""TLS and mutual TLS on each hop."""

from dataclasses import replace

import grpc
import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest
from grpc_health.v1.health_pb2_grpc import HealthStub

from tests.ops.certificates import Authority
from turnkeeper import Client
from turnkeeper.errors import SetupError
from turnkeeper.limits import Limits
from turnkeeper.security import Security, Tls
from turnkeeper.serving import Listener
from turnkeeper.testing import Call, Gate, Reply, Service
from turnkeeper.transport import open_channel

HOST = "turnkeeper.test"
TOOLS = '''
from turnkeeper import ToolContext, tool

@tool
async def consult(session: str, context: ToolContext) -> str:
    """Ask another session."""
    return (await context.client.ask(session, "Anybody there?")).ended.text
'''


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("tls")


@pytest.fixture(scope="module")
def authority(folder):
    return Authority(folder, "authority")


@pytest.fixture(scope="module")
def client_tls(authority):
    return Tls(*authority.issue("client"), ca=authority.path, server_name=HOST)


@pytest.fixture(scope="module")
def turnkeeper_config(folder):
    (folder / "tls_tools.py").write_text(TOOLS)
    (folder / "turnkeeper.toml").write_text('[agents.default]\ntools = ["tls_tools:consult"]')
    return folder / "turnkeeper.toml"


@pytest.fixture(scope="module")
def turnkeeper_env(authority):
    cert, key = authority.issue(HOST)
    return {
        "TURNKEEPER_TLS_CERT": str(cert),
        "TURNKEEPER_TLS_KEY": str(key),
        "TURNKEEPER_TLS_CA": str(authority.path),
        "TURNKEEPER_TLS_CLIENT_CA": str(authority.path),
        "TURNKEEPER_TLS_SERVER_NAME": HOST,
        "TURNKEEPER_TOKENS": "shop:shop-token",
        "TURNKEEPER_SECRET": "the-secret",
    }


async def connects(address, tls):
    async with open_channel(address, tls) as channel:
        try:
            await HealthStub(channel).Check(HealthCheckRequest())
        except grpc.aio.AioRpcError as error:
            assert error.code() == grpc.StatusCode.UNAVAILABLE
            return False
    return True


async def test_a_turn_and_its_tools_call_back_run_over_mutual_tls_in_the_callers_namespace(
    turnkeeper_pair, client_tls
):
    model = turnkeeper_pair.model
    model.add(Call("consult", {"session": "colleague"}), "Present.", "Done.")
    async with Client(turnkeeper_pair.address, token="shop-token", tls=client_tls) as client:
        assert (await client.ask("boss", "Ask around.")).ended.text == "Done."
        assert model.requests[-1].tool_results[0].text == "Present."
        assert (await client.session("colleague")).turn == 1


@pytest.mark.parametrize("name", ["session", "agent"])
async def test_only_a_certificate_from_the_authority_gets_in(
    turnkeeper_pair, client_tls, folder, name
):
    address = getattr(turnkeeper_pair, name).address
    cert, key = Authority(folder, "other").issue("stranger")
    assert await connects(address, client_tls)
    assert not await connects(address, None)
    assert not await connects(address, replace(client_tls, cert=None, key=None))
    assert not await connects(address, replace(client_tls, cert=cert, key=key))


async def test_a_server_is_trusted_only_under_its_own_name_and_authority(
    turnkeeper_pair, client_tls, folder
):
    address = turnkeeper_pair.address
    assert not await connects(address, replace(client_tls, server_name=None))
    assert not await connects(address, replace(client_tls, ca=Authority(folder, "other").path))


async def test_without_a_client_authority_callers_need_no_certificate(
    turnkeeper_pair, turnkeeper_env, client_tls, tmp_path
):
    env = turnkeeper_env | {"TURNKEEPER_TLS_CLIENT_CA": ""}
    tls = replace(client_tls, cert=None, key=None)
    with Service.session(turnkeeper_pair.agent.address, tmp_path / "db", env=env) as service:
        async with Client(service.address, token="shop-token", tls=tls) as client:
            assert "Hello" in (await client.ask("plain-tls", "Hello.")).ended.text
        assert not await connects(service.address, None)


async def test_replicas_forward_to_each_other_over_mutual_tls_in_the_callers_namespace(
    turnkeeper_pair, turnkeeper_env, client_tls, postgres_url
):
    agent, gate = turnkeeper_pair.agent.address, Gate()
    turnkeeper_pair.model.add(Reply("Half", gate))
    with (
        Service.session(agent, postgres_url, env=turnkeeper_env) as owner,
        Service.session(agent, postgres_url, env=turnkeeper_env) as other,
    ):
        async with (
            Client(owner.address, token="shop-token", tls=client_tls) as first,
            Client(other.address, token="shop-token", tls=client_tls) as second,
        ):
            await first.send("shared", "Go.")
            await gate.reached
            assert (await second.interrupt("shared")).ended_turn == 1


async def test_a_key_that_is_not_the_certificates_is_explained(authority):
    tls = Tls(cert=authority.issue("one")[0], key=authority.issue("two")[1])
    with pytest.raises(SetupError, match="--tls-key"):
        Listener("127.0.0.1:0", Security(tls=tls), Limits(), guarded=False)
