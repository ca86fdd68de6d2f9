"""The span and the metric of one tool call, by OpenTelemetry's GenAI conventions."""

import time

from opentelemetry.trace import Span, StatusCode

from turnkeeper import telemetry
from turnkeeper.agent.v1.agent_service_pb2 import TurnContext
from turnkeeper.content import cut_middle
from turnkeeper.settings import DEFAULT_AGENT
from turnkeeper.v1.event_pb2 import (
    TOOL_STATUS_ERROR,
    TOOL_STATUS_OK,
    TOOL_STATUS_TIMED_OUT,
    ToolFinished,
)
from turnkeeper.v1.message_pb2 import ToolCall

_CAPTURED_CHARS = 10_000
_ERROR_TYPES = {TOOL_STATUS_ERROR: "tool_error", TOOL_STATUS_TIMED_OUT: "timeout"}

_duration = telemetry.meter.create_histogram(
    "gen_ai.execute_tool.duration",
    unit="s",
    description="How long a tool call took.",
    explicit_bucket_boundaries_advisory=[0.01 * 2**n for n in range(14)],
)


class CallTrace:
    def __init__(self, call: ToolCall, context: TurnContext) -> None:
        self._started = time.monotonic()
        self._attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": call.name,
            "gen_ai.tool.type": "function",
            "gen_ai.agent.name": context.options.agent or DEFAULT_AGENT,
        }
        self._span = self._start_span(call, context) if telemetry.tracing() else None
        self.traceparent = (
            telemetry.traceparent_of(self._span) if self._span else context.traceparent
        )

    def _start_span(self, call: ToolCall, context: TurnContext) -> Span:
        attributes = {
            **self._attributes,
            "gen_ai.tool.call.id": call.call_id,
            "gen_ai.conversation.id": context.session_id,
        }
        if telemetry.capture_content():
            attributes["gen_ai.tool.call.arguments"] = cut_middle(call.input_json, _CAPTURED_CHARS)
        parent = telemetry.context_of(context.traceparent)
        return telemetry.tracer.start_span(
            f"execute_tool {call.name}", context=parent, attributes=attributes
        )

    def end(self, result: ToolFinished) -> None:
        """A result without a status stands for a cancelled call."""
        if result.status != TOOL_STATUS_OK:
            self._attributes["error.type"] = _ERROR_TYPES.get(result.status, "cancelled")
        _duration.record(time.monotonic() - self._started, self._attributes)
        if self._span is None:
            return
        self._span.set_attributes(self._attributes)
        if result.status in _ERROR_TYPES:
            self._span.set_status(StatusCode.ERROR)
        if telemetry.capture_content():
            text = cut_middle(result.output.text, _CAPTURED_CHARS)
            self._span.set_attribute("gen_ai.tool.call.result", text)
        self._span.end()
