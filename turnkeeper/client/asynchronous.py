"""The client. The blocking one runs this same code on a thread."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import aclosing
from typing import Any, Literal, Self, Unpack
from weakref import WeakValueDictionary

from turnkeeper.client.errors import Invalid
from turnkeeper.client.link import Link
from turnkeeper.client.messages import (
    MessageFields,
    SendFields,
    choice,
    new_id,
    send_request,
    user_message,
)
from turnkeeper.client.subscription import MessageTrail, subscribe
from turnkeeper.client.tools import ToolRunner, ToolRuns
from turnkeeper.security import Tls
from turnkeeper.v1 import session_service_pb2 as api
from turnkeeper.v1.event_pb2 import Outcome, SessionEvent
from turnkeeper.v1.message_pb2 import Caller, ToolOutput
from turnkeeper.v1.session_pb2 import Session
from turnkeeper.v1.session_service_pb2 import Receipt

Tools = Sequence[Callable[..., Any]]
Events = AsyncGenerator[SessionEvent, None]


class Client:
    """Talks to a session service. Use it with `async with`, on one event loop.

    Commands for one session reach it in the order of the calls. One that gets no answer is
    repeated under its request id, for up to `patience` seconds.
    """

    def __init__(
        self,
        server: str = "127.0.0.1:7451",
        *,
        token: str | None = None,
        tls: Tls | None = None,
        metadata: Sequence[tuple[str, str]] = (),
        caller: Caller | None = None,
        traceparent: str = "",
        patience: float = 60,
    ) -> None:
        self._link = Link(server, token, tls, metadata, patience)
        self._caller = caller
        self._traceparent = traceparent
        self._lanes: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._tool_runs = ToolRuns()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()

    async def close(self) -> None:
        """End this client's calls and tools. Turns go on."""
        await self._tool_runs.cancel()
        await self._link.close()

    async def ask(self, session_id: str, text: str, **fields: Unpack[SendFields]) -> Outcome:
        """Send a message and wait for its outcome, running `tools` as the model calls them."""
        # Sent first, so that it keeps its place in the order without holding up later commands.
        receipt = await self.send(session_id, text, **fields)
        if tools := fields.get("tools"):
            async for _ in self.follow(receipt, tools=tools):
                pass
        wait = api.AskRequest(session_id=session_id, request_id=receipt.request_id, wait_only=True)
        answer: api.AskResponse = await self._link.call(self._link.stub.Ask, wait)
        return answer.outcome

    async def stream(self, session_id: str, text: str, **fields: Unpack[SendFields]) -> Events:
        """Send a message when the first event is asked for, and `follow` it."""
        receipt = await self.send(session_id, text, **fields)
        async with aclosing(self.follow(receipt, tools=fields.get("tools") or ())) as events:
            async for event in events:
                yield event

    async def follow(self, receipt: Receipt, *, tools: Tools = ()) -> Events:
        """The events of a message and its turn. The last is its TurnEnded or MessageDropped."""
        if not receipt.admission:
            raise Invalid("this receipt is of a command without a message")
        trail = MessageTrail(receipt.request_id)
        runner = self._runner(receipt.session_id, tools)
        source = subscribe(
            self._link, receipt.session_id, receipt.after_seq, runner.attached, is_last=trail.ends
        )
        async with aclosing(source) as events:
            async for event in events:
                if trail.concerns(event):
                    runner.see(event)
                    yield event

    async def watch(
        self,
        session_id: str,
        after_seq: int | None = None,
        *,
        tools: Tools = (),
        on_attach: Callable[[Session], None] | None = None,
        on_lost: Callable[[], None] | None = None,
    ) -> Events:
        """A session's events, from now or after a cursor, without end. Runs calls of `tools`."""
        runner = self._runner(session_id, tools)

        def attached(session: Session) -> None:
            runner.attached(session)
            for waiting in session.waiting_tools:
                runner.start(waiting, session.turn)
            if on_attach:
                on_attach(session)

        source = subscribe(self._link, session_id, after_seq, attached, on_lost)
        async with aclosing(source) as events:
            async for event in events:
                runner.see(event)
                yield event

    async def send(self, session_id: str, text: str, **fields: Unpack[SendFields]) -> Receipt:
        """Start a turn, or follow `when_busy`. Creates the session, or reopens it."""
        request = send_request(text, **_content(fields))
        return await self._command(self._link.stub.Send, session_id, request, fields)

    async def queue(self, session_id: str, text: str, **fields: Unpack[MessageFields]) -> Receipt:
        """Add a follow-up that gets a turn of its own."""
        request = api.QueueRequest(message=user_message(text, **_content(fields)))
        return await self._command(self._link.stub.Queue, session_id, request, fields)

    async def steer(self, session_id: str, text: str, **fields: Unpack[MessageFields]) -> Receipt:
        """Join the current turn at its next round."""
        request = api.SteerRequest(message=user_message(text, **_content(fields)))
        return await self._command(self._link.stub.Steer, session_id, request, fields)

    async def interrupt(
        self,
        session_id: str,
        text: str = "",
        *,
        turn: int = 0,
        queue_policy: Literal["drop_own", "keep", "drop_all"] | None = None,
        **fields: Unpack[MessageFields],
    ) -> Receipt:
        """End the current turn now. The message, if there is one, runs next."""
        message = user_message(text, **_content(fields))
        request = api.InterruptRequest(
            message=message if text or message.attachments else None,
            turn=turn,
            queue_policy=choice(api.QueuePolicy, "queue_policy", queue_policy),
        )
        return await self._command(self._link.stub.Interrupt, session_id, request, fields)

    async def stop(self, session_id: str, *, request_id: str = "") -> Receipt:
        """End the turn, the queue, background tasks and child sessions."""
        request = api.StopRequest(request_id=request_id)
        return await self._command(self._link.stub.Stop, session_id, request)

    async def withdraw(self, session_id: str, message_id: str, *, request_id: str = "") -> Receipt:
        """Take back a waiting message. Its id is the `request_id` of its receipt."""
        request = api.WithdrawRequest(request_id=request_id, message_id=message_id)
        return await self._command(self._link.stub.Withdraw, session_id, request)

    async def approve(self, session_id: str, call_id: str) -> Receipt:
        """Let a call that waits for approval run."""
        return await self._resolve(session_id, call_id, approval=api.Approval(approved=True))

    async def deny(self, session_id: str, call_id: str, reason: str = "") -> Receipt:
        """Refuse a call that waits for approval. The model is told the reason."""
        return await self._resolve(session_id, call_id, approval=api.Approval(reason=reason))

    async def answer(self, session_id: str, call_id: str, output: ToolOutput) -> Receipt:
        """Give the result of a client tool that you ran yourself."""
        return await self._resolve(session_id, call_id, output=output)

    async def session(self, session_id: str) -> Session:
        """The state of one session."""
        request = api.GetSessionRequest(session_id=session_id)
        answer: api.GetSessionResponse = await self._link.call(self._link.stub.GetSession, request)
        return answer.session

    async def sessions(self) -> AsyncGenerator[Session, None]:
        """Every session, newest first, fetched a page at a time."""
        request = api.ListSessionsRequest()
        while True:
            page = await self._link.call(self._link.stub.ListSessions, request)
            for session in page.sessions:
                yield session
            if not page.next_page_token:
                return
            request.page_token = page.next_page_token

    async def events(self, session_id: str, after_seq: int = 0) -> Events:
        """The stored events after a cursor, fetched a page at a time."""
        request = api.ListEventsRequest(session_id=session_id, after_seq=after_seq)
        while True:
            page = await self._link.call(self._link.stub.ListEvents, request)
            for event in page.events:
                request.after_seq = event.seq
                yield event
            if not page.has_more:
                return

    async def fork(self, session_id: str, turn: int, new_session_id: str = "") -> Session:
        """Copy a session as of the end of a turn. 0 copies only its options."""
        request = api.ForkSessionRequest(
            session_id=session_id, turn=turn, new_session_id=new_session_id or new_id()
        )
        answer: api.ForkSessionResponse = await self._in_order(self._link.stub.ForkSession, request)
        return answer.session

    async def delete(self, session_id: str) -> None:
        """Stop a session and erase it with its child sessions."""
        request = api.DeleteSessionRequest(session_id=session_id)
        await self._in_order(self._link.stub.DeleteSession, request)

    def _runner(self, session_id: str, tools: Tools) -> ToolRunner:
        return ToolRunner(tools, session_id, self._link, self._tool_runs, self.answer)

    async def _resolve(self, session_id: str, call_id: str, **resolution: Any) -> Receipt:
        request = api.ResolveToolRequest(call_id=call_id, **resolution)
        return await self._command(self._link.stub.ResolveTool, session_id, request)

    async def _command(
        self,
        method: Callable[..., Awaitable[Any]],
        session_id: str,
        request: Any,
        fields: MessageFields | None = None,
    ) -> Receipt:
        request.session_id = session_id
        request.request_id = request.request_id or (fields or {}).get("request_id") or new_id()
        if fields is not None and request.HasField("message"):
            request.message.traceparent = request.message.traceparent or self._traceparent
            if self._caller:
                request.message.caller.CopyFrom(self._caller)
        receipt: Receipt = (await self._in_order(method, request)).receipt
        return receipt

    async def _in_order(self, method: Callable[..., Awaitable[Any]], request: Any) -> Any:
        # A lock wakes its waiters first come, first served, and leaves the table with the last.
        async with self._lanes.setdefault(request.session_id, asyncio.Lock()):
            return await self._link.call(method, request)


def _content(fields: MessageFields) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if name != "request_id"}
