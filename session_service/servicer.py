"""The RPCs of SessionService."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any

import grpc
from google.protobuf.message import Message

from session_service import admission, forwarding, reading, rpc, streams, tracing
from session_service.core.inputs import Command, Request
from session_service.intake import Intake
from session_service.outcomes import outcome_event
from session_service.rpc import Call, parse
from session_service.session import Answer, Session
from session_service.sessions import Sessions
from session_service.store.interface import Key
from session_service.views import outcome_of, session_view
from turnkeeper.security import Security
from turnkeeper.v1 import session_service_pb2 as api

SERVICE = api.DESCRIPTOR.services_by_name["SessionService"]
COMMANDS = ("Send", "Queue", "Steer", "Interrupt", "Stop", "Withdraw", "ResolveTool")


class Servicer:
    def __init__(self, sessions: Sessions) -> None:
        self._sessions = sessions
        self._store = sessions.store
        self._limits = sessions.settings.limits
        self._intake = Intake(self._store, self._limits)

    def add_to(self, server: grpc.aio.Server, security: Security) -> None:
        unary: dict[str, rpc.Method] = {
            "Ask": self.ask,
            "GetSession": self.get_session,
            "ListSessions": self.list_sessions,
            "ListEvents": self.list_events,
            "ForkSession": self.fork_session,
            "DeleteSession": self.delete_session,
        }
        for name in COMMANDS:
            kinds = getattr(api, f"{name}Request"), getattr(api, f"{name}Response")
            unary[name] = partial(self.command, *kinds)

        def handle(name: str, relay: forwarding.Relay, method: rpc.Method) -> Any:
            path = f"/{SERVICE.full_name}/{name}"
            anywhere = forwarding.forwarded(self._sessions.peers, path, relay, method)
            return rpc.handler(anywhere, security)

        converse = handle("Converse", forwarding.relay_conversation, self.converse)
        watch = handle("Watch", forwarding.relay_watch, self.watch)
        handlers: dict[str, grpc.RpcMethodHandler[Any, Any]] = {
            "Converse": grpc.stream_stream_rpc_method_handler(converse),
            "Watch": grpc.unary_stream_rpc_method_handler(watch),
        }
        for name, method in unary.items():
            answer = handle(name, forwarding.relay_unary, method)
            handlers[name] = grpc.unary_unary_rpc_method_handler(answer)
        server.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler(SERVICE.full_name, handlers)]
        )

    async def converse(self, call: Call, _: object) -> None:
        await streams.Conversation(self._sessions, self._intake, call, self._obey).run()

    async def watch(self, call: Call, data: bytes) -> None:
        await streams.watch(self._sessions, call, data)

    async def command(
        self,
        request_kind: type[Request],
        response_kind: Callable[..., Message],
        call: Call,
        data: bytes,
    ) -> Message:
        await self._intake.wait_to_parse(data)
        request = parse(request_kind, data)
        key = self._key(call, request.session_id)
        holding = self._intake.holding(key, request.request_id, len(data))
        async with self._sessions.use(key) as session, holding:
            return response_kind(receipt=await self._obey(call, session, request))

    async def ask(self, call: Call, data: bytes) -> Message:
        await self._intake.wait_to_parse(data)
        wait_only = parse(api.AskRequest, data).wait_only
        # An Ask has the fields of a Send, and each can repeat the other.
        request = parse(api.SendRequest, data)
        key = self._key(call, request.session_id)
        holding = self._intake.holding(key, request.request_id, len(data))
        async with self._sessions.use(key) as session, holding:
            if wait_only:
                admission.check_id("request_id", request.request_id, self._limits)
            else:
                await self._obey(call, session, request)
            event, metadata = await outcome_event(self._store, session, request.request_id)
        limit = self._limits.event_bytes
        outcome = outcome_of(event, request.session_id, request.request_id, metadata, limit)
        return api.AskResponse(outcome=outcome)

    async def get_session(self, call: Call, data: bytes) -> Message:
        key = self._key(call, parse(api.GetSessionRequest, data).session_id)
        state = await reading.existing_state(self._store, key)
        return api.GetSessionResponse(session=session_view(state, self._limits.event_bytes))

    async def list_sessions(self, call: Call, data: bytes) -> Message:
        request, limit = parse(api.ListSessionsRequest, data), self._limits.event_bytes
        return await reading.list_sessions(self._store, call.namespace, request, limit)

    async def list_events(self, call: Call, data: bytes) -> Message:
        request = parse(api.ListEventsRequest, data)
        key = self._key(call, request.session_id)
        return await reading.list_events(self._store, key, request, self._limits.event_bytes)

    async def fork_session(self, call: Call, data: bytes) -> Message:
        request = parse(api.ForkSessionRequest, data)
        source = self._key(call, request.session_id)
        key = self._key(call, request.new_session_id, "new_session_id")
        async with self._sessions.use(key) as session:
            if session.state.forked_from != (source.session_id, request.turn):
                order = await reading.fork_order(self._store, source, request.turn)
                await asyncio.shield(session.take(order))
            return api.ForkSessionResponse(session=await session.view())

    async def delete_session(self, call: Call, data: bytes) -> Message:
        key = self._key(call, parse(api.DeleteSessionRequest, data).session_id)
        async with self._sessions.use(key) as session:
            await session.delete()
        return api.DeleteSessionResponse()

    def _key(self, call: Call, session_id: str, name: str = "session_id") -> Key:
        admission.check_id(name, session_id, self._limits)
        return Key(call.namespace, session_id)

    async def _obey(
        self, call: Call, session: Session, request: Request, answer: Answer | None = None
    ) -> api.Receipt:
        with tracing.Admission(session.key, request, call.context) as span:
            command = Command(request, span.traceparent, may_be_repeat=bool(request.request_id))
            fingerprint = await admission.admit(request, self._sessions.settings)
            span.receipt = await session.command(command, fingerprint, answer)
        return span.receipt
