"""The HTTP side of a model request: TLS, proxies, compression and reuse of connections."""

import contextlib
import ssl

import pytest
from aiohttp import web

from agent_service.model import transport
from agent_service.model.api import ModelApi
from agent_service.model.faults import Cause
from agent_service.model.relay import Relay
from agent_service.model.stream_parser import StreamParser
from agent_service.model.window import Window
from tests.agent.test_stream_parser import stream, text_block
from tests.ops.certificates import Authority
from turnkeeper.errors import SetupError
from turnkeeper.limits import Limits


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "test-key")
    transport._proxy_for.cache_clear()
    yield
    transport._proxy_for.cache_clear()


@contextlib.asynccontextmanager
async def serving(tls=None):
    """Gives a port, and the URL and the client's address of each request."""
    seen = []

    async def answer(request):
        seen.append((str(request.url), request.transport.get_extra_info("peername")))
        response = web.Response(body=stream(*text_block("Hi")), content_type="text/event-stream")
        response.enable_compression()
        return response

    runner = web.ServerRunner(web.Server(answer))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
    try:
        yield runner.addresses[0][1], seen
    finally:
        await runner.cleanup()


async def outcomes(count=1):
    async def ignore(_):
        pass

    async def one(api):
        parser = StreamParser()
        return await api.request(b"{}", parser, Relay(parser, ignore, Window(()), 3, shown=False))

    async with contextlib.aclosing(await ModelApi.from_environment(Limits())) as api:
        return [await one(api) for _ in range(count)]


async def test_tls_is_verified_and_its_connection_reused(tmp_path, monkeypatch):
    authority = Authority(tmp_path, "authority")
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(*authority.issue("localhost"))
    async with serving(tls) as (port, seen):
        monkeypatch.setenv("ANTHROPIC_BASE_URL", f"https://localhost:{port}/gateway")
        (untrusted,) = await outcomes()
        assert (untrusted.cause, seen) == (Cause.CONNECTION, [])
        assert "certificate" in untrusted.words

        monkeypatch.setenv("SSL_CERT_FILE", str(authority.path))
        assert [reply.blocks[0]["text"] for reply in await outcomes(3)] == ["Hi"] * 3
    ((url, _),) = set(seen)
    assert url == f"https://localhost:{port}/gateway/v1/messages"


@pytest.mark.parametrize("bypassed", [False, True])
async def test_the_proxy_variables_are_obeyed(monkeypatch, bypassed):
    async with serving() as (port, direct), serving() as (proxy_port, proxied):
        monkeypatch.setenv("ANTHROPIC_BASE_URL", f"http://127.0.0.1:{port}")
        monkeypatch.setenv("HTTP_PROXY", f"http://127.0.0.1:{proxy_port}")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1" if bypassed else "")
        await outcomes()
    assert (len(direct), len(proxied)) == (bypassed, not bypassed)


async def test_a_base_url_without_a_scheme_is_refused_at_the_start(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "localhost:8080")
    with pytest.raises(SetupError, match="ANTHROPIC_BASE_URL"):
        await ModelApi.from_environment(Limits())
