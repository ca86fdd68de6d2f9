"""Turns a Completion into the Reply that the session service stores."""

import json
from collections.abc import Callable
from typing import Any

from agent_service.history.record import Json, Record, encode_record
from agent_service.history.render import is_json_object
from agent_service.model.stream_parser import Completion, mend_surrogates
from turnkeeper.agent.v1.agent_service_pb2 import RUNNER_AGENT, CallPlan, Reply
from turnkeeper.v1.message_pb2 import ToolCall, Usage

# From a tool's name and its input as JSON.
PlanCall = Callable[[str, str], CallPlan]

_BAD_INPUT = "The call's input was not a valid JSON object, so the tool was not run."


def usage_of(completion: Completion) -> Usage:
    count = completion.usage.get
    return Usage(
        input_tokens=count("input_tokens", 0),
        output_tokens=count("output_tokens", 0),
        cache_read_tokens=count("cache_read_input_tokens", 0),
        cache_write_tokens=count("cache_creation_input_tokens", 0),
    )


def text_of(completion: Completion) -> str:
    return "".join(block["text"] for block in completion.blocks if block["type"] == "text")


def fill_reply(reply: Reply, completion: Completion, record: Record, plan: PlanCall) -> None:
    """Calls are kept only if the model stopped in order to make them."""
    message = reply.message
    message.text = text_of(completion)
    message.model = completion.model
    message.partial = record.stop == "cut"
    message.usage.CopyFrom(usage_of(completion))
    blocks = []
    for block in completion.blocks:
        kind = block["type"]
        if kind == "text":
            stored = {"type": "text", "chars": len(block["text"])}
            if block.get("citations"):
                stored["citations"] = _mended(block["citations"])
            blocks.append(stored)
        elif kind == "tool_use":
            if completion.stop_reason == "tool_use":
                reply.calls.append(call := _plan(block, plan))
                stored = {key: value for key, value in block.items() if key != "input"}
                # A client tool may be offered under another name than the one it is called by.
                name = stored.pop("name", None)
                if isinstance(name, str) and name != call.call.name:
                    stored["name"] = name[:128]
                blocks.append(_mended(stored))
        elif kind != "thinking" or block.get("signature"):
            blocks.append(_mended(block))
    if len(blocks) > 1 or (blocks and blocks[0].keys() != {"type", "chars"}):
        record.blocks = blocks
    reply.opaque = encode_record(record)


def _plan(block: Json, plan: PlanCall) -> CallPlan:
    name = mend_surrogates(str(block.get("name") or "")[:256])
    input_json = block["input"]
    if not is_json_object(input_json):
        # Half of a surrogate pair, as an escape, is the one fault that can be mended.
        try:
            input_json = mend_surrogates(json.dumps(json.loads(input_json), ensure_ascii=False))
        except (ValueError, RecursionError):
            input_json = ""
        if not is_json_object(input_json):
            call = ToolCall(name=name, input_json="{}")
            return CallPlan(call=call, runner=RUNNER_AGENT, error=_BAD_INPUT)
    return plan(name, input_json)


def _mended(value: Any) -> Any:
    return json.loads(mend_surrogates(json.dumps(value, ensure_ascii=False)))
