"""The words for what happens in a session, the same in every command and chat."""

import json

from google.protobuf.json_format import MessageToJson
from google.protobuf.message import Message

from turnkeeper.v1 import event_pb2 as events
from turnkeeper.v1 import session_pb2 as sessions
from turnkeeper.v1.event_pb2 import MessageDropped, ToolFinished, TurnEnded
from turnkeeper.v1.message_pb2 import ToolCall, Usage, UserMessage
from turnkeeper_cli.terminal import one_line

STATES = {
    sessions.SESSION_STATE_IDLE: "idle",
    sessions.SESSION_STATE_RUNNING: "running",
    sessions.SESSION_STATE_NEEDS_INPUT: "needs input",
    sessions.SESSION_STATE_STOPPED: "stopped",
}
WAITS = {
    sessions.WAITING_ON_APPROVAL: "needs approval",
    sessions.WAITING_ON_CLIENT: "waits for a client",
    sessions.WAITING_ON_AGENT: "waits for an agent",
}
ENDINGS = {
    events.END_REASON_COMPLETED: "completed",
    events.END_REASON_INTERRUPTED: "interrupted",
    events.END_REASON_STOPPED: "stopped",
    events.END_REASON_LIMIT: "reached a limit",
    events.END_REASON_MODEL_REFUSED: "refused by the model",
    events.END_REASON_FAILED: "failed",
}
TOOL_STATUSES = {
    events.TOOL_STATUS_OK: "done",
    events.TOOL_STATUS_ERROR: "failed",
    events.TOOL_STATUS_DENIED: "denied",
    events.TOOL_STATUS_TIMED_OUT: "timed out",
    events.TOOL_STATUS_INTERRUPTED: "interrupted",
    events.TOOL_STATUS_NOT_STARTED: "not started",
    events.TOOL_STATUS_UNKNOWN: "outcome unknown",
    events.TOOL_STATUS_BACKGROUND: "in the background",
}
_DROPS = {
    events.DROP_REASON_WITHDRAWN: "withdrawn",
    events.DROP_REASON_INTERRUPTED: "dropped by an interrupt",
    events.DROP_REASON_STOPPED: "dropped by a stop",
}
HISTORY_SUMMARISED = "earlier history was summarised to make room"
CONTENT_SET_ASIDE = "content that the model's API would not take was set aside"


def as_json(message: Message) -> str:
    """One line of protobuf JSON. It is all ASCII, so it is exact and yet safe to print."""
    return MessageToJson(message, indent=None)


def ending(ended: TurnEnded) -> str:
    words = ENDINGS.get(ended.reason, "ended")
    return f"{words}: {ended.detail}" if ended.detail else words


def drop(dropped: MessageDropped) -> str:
    return _DROPS.get(dropped.reason, "dropped")


def edit(edited: events.HistoryEdited) -> str:
    return CONTENT_SET_ASIDE if edited.set_aside_seqs else HISTORY_SUMMARISED


def arguments(call: ToolCall) -> str:
    """The whole input. Keys and values stay JSON, so that neither can pose as the other."""
    try:
        return json.dumps(json.loads(call.input_json, parse_float=_exact), ensure_ascii=False)
    except (ValueError, RecursionError):
        return call.input_json


def _exact(number: str) -> float:
    if repr(value := float(number)) != number:
        raise ValueError("shown as it came, since an approver must see the very number")
    return value


def tool_call(call: ToolCall, length: int = 120) -> str:
    given = call.input_json if len(call.input_json) > 4 * length else arguments(call)
    return one_line(call.name if given in ("", "{}") else f"{call.name} {given}", length)


def tool_result(finished: ToolFinished) -> str:
    status = TOOL_STATUSES.get(finished.status, "finished")
    if finished.status in (events.TOOL_STATUS_OK, events.TOOL_STATUS_ERROR):
        return f"{status}: {one_line(finished.output.text, 120)}"
    return status


def message_text(message: UserMessage) -> str:
    files = [f"[{attachment.name or attachment.media_type}]" for attachment in message.attachments]
    return " ".join(filter(None, [message.text, *files]))


def tokens(usage: Usage) -> str:
    read = usage.input_tokens + usage.cache_read_tokens + usage.cache_write_tokens
    return f"{read:,} tokens in, {usage.output_tokens:,} out"
