"""The `chat` span and the metrics of one model request, by the GenAI conventions."""

import json
import time
from typing import Any

import orjson
from opentelemetry.trace import SpanKind, StatusCode

from agent_service.history.prompt import Prompt
from agent_service.model.faults import Fault
from agent_service.model.stream_parser import Completion
from turnkeeper import telemetry
from turnkeeper.agent.v1.agent_service_pb2 import TurnContext

_PREFIX = "gen_ai.client.inference."
_SECONDS = [0.01 * 2**power for power in range(14)]
_TOKENS = [4.0**power for power in range(12)]
_duration, _first_chunk = (
    telemetry.meter.create_histogram(
        _PREFIX + name, "s", explicit_bucket_boundaries_advisory=_SECONDS
    )
    for name in ("duration", "time_to_first_chunk")
)
_tokens_per_request = {
    name: telemetry.meter.create_histogram(
        f"{_PREFIX}operation.{name}", "{token}", explicit_bucket_boundaries_advisory=_TOKENS
    )
    for name in ("input_tokens", "output_tokens")
}
# The conventions' name for each count, and the API's counts that add up to it.
_COUNTS = {
    "input_tokens": ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"),
    "output_tokens": ("output_tokens",),
    "cache_read.input_tokens": ("cache_read_input_tokens",),
    "cache_write.input_tokens": ("cache_creation_input_tokens",),
    "reasoning.output_tokens": ("thinking_tokens",),
}
_tokens = {
    name: telemetry.meter.create_counter(f"{_PREFIX}usage.{name}", "{token}") for name in _COUNTS
}
_MAX_CONTENT_CHARS = 20_000


class ChatSpan:
    def __init__(self, context: TurnContext, prompt: Prompt, body: bytes, summary: bool) -> None:
        self._start = time.monotonic()
        self._labels = {"gen_ai.operation.name": "chat", "gen_ai.provider.name": "anthropic"}
        self._model = prompt.model
        attributes: dict[str, Any] = self._labels | {
            "gen_ai.conversation.id": context.session_id,
            "gen_ai.request.model": prompt.model,
            "gen_ai.request.max_tokens": prompt.max_tokens,
            "gen_ai.request.stream": True,
            "turnkeeper.request.bytes": len(body),
        }
        if summary:
            attributes["turnkeeper.request.summary"] = True
        elif "output_config" in prompt.fields:
            attributes["gen_ai.request.reasoning.level"] = prompt.fields["output_config"]["effort"]
        if telemetry.capture_content():
            attributes |= _request_content(orjson.loads(body))
        self._span = telemetry.tracer.start_span(
            f"chat {prompt.model}",
            telemetry.context_of(context.traceparent),
            SpanKind.CLIENT,
            attributes,
        )

    def end(
        self, outcome: Completion | Fault | None, seen: Completion, first_chunk: float | None
    ) -> None:
        """No outcome means that the request was abandoned, which is not an error."""
        span = self._span
        # Clients choose model names freely, so only one that the API answered to is a label.
        labels = self._labels | ({"gen_ai.request.model": self._model} if seen.id else {})
        attributes: dict[str, Any] = {}
        if seen.id:
            attributes = {"gen_ai.response.id": seen.id, "gen_ai.response.model": seen.model}
        if first_chunk is not None:
            attributes["gen_ai.response.time_to_first_chunk"] = first_chunk - self._start
            _first_chunk.record(first_chunk - self._start, labels)
        for name, parts in _COUNTS.items():
            if count := sum(seen.usage.get(part, 0) for part in parts):
                attributes[f"gen_ai.usage.{name}"] = count
                _tokens[name].add(count, labels)
                if name in _tokens_per_request:
                    _tokens_per_request[name].record(count, labels)
        if isinstance(outcome, Fault):
            labels["error.type"] = attributes["error.type"] = outcome.cause.value
            span.set_status(StatusCode.ERROR, outcome.words if telemetry.capture_content() else "")
        elif outcome is None:
            attributes["turnkeeper.request.abandoned"] = True
        else:
            attributes["gen_ai.response.finish_reasons"] = [outcome.stop_reason]
            if telemetry.capture_content():
                message = _message("assistant", outcome.blocks)
                message["finish_reason"] = outcome.stop_reason
                attributes["gen_ai.output.messages"] = json.dumps([message])
        _duration.record(time.monotonic() - self._start, labels)
        span.set_attributes(attributes)
        span.end()


def _request_content(request: dict[str, Any]) -> dict[str, str]:
    messages = [_message(message["role"], message["content"]) for message in request["messages"]]
    return {
        "gen_ai.system_instructions": json.dumps([_part(b) for b in request.get("system", [])]),
        "gen_ai.tool.definitions": json.dumps(request.get("tools", [])),
        "gen_ai.input.messages": json.dumps(messages),
    }


def _message(role: str, blocks: list[dict[str, Any]]) -> dict[str, Any]:
    return {"role": role, "parts": [_part(block) for block in blocks]}


def _part(block: dict[str, Any]) -> dict[str, Any]:
    """Attachments' bytes and thinking signatures stay out."""
    match block["type"]:
        case "text":
            return {"type": "text", "content": block["text"][:_MAX_CONTENT_CHARS]}
        case "thinking":
            return {"type": "reasoning", "content": block["thinking"][:_MAX_CONTENT_CHARS]}
        case "tool_use":
            named = {key: block.get(key) for key in ("id", "name")}
            return {"type": "tool_call", **named, "arguments": block["input"]}
        case "tool_result":
            content = block["content"]
            response = [*map(_part, content)] if isinstance(content, list) else content
            return {"type": "tool_call_response", "id": block["tool_use_id"], "response": response}
        case other:
            return {"type": other}
