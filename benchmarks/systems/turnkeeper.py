"""Turnkeeper with its default settings, through Converse on the generated stubs."""

import tempfile
import uuid
from collections.abc import AsyncIterator, Mapping
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import grpc

from benchmarks.rig import Rig
from benchmarks.systems.system import Conversation, System
from benchmarks.workloads import WrongReply
from turnkeeper.security import Tls
from turnkeeper.testing import Service
from turnkeeper.transport import open_channel
from turnkeeper.v1 import session_service_pb2 as api
from turnkeeper.v1.event_pb2 import END_REASON_COMPLETED, SessionEvent
from turnkeeper.v1.message_pb2 import UserMessage
from turnkeeper.v1.session_service_pb2_grpc import SessionServiceStub

if TYPE_CHECKING:
    from turnkeeper.v1.session_service_pb2_grpc import SessionServiceAsyncStub

CONFIG = Path(__file__).resolve().parent.parent / "agent" / "turnkeeper.toml"


class ConverseStream(Conversation):
    def __init__(self, stub: "SessionServiceAsyncStub", session_id: str) -> None:
        super().__init__(session_id)
        self._call = stub.Converse()
        self._name, self._commands = uuid.uuid4().hex, 0

    async def attach(self) -> None:
        await self._call.write(api.ConverseRequest(attach=api.Attach(session_id=self.session_id)))
        await self._next()

    async def send(self, message: str) -> None:
        await self.command(send=api.SendRequest(message=UserMessage(text=message)))

    async def command(self, **one: Any) -> None:
        """Write a command, named as in ConverseRequest, under a new id."""
        for request in one.values():
            request.request_id = self._new_id()
        await self._call.write(api.ConverseRequest(**one))

    async def until(self, kind: str) -> SessionEvent:
        while not (event := (await self._next()).event).HasField(kind):  # type: ignore[arg-type]
            pass
        return event

    async def read(self) -> str | None:
        while True:
            event = (await self._next()).event
            kind = event.WhichOneof("kind")
            if kind == "text_delta":
                return event.text_delta.text
            if kind == "turn_ended" and event.turn_ended.reason == END_REASON_COMPLETED:
                return None
            if kind in ("turn_ended", "retrying"):
                raise WrongReply(str(event))

    async def interrupt(self, message: str) -> None:
        await self.command(interrupt=api.InterruptRequest(message=UserMessage(text=message)))
        await self.until("turn_ended")

    async def close(self) -> None:
        await self._call.done_writing()
        while isinstance(await self._call.read(), api.ConverseResponse):
            pass

    async def _next(self) -> api.ConverseResponse:
        response = await self._call.read()
        if not isinstance(response, api.ConverseResponse) or response.HasField("refusal"):
            raise WrongReply(str(response))
        return response

    def _new_id(self) -> str:
        self._commands += 1
        return f"{self._name}-{self._commands}"


class Turnkeeper(System):
    def __init__(self, channel: grpc.aio.Channel, session: Service, agent: Service) -> None:
        self.stub = SessionServiceStub(channel)
        self.session = session
        self.agent = agent
        self.pids = [session.pid, agent.pid]

    async def open(self, session_id: str = "") -> ConverseStream:
        stream = ConverseStream(self.stub, session_id)
        await stream.attach()
        return stream

    async def fork(self, session_id: str, turns: int) -> str:
        copy = uuid.uuid4().hex
        await self.stub.ForkSession(
            api.ForkSessionRequest(session_id=session_id, turn=turns, new_session_id=copy)
        )
        return copy


@asynccontextmanager
async def start_turnkeeper(
    rig: Rig,
    *,
    store: str = "",
    env: Mapping[str, str] | None = None,
    config: Path = CONFIG,
    tls: Tls | None = None,
) -> AsyncIterator[Turnkeeper]:
    """On a new SQLite file, unless `store` names another. `tls` is for the driver's end."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=rig.folder)))
        agent = Service.agent(rig.model_url, config=config, env=env)
        session = Service.session(
            agent.address, store or folder / "bench.db", config=config, env=env
        )
        with rig.on_server_core():
            stack.enter_context(agent)
            stack.enter_context(session)
        async with open_channel(session.address, tls) as channel:
            yield Turnkeeper(channel, session, agent)
