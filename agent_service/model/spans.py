"""The `chat` span and the metrics of one model request, by the GenAI conventions."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import orjson
from opentelemetry.trace import SpanKind

from agent_service.history.prompt import Prompt
from agent_service.model.faults import Fault
from agent_service.model.stream_parser import Completion
from turnkeeper import telemetry
from turnkeeper.agent.v1.agent_service_pb2 import TurnContext
from turnkeeper.telemetry import spans
from turnkeeper.telemetry.instruments import SHORT, Histogram, Labels, Total

_PREFIX = "gen_ai.client.inference."
_CHAT: Labels = (("gen_ai.operation.name", "chat"), ("gen_ai.provider.name", "anthropic"))
# The conventions' name for each count, and the API's counts that add up to it.
_COUNTS = {
    "input_tokens": ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"),
    "output_tokens": ("output_tokens",),
    "cache_read.input_tokens": ("cache_read_input_tokens",),
    "cache_write.input_tokens": ("cache_creation_input_tokens",),
    "reasoning.output_tokens": ("thinking_tokens",),
}
# Of a list of messages or tools. Every request repeats the history, so only its end is kept.
_LIST_CHARS = 30_000

_duration = Histogram(f"{_PREFIX}duration", "s", "How long a model request took.", SHORT)
_first_chunk = Histogram(
    f"{_PREFIX}time_to_first_chunk", "s", "From a model request to its first bytes.", SHORT
)
_tokens = {name: Total(f"{_PREFIX}usage.{name}", "{token}", "Tokens used.") for name in _COUNTS}
_tokens_per_request = {
    name: Histogram(
        f"{_PREFIX}operation.{name}", "{token}", "Tokens per request.", [4**n for n in range(12)]
    )
    for name in ("input_tokens", "output_tokens")
}


class ChatSpan:
    def __init__(self, context: TurnContext, prompt: Prompt, body: bytes, summary: bool) -> None:
        self._context, self._prompt, self._body, self._summary = context, prompt, body, summary
        self._start, self._clock_start = time.time(), time.monotonic()

    def end(
        self, outcome: Completion | Fault | None, seen: Completion, first_chunk: float | None
    ) -> None:
        """No outcome means that the request was abandoned, which is not an error."""
        seconds = time.monotonic() - self._clock_start
        wait = None if first_chunk is None else first_chunk - self._clock_start
        counts = {
            name: count
            for name, parts in _COUNTS.items()
            if (count := sum([seen.usage.get(part, 0) for part in parts]))
        }
        if telemetry.measuring():
            # Clients choose model names freely, so only one that the API answered to is a label.
            labels = (*_CHAT, ("gen_ai.request.model", self._prompt.model)) if seen.id else _CHAT
            failure = (("error.type", outcome.cause.value),) if isinstance(outcome, Fault) else ()
            _duration.record(labels + failure, seconds)
            _measure(labels, wait, counts)

        parent = self._context.traceparent
        own = spans.child(parent) or spans.enter("chat", "")
        if not spans.is_recorded(own):
            return
        attributes = self._request_attributes()
        if seen.id:
            attributes |= {"gen_ai.response.id": seen.id, "gen_ai.response.model": seen.model}
        if wait is not None:
            attributes["gen_ai.response.time_to_first_chunk"] = wait
        attributes |= {f"gen_ai.usage.{name}": count for name, count in counts.items()}
        name, end = f"chat {self._prompt.model}", self._start + seconds
        span = spans.Span(name, own, parent, self._start, end, attributes, SpanKind.CLIENT)
        _note_outcome(span, outcome)
        spans.write(span)

    def _request_attributes(self) -> spans.Attributes:
        prompt = self._prompt
        attributes = spans.place(self._context.session_id, self._context.turn)
        attributes.update(_CHAT)
        attributes["gen_ai.request.model"] = prompt.model
        attributes["gen_ai.request.max_tokens"] = prompt.max_tokens
        attributes["gen_ai.request.stream"] = True
        attributes["turnkeeper.request.bytes"] = len(self._body)
        if self._summary:
            attributes["turnkeeper.request.summary"] = True
        elif "output_config" in prompt.fields:
            attributes["gen_ai.request.reasoning.level"] = prompt.fields["output_config"]["effort"]
        if telemetry.capture_content():
            attributes |= _request_content(orjson.loads(self._body))
        return attributes


@contextmanager
def backoff_span(context: TurnContext) -> Iterator[None]:
    start, parent = time.time(), context.traceparent
    try:
        yield
    finally:
        place = spans.place(context.session_id, context.turn)
        own = spans.child(parent)
        spans.write(spans.Span("wait_to_retry", own, parent, start, time.time(), place))


def _measure(labels: Labels, wait: float | None, counts: dict[str, int]) -> None:
    if wait is not None:
        _first_chunk.record(labels, wait)
    for name, count in counts.items():
        _tokens[name].add(labels, count)
        if name in _tokens_per_request:
            _tokens_per_request[name].record(labels, count)


def _note_outcome(span: spans.Span, outcome: Completion | Fault | None) -> None:
    if outcome is None:
        span.attributes["turnkeeper.request.abandoned"] = True
    elif isinstance(outcome, Fault):
        span.error_type = outcome.cause.value
        if outcome.http_status:
            span.attributes["http.response.status_code"] = outcome.http_status
        span.error_detail = outcome.words if telemetry.capture_content() else ""
    else:
        span.attributes["gen_ai.response.finish_reasons"] = (outcome.stop_reason,)
        if telemetry.capture_content():
            message = _message("assistant", outcome.blocks)
            message["finish_reason"] = outcome.stop_reason
            span.attributes["gen_ai.output.messages"] = _json([message])


def _request_content(request: dict[str, Any]) -> dict[str, str]:
    system, tools = request.get("system", []), request.get("tools", [])
    messages = (_message(each["role"], each["content"]) for each in reversed(request["messages"]))
    return {
        "gen_ai.system_instructions": _last_items(map(_part, reversed(system))),
        "gen_ai.tool.definitions": _last_items(map(_bounded, reversed(tools))),
        "gen_ai.input.messages": _last_items(messages),
    }


def _last_items(backwards: Iterator[object]) -> str:
    """A JSON list of as many as fit, and at least one."""
    kept: list[str] = []
    size = 0
    for text in map(_json, backwards):
        size += len(text)
        if kept and size > _LIST_CHARS:
            break
        kept.append(text)
    return f"[{', '.join(reversed(kept))}]"


def _message(role: str, blocks: list[dict[str, Any]]) -> dict[str, Any]:
    parts = _last_items(map(_part, reversed(blocks)))
    return {"role": role, "parts": json.loads(parts)}


def _part(block: dict[str, Any]) -> dict[str, Any]:
    """Attachments' bytes and thinking signatures stay out."""
    match block["type"]:
        case "text":
            return {"type": "text", "content": spans.excerpt(block["text"])}
        case "thinking":
            return {"type": "reasoning", "content": spans.excerpt(block["thinking"])}
        case "tool_use":
            named = {key: block.get(key) for key in ("id", "name")}
            return {"type": "tool_call", **named, "arguments": _bounded(block["input"])}
        case "tool_result":
            content = block["content"]
            parts = content if isinstance(content, list) else [{"type": "text", "text": content}]
            response = [*map(_part, parts)]
            return {"type": "tool_call_response", "id": block["tool_use_id"], "response": response}
        case other:
            return {"type": other}


def _bounded(value: object) -> object:
    """The value itself, or an excerpt of its JSON if that is long."""
    text = _json(value)
    return value if (short := spans.excerpt(text)) == text else short


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False).encode(errors="replace").decode()
