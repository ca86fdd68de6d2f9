"""The systems that stream over HTTP: Agno, pydantic-ai, and the mock model by itself."""

import re
import tempfile
from abc import abstractmethod
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp
import orjson

from benchmarks.rig import ROOT, Rig
from benchmarks.systems.system import Conversation, System
from benchmarks.workloads import WrongReply
from turnkeeper.errors import SetupError
from turnkeeper.processes import ServiceProcess
from turnkeeper.testing import API_KEY
from turnkeeper.testing.service import clean_environment

PEERS = ROOT / "benchmarks" / "peers"
PEERS_PYTHON = PEERS / ".venv" / "bin" / "python"

_EVENT = re.compile(rb"event: (\w+)\ndata: (.*)\n\n")


class EventStream(Conversation):
    """A turn is one POST, answered with server-sent events."""

    text_event = b"RunContent"
    last_event = b"RunCompleted"

    def __init__(self, http: aiohttp.ClientSession, session_id: str = "") -> None:
        super().__init__(session_id)
        self._http = http
        self._events: deque[tuple[bytes, bytes]] = deque()

    @abstractmethod
    async def post(self, message: str) -> aiohttp.ClientResponse: ...

    def text_of(self, data: bytes) -> str:
        return str(orjson.loads(data).get("content") or "")

    async def send(self, message: str) -> None:
        self._response = await self.post(message)
        self._unparsed = b""
        self._latest = (b"", b"")

    async def read(self) -> str | None:
        while event := await self._next():
            if event[0] == self.text_event and (text := self.text_of(event[1])):
                return text
        if self._latest[0] != self.last_event:
            raise WrongReply(f"the stream ended with {self._latest}")
        return None

    async def close(self) -> None:
        """Connections belong to the pool."""

    async def _next(self) -> tuple[bytes, bytes] | None:
        while not self._events:
            chunk = await self._response.content.readany()
            if not chunk:
                self._response.release()
                return None
            whole, end, self._unparsed = (self._unparsed + chunk).rpartition(b"\n\n")
            self._events.extend(_EVENT.findall(whole + end))
        self._latest = self._events.popleft()
        return self._latest


class AgnoStream(EventStream):
    async def post(self, message: str) -> aiohttp.ClientResponse:
        form = {"message": message, "session_id": self.session_id, "stream": "true"}
        return await self._http.post("/agents/bench/runs", data=form)

    async def interrupt(self, message: str) -> None:
        run_id = orjson.loads(self._latest[1])["run_id"]
        async with self._http.post(f"/agents/bench/runs/{run_id}/cancel") as response:
            await response.read()
        while await self._next():
            pass
        await self.send(message)


class PydanticAiStream(EventStream):
    async def post(self, message: str) -> aiohttp.ClientResponse:
        turn = {"message": message, "session_id": self.session_id}
        return await self._http.post("/runs", json=turn)


class DirectStream(EventStream):
    text_event = b"content_block_delta"
    last_event = b"message_stop"

    async def post(self, message: str) -> aiohttp.ClientResponse:
        body = {"messages": [{"role": "user", "content": message}]}
        return await self._http.post("/v1/messages", json=body)

    def text_of(self, data: bytes) -> str:
        return str(orjson.loads(data)["delta"]["text"])


class HttpSystem(System):
    def __init__(self, http: aiohttp.ClientSession, stream: type[EventStream], pid: int) -> None:
        self._http = http
        self._stream = stream
        self.pids = [pid]
        self.can_interrupt = stream is AgnoStream

    async def open(self, session_id: str = "") -> Conversation:
        return self._stream(self._http, session_id)

    async def fork(self, session_id: str, turns: int) -> str:
        async with self._http.post(f"/fork/{session_id}") as response:
            return str(await response.json())


@asynccontextmanager
async def start_peer(rig: Rig, server: str, stream: type[EventStream]) -> AsyncIterator[System]:
    if not PEERS_PYTHON.exists():
        raise SetupError("the peers are not installed: run `make bench`, which installs them")
    env = clean_environment() | {
        "ANTHROPIC_BASE_URL": rig.model_url,
        "ANTHROPIC_API_KEY": API_KEY,
        "AGNO_TELEMETRY": "false",
        "ANTHROPIC_OPEN_TELEMETRY": "false",
    }
    with tempfile.TemporaryDirectory(dir=rig.folder) as folder:
        with rig.on_server_core():
            peer = ServiceProcess(
                [str(PEERS / server)], env, Path(folder), program=[str(PEERS_PYTHON)]
            )
        try:
            async with _client(f"http://{peer.wait_for_address()}") as http:
                yield HttpSystem(http, stream, peer.process.pid)
        finally:
            peer.kill()


@asynccontextmanager
async def call_directly(rig: Rig) -> AsyncIterator[System]:
    """The mock with nothing in between, against which the systems' delay is measured."""
    async with _client(rig.model_url) as http:
        yield HttpSystem(http, DirectStream, rig.model_pid)


def _client(url: str) -> aiohttp.ClientSession:
    connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=600)
    return aiohttp.ClientSession(url, connector=connector, raise_for_status=True)
