"""What a span says of a tool call, whichever service writes it."""

from turnkeeper import telemetry
from turnkeeper.telemetry.spans import Attributes, Span, excerpt
from turnkeeper.v1 import event_pb2
from turnkeeper.v1.event_pb2 import ToolFinished
from turnkeeper.v1.message_pb2 import ToolCall

ERROR_TYPES = {
    event_pb2.TOOL_STATUS_ERROR: "tool_error",
    event_pb2.TOOL_STATUS_TIMED_OUT: "timeout",
    event_pb2.TOOL_STATUS_UNKNOWN: "lost",
}
STATUSES = telemetry.words_of(event_pb2.ToolStatus)
# The API's limit. A model can call a tool that does not exist, by any name.
_NAME_CHARS = 128


def call_attributes(call: ToolCall) -> Attributes:
    return {"gen_ai.tool.name": call.name[:_NAME_CHARS], "gen_ai.tool.call.id": call.call_id}


def tool_span(span: Span, call: ToolCall, result: ToolFinished) -> Span:
    """Fill the span in. One without a name becomes the conventions' execute_tool."""
    attributes = span.attributes
    attributes |= call_attributes(call)
    if not span.name:
        span.name = attributes["gen_ai.operation.name"] = "execute_tool"
        attributes["gen_ai.tool.type"] = "function"
    span.name += f" {attributes['gen_ai.tool.name']}"
    attributes["turnkeeper.tool.status"] = STATUSES[result.status]
    span.error_type = ERROR_TYPES.get(result.status, "")
    if telemetry.capture_content():
        attributes["gen_ai.tool.call.arguments"] = excerpt(call.input_json)
        attributes["gen_ai.tool.call.result"] = excerpt(result.output.text)
    return span
