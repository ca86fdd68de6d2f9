"""The spans of the session service.

A message stores the traceparent of its admission. The spans of turns, calls and tasks are derived
from that, so they are the same after a restart and on any replica.
"""

import time
from collections.abc import Sequence
from types import TracebackType
from typing import Self

from opentelemetry.trace import SpanKind

from session_service.admission import message_in
from session_service.core.effects import Webhook
from session_service.core.inputs import Request
from session_service.core.state import Call, Message, State, Task, Turn
from session_service.core.step import Refused
from session_service.errors import Unavailable
from session_service.metrics import REFUSALS
from session_service.store.interface import Key
from turnkeeper import telemetry
from turnkeeper.security import Context
from turnkeeper.telemetry import spans
from turnkeeper.telemetry.spans import Span
from turnkeeper.telemetry.tool_spans import call_attributes, tool_span
from turnkeeper.v1 import event_pb2, message_pb2, session_pb2
from turnkeeper.v1.event_pb2 import ToolFinished, TurnEnded
from turnkeeper.v1.session_service_pb2 import Receipt

ADMISSIONS = telemetry.words_of(message_pb2.Admission)
END_REASONS = telemetry.words_of(event_pb2.EndReason)
RUNNERS = telemetry.words_of(session_pb2.WaitingOn)

Links = Sequence[tuple[str, str]]

# Of an id that may have been refused for its length.
_ID_CHARS = 256


class Admission:
    """The span of one command, from its arrival to its receipt or refusal."""

    receipt: Receipt

    def __init__(self, key: Key, request: Request, context: Context) -> None:
        self._key, self._request = key, request
        self.traceparent = ""
        if telemetry.tracing():
            command = request.DESCRIPTOR.name.removesuffix("Request").replace("Tool", "_tool")
            self._name, self._start = f"admit {command.lower()}", time.time()
            self._parent = _callers_span(request, context)
            self.traceparent = spans.enter(self._name, self._parent)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> None:
        # A repeat does nothing, and its first span stands for it.
        if not spans.is_recorded(self.traceparent) or (error is None and self.receipt.duplicate):
            return
        attributes = spans.place(self._key.session_id)
        attributes["turnkeeper.namespace"] = self._key.namespace
        attributes["turnkeeper.request.id"] = self._request.request_id[:_ID_CHARS]
        times = self._start, time.time()
        span = Span(self._name, self.traceparent, self._parent, *times, attributes, SpanKind.SERVER)
        if error is None:
            if self.receipt.admission:
                attributes["turnkeeper.admission"] = ADMISSIONS[self.receipt.admission]
            if self.receipt.ended_turn:
                attributes["turnkeeper.ended_turn"] = self.receipt.ended_turn
        elif isinstance(error, Refused):
            attributes["turnkeeper.refusal"] = REFUSALS[error.reason]
            if telemetry.capture_content():
                attributes["turnkeeper.detail"] = spans.excerpt(error.detail)
        elif isinstance(error, Exception):
            span.error_type = "unavailable" if isinstance(error, Unavailable) else "internal"
        spans.write(span)


def _callers_span(request: Request, context: Context) -> str:
    message = message_in(request)
    if message is not None and (own := message.traceparent) and (own := spans.checked(own)):
        return own
    for key, value in context.invocation_metadata() or ():
        if key == "traceparent":
            return spans.checked(str(value))
    return ""


def source_of(message: Message) -> str:
    """The span that a message came from: its admission, its task, or the parent's ask_agent."""
    if message.origin == message_pb2.ORIGIN_CLIENT:
        return message.trace
    # The id of a child's first message is that of the call.
    return spans.derived(message.trace, message.id)


def turn_traceparent(state: State, number: int, first: Message) -> str:
    return first.trace and spans.derived(first.trace, f"{state.seed} {number}")


def task_traceparent(state: State, task: Task) -> str:
    return spans.derived(task.cause.trace, state.derive_id("task", task.call.call_id))


def queue_span(state: State, message: Message, now: float, ending: str, links: Links) -> Span:
    attributes = spans.place(state.session_id) | {
        "turnkeeper.request.id": message.id,
        "turnkeeper.admission": ADMISSIONS[message.admission],
        "turnkeeper.outcome": ending,
    }
    parent = source_of(message)
    own = spans.child(parent)
    return Span("wait_in_queue", own, parent, message.time, now, attributes, links=links)


def task_span(state: State, task: Task, now: float, result: ToolFinished) -> Span:
    own, parent = task_traceparent(state, task), turn_traceparent(state, task.turn, task.cause)
    attributes = spans.place(state.session_id, task.turn) | {"turnkeeper.task.losses": task.losses}
    span = Span("background_task", own, parent, task.time, now, attributes)
    return tool_span(span, task.call, result)


def webhook_span(webhook: Webhook, own: str, start: float, fault: str) -> Span:
    attributes = {"turnkeeper.request.id": webhook.message_id, "turnkeeper.webhook.id": webhook.id}
    name = f"post_webhook {webhook.route}"
    return Span(name, own, webhook.trace, start, time.time(), attributes, SpanKind.CLIENT, fault)


class TurnSpans:
    """The span of the session's current turn, and those directly under it."""

    def __init__(self, state: State, number: int, first: Message) -> None:
        self._state, self._number, self._first = state, number, first
        self.traceparent = turn_traceparent(state, number, first)
        self.links: list[tuple[str, str]] = []

    def part(self, name: str, start: float, end: float) -> Span:
        attributes = spans.place(self._state.session_id, self._number)
        return Span(name, spans.child(self.traceparent), self.traceparent, start, end, attributes)

    def whole(self, turn: Turn, ended: TurnEnded, now: float, model: str, detail: str) -> Span:
        state, usage = self._state, ended.usage
        cached = usage.cache_read_tokens + usage.cache_write_tokens
        attributes = spans.place(state.session_id, self._number) | {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.name": state.agent,
            "gen_ai.request.model": model,
            "gen_ai.usage.input_tokens": usage.input_tokens + cached,
            "gen_ai.usage.output_tokens": usage.output_tokens,
            "turnkeeper.end_reason": END_REASONS[ended.reason],
        }
        if telemetry.capture_content():
            detail = spans.excerpt(ended.detail)
        if detail:
            attributes["turnkeeper.detail"] = detail
        links = self.links + [(source_of(message), "steer") for message in turn.messages[1:]]
        name, parent = f"invoke_agent {state.agent}", source_of(self._first)
        span = Span(name, self.traceparent, parent, turn.time, now, attributes, links=links)
        if ended.reason == event_pb2.END_REASON_FAILED:
            span.error_type, span.error_detail = "failed", detail
        return span

    def steer(self, message: Message, now: float) -> Span:
        """Shows in the turn's trace when a message of another trace came, and when it joined."""
        span = self.part("steer", message.time, now)
        span.attributes["turnkeeper.request.id"] = message.id
        span.attributes["turnkeeper.message.trace_id"] = spans.trace_id_of(message.trace)
        span.links = [(source_of(message), "steer")]
        return span

    def request(self, waiting: session_pb2.ToolWaiting, now: float) -> Span:
        """A wait is exported only once it is over. Until then, this says what holds the turn."""
        wanted = "approval" if waiting.waiting_on == session_pb2.WAITING_ON_APPROVAL else "result"
        span = self.part(f"request_{wanted} {waiting.call.name}", now, now)
        span.attributes |= call_attributes(waiting.call)
        return span

    def approval(self, call: Call, now: float, ending: str) -> Span:
        span = self.part(f"wait_for_approval {call.call.name}", call.time, now)
        span.attributes |= call_attributes(call.call) | {"turnkeeper.outcome": ending}
        return span

    def delegated(self, call: Call, result: ToolFinished, now: float) -> Span:
        """A call that a client or a child session ran."""
        assert call.waiting is not None
        span = self.part("", call.time, now)
        span.traceparent = spans.derived(self._first.trace, call.call.call_id)
        span.attributes["gen_ai.agent.name"] = self._state.agent
        span.attributes["turnkeeper.tool.runner"] = RUNNERS[call.waiting.waiting_on]
        if call.waiting.child_session_id:
            span.attributes["turnkeeper.child_session.id"] = call.waiting.child_session_id
        return tool_span(span, call.call, result)

    def unreported(self, call: Call, result: ToolFinished, now: float) -> Span:
        """A call that never ran, or that was lost with the service that would have told of it."""
        name, start = ("tool_lost", call.time) if call.started else ("tool_not_run", now)
        return tool_span(self.part(name, start, now), call.call, result)
