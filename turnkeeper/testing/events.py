"""A scripted reply as the API's message, and as the events that stream it."""

import re
import secrets
from collections.abc import Iterator

import msgspec

from turnkeeper.testing.api.body import Json
from turnkeeper.testing.api.signatures import sign_reply
from turnkeeper.testing.replies import Block, Break, Call, Reply, Stall, Text, Thinking

_WORD = re.compile(r"\s*\S+|\s+")


def message_of(reply: Reply, body: Json, input_usage: dict[str, int]) -> Json:
    shown = (body.get("thinking") or {}).get("display") not in (None, "omitted")
    blocks = [part for part in reply.parts if isinstance(part, Block)]
    output_tokens = sum(len(_written(block)) // 4 + 1 for block in blocks)
    return {
        "type": "message",
        "id": new_id("msg"),
        "role": "assistant",
        "model": body["model"],
        "content": sign_reply(body, [_content(block, shown) for block in blocks]),
        "stop_reason": reply.stop_reason,
        "stop_sequence": None,
        "stop_details": reply.stop_details,
        "usage": {**input_usage, "output_tokens": max(output_tokens, 1), **reply.usage},
    }


def events_of(reply: Reply, message: Json) -> Iterator[Json | Break]:
    ending = {key: message[key] for key in ("stop_reason", "stop_sequence", "stop_details")}
    opening = {**message, **dict.fromkeys(ending), "content": []}
    opening["usage"] = {**message["usage"], "output_tokens": 1}
    yield {"type": "message_start", "message": opening}
    index = 0
    for part in reply.parts:
        if not isinstance(part, Block):
            yield part
            continue
        content = message["content"][index]
        blank = {"text": "", "thinking": "", "signature": "", "input": {}}
        start = {key: blank.get(key, value) for key, value in content.items()}
        yield {"type": "content_block_start", "index": index, "content_block": start}
        for delta in _deltas(part, content, reply.pace):
            is_delta = isinstance(delta, dict)
            yield (
                {"type": "content_block_delta", "index": index, "delta": delta}
                if is_delta
                else delta
            )
        yield {"type": "content_block_stop", "index": index}
        index += 1
    yield {"type": "message_delta", "delta": ending, "usage": message["usage"]}
    yield {"type": "message_stop"}


def new_id(kind: str) -> str:
    return f"{kind}_simulated_{secrets.token_hex(8)}"


def _written(block: Block) -> str:
    if isinstance(block, Text | Thinking):
        return "".join(piece for piece in block.pieces if isinstance(piece, str))
    if isinstance(block, Call):
        raw = block.input
        return raw if isinstance(raw, str) else msgspec.json.encode(dict(raw)).decode()
    return ""


def _content(block: Block, thinking_shown: bool) -> Json:
    written = _written(block)
    if isinstance(block, Text):
        return {"type": "text", "text": written}
    if isinstance(block, Thinking):
        return {"type": "thinking", "thinking": written if thinking_shown else ""}
    if isinstance(block, Call):
        try:
            arguments = msgspec.json.decode(written, type=dict)
        except msgspec.DecodeError:
            arguments = {}
        call_id = block.id or new_id("toolu")
        return {"type": "tool_use", "id": call_id, "name": block.name, "input": arguments}
    return {"type": "redacted_thinking"}


def _deltas(block: Block, content: Json, pace: float) -> Iterator[Json | Break]:
    if isinstance(block, Text | Thinking):
        kind = content["type"]
        for piece in block.pieces:
            if not isinstance(piece, str):
                yield piece
            elif content[kind]:
                for word in _WORD.findall(piece) if pace else [piece]:
                    yield {"type": f"{kind}_delta", kind: word}
                    if pace:
                        yield Stall(pace)
    if isinstance(block, Thinking):
        yield {"type": "signature_delta", "signature": content["signature"]}
        if block.in_signature:
            yield block.in_signature
    if isinstance(block, Call):
        # The API streams nothing but an empty piece for a call without arguments.
        written = "" if block.input == {} else _written(block)
        half = len(written) // 2
        yield {"type": "input_json_delta", "partial_json": written[:half]}
        if block.in_input:
            yield block.in_input
        if written:
            yield {"type": "input_json_delta", "partial_json": written[half:]}
