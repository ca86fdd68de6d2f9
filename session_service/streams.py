"""Converse and Watch: a session's events going out, and commands coming in."""

import asyncio
from collections.abc import Awaitable, Callable

import grpc

from session_service.admission import check_id
from session_service.core.inputs import Request
from session_service.core.step import Refused, invalid
from session_service.feed import Subscriber
from session_service.intake import Intake
from session_service.metrics import count_refusal
from session_service.rpc import Call, parse
from session_service.session import Answer, Session
from session_service.sessions import Sessions
from session_service.store.interface import Key
from turnkeeper.v1 import session_service_pb2 as api
from turnkeeper.v1.event_pb2 import SessionEvent

Obey = Callable[[Call, Session, Request, Answer], Awaitable[api.Receipt]]

# A client that sends this many commands without reading their answers is not read further.
MOST_UNREAD_ANSWERS = 1000
# An id that is refused for its length is not sent back whole.
ECHOED_ID_CHARS = 4096


async def watch(sessions: Sessions, call: Call, data: bytes) -> None:
    request = parse(api.WatchRequest, data)
    check_id("session_id", request.session_id, sessions.settings.limits)
    write = call.context.write
    async with sessions.use(Key(call.namespace, request.session_id)) as session:
        view, subscriber = await session.subscribe(_cursor(request))
        try:
            await write(api.WatchResponse(attached=view).SerializeToString())
            # It can be megabytes, and the stream may stay for days.
            del view
            while isinstance(event := await subscriber.next(), SessionEvent):
                await write(api.WatchResponse(event=event).SerializeToString())
        finally:
            subscriber.close()


class Conversation:
    def __init__(self, sessions: Sessions, intake: Intake, call: Call, obey: Obey) -> None:
        self._sessions, self._intake, self._call, self._obey = sessions, intake, call, obey
        self._room = asyncio.Semaphore(MOST_UNREAD_ANSWERS)

    async def run(self) -> None:
        attach = await self._read_attach()
        if attach is None:
            return
        async with self._sessions.use(Key(self._call.namespace, attach.session_id)) as session:
            view, subscriber = await session.subscribe(_cursor(attach))
            reader = asyncio.create_task(self._read_commands(session, subscriber))
            try:
                await self._write(api.ConverseResponse(attached=view))
                del view
                await self._write_items(subscriber)
            finally:
                reader.cancel()
                subscriber.close()

    async def _read_attach(self) -> api.Attach | None:
        # A call whose session is moving between replicas begins again with the same Attach.
        while (data := self._call.attach or await self._call.context.read()) is not grpc.aio.EOF:
            command = None
            try:
                command = _command_in(data)
                if not isinstance(command, api.Attach):
                    raise invalid("Begin the stream with Attach.")
                check_id("session_id", command.session_id, self._sessions.settings.limits)
                self._call.attach = data
                return command
            except Refused as refused:
                await self._write(api.ConverseResponse(refusal=_refusal(command, refused)))
        return None

    async def _read_commands(self, session: Session, subscriber: Subscriber) -> None:
        try:
            while (data := await self._call.context.read()) is not grpc.aio.EOF:
                await self._room.acquire()
                await self._intake.wait_to_parse(data)
                await self._answer(session, subscriber, data)
                # An idle stream would otherwise hold its last command, which may be megabytes.
                del data
            subscriber.end_when_idle()
        except Exception as error:
            subscriber.fail(error)

    async def _answer(self, session: Session, subscriber: Subscriber, data: bytes) -> None:
        command = None
        try:
            command = _command_in(data)
            if isinstance(command, api.Attach):
                raise invalid("The stream is attached already. Open another for another session.")
            if command.session_id not in ("", session.key.session_id):
                raise invalid("session_id is not that of the stream. Leave it empty.")
            await self._obey(self._call, session, command, subscriber.push)
        except Refused as refused:
            subscriber.push(_refusal(command, refused))

    async def _write_items(self, subscriber: Subscriber) -> None:
        while (item := await subscriber.next()) is not None:
            if isinstance(item, SessionEvent):
                await self._write(api.ConverseResponse(event=item))
                continue
            if isinstance(item, api.Receipt):
                await self._write(api.ConverseResponse(receipt=item))
            else:
                await self._write(api.ConverseResponse(refusal=item))
            self._room.release()

    def _write(self, response: api.ConverseResponse) -> Awaitable[None]:
        return self._call.context.write(response.SerializeToString())


def _command_in(data: bytes) -> api.Attach | Request:
    request = parse(api.ConverseRequest, data)
    name = request.WhichOneof("command")
    if name is None:
        raise invalid("The request holds no command that this server knows.")
    command: api.Attach | Request = getattr(request, name)
    return command


def _refusal(command: api.Attach | Request | None, refused: Refused) -> api.Refusal:
    count_refusal(refused.reason)
    request_id = getattr(command, "request_id", "")[:ECHOED_ID_CHARS]
    return api.Refusal(request_id=request_id, reason=refused.reason, detail=refused.detail)


def _cursor(request: api.Attach | api.WatchRequest) -> int | None:
    return request.after_seq if request.HasField("after_seq") else None
