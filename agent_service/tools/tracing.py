"""The span and the metric of one tool call, by OpenTelemetry's GenAI conventions."""

import time

from opentelemetry.context import attach

from turnkeeper import telemetry
from turnkeeper.agent.v1.agent_service_pb2 import TurnContext
from turnkeeper.settings import DEFAULT_AGENT
from turnkeeper.telemetry import spans
from turnkeeper.telemetry.instruments import SHORT, Histogram, Labels
from turnkeeper.telemetry.tool_spans import ERROR_TYPES, tool_span
from turnkeeper.v1.event_pb2 import TOOL_STATUS_INTERRUPTED, ToolFinished
from turnkeeper.v1.message_pb2 import ToolCall

_duration = Histogram("gen_ai.execute_tool.duration", "s", "How long a tool call took.", SHORT)


class CallTrace:
    def __init__(self, call: ToolCall, context: TurnContext) -> None:
        self._call, self._context = call, context
        self._start = time.time()
        self.traceparent = context.traceparent
        if telemetry.tracing():
            self.traceparent = spans.child(context.traceparent) or spans.enter("execute_tool", "")
            # For the spans of the tool's own libraries. Each call has a task that ends with it,
            # so nothing is ever detached.
            attach(telemetry.context_of(self.traceparent))

    def end(self, result: ToolFinished) -> None:
        """A result without a status stands for a cancelled call, which is not an error."""
        call, context, now = self._call, self._context, time.time()
        agent = context.options.agent or DEFAULT_AGENT
        if telemetry.measuring():
            labels: Labels = (("gen_ai.tool.name", call.name), ("gen_ai.agent.name", agent))
            if result.status in ERROR_TYPES:
                labels += (("error.type", ERROR_TYPES[result.status]),)
            _duration.record(labels, now - self._start)
        if spans.is_recorded(self.traceparent):
            attributes = spans.place(context.session_id, context.turn)
            attributes["gen_ai.agent.name"] = agent
            span = spans.Span(
                "", self.traceparent, context.traceparent, self._start, now, attributes
            )
            ending = result if result.status else ToolFinished(status=TOOL_STATUS_INTERRUPTED)
            spans.write(tool_span(span, call, ending))
