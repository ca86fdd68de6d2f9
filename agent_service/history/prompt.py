"""All of a request but its messages."""

import hashlib
from dataclasses import dataclass

import msgspec

from agent_service.history.record import Json, PromptRecord
from turnkeeper.settings import Agent
from turnkeeper.v1.session_pb2 import SessionOptions

_CACHE = {"type": "ephemeral"}


@dataclass(frozen=True, slots=True)
class Prompt:
    model: str
    max_tokens: int
    system: str
    # The request's fields, ready to encode.
    fields: Json
    record: PromptRecord
    # Of the system prompt and the tools, in bytes.
    size: int


def build_prompt(
    agent: Agent, options: SessionOptions, tools: list[Json], tools_json: bytes
) -> Prompt:
    parts = (options.system_prompt or agent.system, options.instructions)
    system = "\n\n".join(part for part in parts if part.strip())
    model = options.model or agent.model
    fields: Json = {
        "model": model,
        "max_tokens": agent.max_tokens,
        "stream": True,
        # This breakpoint moves with the conversation.
        "cache_control": _CACHE,
    }
    if agent.effort:
        fields["output_config"] = {"effort": agent.effort}
    if agent.thinking_display:
        fields["thinking"] = {"type": "adaptive", "display": agent.thinking_display}
    if tools:
        fields["tools"] = msgspec.Raw(tools_json)
    if system:
        # This one lets all sessions of an agent share its tools and system prompt.
        fields["system"] = [{"type": "text", "text": system, "cache_control": _CACHE}]
    signed = system.encode() + b"\0" + tools_json if system or tools else b""
    digest = hashlib.sha256(signed).hexdigest()[:32] if signed else ""
    return Prompt(model, agent.max_tokens, system, fields, PromptRecord(digest, tools), len(signed))
