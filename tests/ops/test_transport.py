"""The gRPC settings, on a bare listener."""

import asyncio
import os
import signal
import socket
import sys
from contextlib import contextmanager

import grpc
import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from turnkeeper.processes import ServiceProcess
from turnkeeper.transport import open_channel

BARE_SERVICE = """
from turnkeeper import limits, logs, security, serving

async def main():
    listener = serving.Listener("127.0.0.1:0", security.Security(), limits.Limits(), guarded=False)
    await listener.start([])
    await listener.until_signal()

logs.configure_logs("bare-service")
serving.run_service("bare", main())
"""


@pytest.fixture(scope="module")
def service():
    service = ServiceProcess([BARE_SERVICE], os.environ, program=[sys.executable, "-c"])
    service.address = service.wait_for_address(60)
    yield service
    service.kill()


@contextmanager
def frozen(service):
    service.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        service.send_signal(signal.SIGCONT)


async def test_a_stream_from_a_frozen_server_ends_as_unavailable(service):
    async with open_channel(service.address, dead_peer_seconds=1) as channel:
        stream = HealthStub(channel).Watch(HealthCheckRequest(), timeout=30)
        await stream.read()
        with frozen(service), pytest.raises(grpc.aio.AioRpcError) as raised:
            await stream.read()
    assert raised.value.code() == grpc.StatusCode.UNAVAILABLE
    assert "ping timeout" in raised.value.details()


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "dns:///localhost"])
async def test_a_proxy_in_the_environment_is_not_used_for_loopback(service, monkeypatch, host):
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{refusing.getsockname()[1]}")
        async with open_channel(service.address.replace("127.0.0.1", host)) as channel:
            answer = await HealthStub(channel).Check(HealthCheckRequest())
    assert answer.status == HealthCheckResponse.SERVING


async def test_a_message_past_the_limit_still_reaches_the_code_that_would_refuse_it(service):
    async with open_channel(service.address) as channel:
        with pytest.raises(grpc.aio.AioRpcError) as raised:
            await HealthStub(channel).Check(HealthCheckRequest(service="x" * (41 << 20)))
    assert raised.value.code() == grpc.StatusCode.NOT_FOUND


async def test_a_burst_of_thousands_of_new_calls_loses_none(service):
    async with open_channel(service.address) as channel:
        check = HealthStub(channel).Check
        await check(HealthCheckRequest())
        # Once it thaws, the server meets them all at once.
        with frozen(service):
            calls = [check(HealthCheckRequest()) for _ in range(3500)]
            await asyncio.sleep(0)
        answers = await asyncio.gather(*calls)
    assert {answer.status for answer in answers} == {HealthCheckResponse.SERVING}
