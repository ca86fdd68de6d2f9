"""Against the SDK's own server, on a real socket."""

import asyncio
import random
from contextlib import asynccontextmanager

import pytest
import uvicorn
from mcp.server import MCPServer
from mcp.server.mcpserver import Image
from PIL import Image as Picture
from starlette.responses import Response

from tests.tools.samples import saved
from tests.tools.toolboxes import names, run, text_from, with_server
from tests.tools.waiting import until
from turnkeeper.testing.service import claim_port

HEADERS = 'headers = { Authorization = "Bearer open-sesame" }\n'


class Tickets:
    def __init__(self, sse=False, sessions=False):
        with claim_port() as claim:
            self.address = f"127.0.0.1:{claim.getsockname()[1]}"
        self.sse, self.sessions = sse, sessions
        self.table = f'url = "http://{self.address}/mcp"\n' + ('type = "sse"\n' if sse else "")
        self.hanging, self.cancelled = asyncio.Event(), asyncio.Event()
        self.everyone = asyncio.Barrier(1)

    async def add(self, a: int, b: int) -> int:
        await self.everyone.wait()
        return a + b

    async def hang(self) -> None:
        self.hanging.set()
        try:
            await asyncio.Event().wait()
        finally:
            self.cancelled.set()

    async def photo(self) -> Image:
        noise = Picture.frombytes("RGB", (700, 700), random.Random(1).randbytes(700 * 700 * 3))
        return Image(data=saved(noise, "PNG", compress_level=0), format="png")

    @asynccontextmanager
    async def serving(self):
        server = MCPServer("tickets", log_level="CRITICAL")
        for function in (self.add, self.hang, self.photo):
            server.add_tool(function)
        app = server.sse_app(sse_path="/mcp") if self.sse else server.streamable_http_app()

        async def guarded(scope, receive, send):
            headers = dict(scope.get("headers", ()))
            answer = app
            if scope["type"] == "http" and headers.get(b"authorization") != b"Bearer open-sesame":
                answer = Response(status_code=401)
            elif self.sessions and headers.get(b"mcp-method") == b"server/discover":
                answer = Response(status_code=400)  # As a server of the older protocol does.
            await answer(scope, receive, send)

        host, port = self.address.split(":")
        config = uvicorn.Config(
            guarded, host, int(port), log_config=None, timeout_graceful_shutdown=0.1
        )
        config.load()
        http = uvicorn.Server(config)
        http.lifespan = config.lifespan_class(config)
        await http.startup()
        try:
            yield
        finally:
            await http.shutdown()


KINDS = {"stateless": {}, "sessions": {"sessions": True}, "sse": {"sse": True}}


@pytest.fixture(params=KINDS.values(), ids=KINDS)
def tickets(request):
    return Tickets(**request.param)


async def test_large_images_cancellation_and_parallel_calls(tickets, tmp_path):
    async with tickets.serving(), with_server(tmp_path, tickets.table + HEADERS) as toolboxes:
        toolbox = await toolboxes.offer("")
        [photo] = (await run(toolbox, "notes__photo")).output.attachments
        assert len(photo.data) > 1024 * 1024

        call = asyncio.create_task(run(toolbox, "notes__hang"))
        await tickets.hanging.wait()
        call.cancel()
        await tickets.cancelled.wait()

        tickets.everyone = asyncio.Barrier(10)
        sums = await asyncio.gather(
            *(text_from(toolbox, "notes__add", a=n, b=1) for n in range(10))
        )
        assert sums == [str(n + 1) for n in range(10)]


async def test_a_server_that_goes_away_mid_call_is_used_again_once_it_is_back(tickets, tmp_path):
    async with with_server(tmp_path, tickets.table + HEADERS) as toolboxes:
        assert names(await toolboxes.offer("")) == []
        async with tickets.serving():
            remembered = [{"name": "notes__hang", "input_schema": {"type": "object"}}]
            early = await toolboxes.offer("", [], remembered)
            call = asyncio.create_task(run(early, "notes__hang"))
            await tickets.hanging.wait()
        assert (await call).output.is_error
        toolbox = await toolboxes.offer("")
        assert (await run(toolbox, "notes__add", a=1, b=2)).output.is_error
        async with tickets.serving():
            assert await text_from(toolbox, "notes__add", a=1, b=2) == "3"


async def test_a_restart_between_calls_costs_no_call(tickets, tmp_path):
    async with tickets.serving():
        toolboxes = await with_server(tmp_path, tickets.table + HEADERS).__aenter__()
        toolbox = await toolboxes.offer("")
    async with tickets.serving():
        try:
            assert await text_from(toolbox, "notes__add", a=1, b=2) == "3"
        finally:
            await toolboxes.__aexit__()


async def test_a_wrong_key_is_reported_without_the_key(tmp_path, caplog):
    tickets = Tickets()
    wrong = HEADERS.replace("open-sesame", "wrong-sesame")
    async with tickets.serving(), with_server(tmp_path, tickets.table + wrong) as toolboxes:
        assert names(await toolboxes.offer("")) == []
        await until(lambda: "headers" in caplog.text)
    assert "sesame" not in caplog.text
