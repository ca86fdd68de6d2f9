"""The rules for the order and the content of messages."""

import re
from dataclasses import dataclass, field

from turnkeeper.testing.api.body import THINKING_TYPES, Json, blocks_of
from turnkeeper.testing.api.models import Traits
from turnkeeper.testing.api.rejection import Rejection

_CALL_ID = re.compile(r"[a-zA-Z0-9_-]+")
_ONLY_FROM = {
    "tool_use": "assistant",
    "thinking": "assistant",
    "redacted_thinking": "assistant",
    "tool_result": "user",
    "image": "user",
    "document": "user",
}
_IN_RESULTS = ("text", "image", "document", "search_result", "tool_reference", "browser_state")


@dataclass
class Turn:
    """Consecutive messages of one role, which the API reads as one. Blocks come with paths."""

    role: str
    path: str
    blocks: list[tuple[str, Json]] = field(default_factory=list)


def turns_of(messages: list[Json]) -> list[Turn]:
    if not messages:
        raise Rejection("messages: at least one message with non-empty content is required")
    turns: list[Turn] = []
    for index, message in enumerate(messages):
        path, role = f"messages.{index}", message["role"]
        if not message["content"] and (role != "assistant" or index < len(messages) - 1):
            raise Rejection(
                f"{path}: all messages must have non-empty content except for the optional "
                "final assistant message"
            )
        if not turns or turns[-1].role != role:
            turns.append(Turn(role, path))
        for place, block in enumerate(blocks_of(message["content"])):
            turns[-1].blocks.append((f"{path}.content.{place}", block))
    return turns


def check_history(turns: list[Turn], traits: Traits, *, resumes_pause: bool) -> None:
    for index, turn in enumerate(turns):
        for path, block in turn.blocks:
            _check_block(path, block, turn.role)
        if turn.role == "system":
            _check_system_turn(turns, index, traits)
        elif turn.blocks and turn.blocks[-1][1]["type"] in THINKING_TYPES:
            raise Rejection(
                f"{turn.path}: The final block in an assistant message cannot be `thinking`."
            )
    _check_calls(turns)
    if turns[-1].role == "assistant" and not resumes_pause:
        _check_prefill(turns[-1], traits)


def check_text(path: str, block: Json) -> None:
    if not block["text"] and block.get("cache_control"):
        raise Rejection(f"{path}.text: cache_control cannot be set for empty text blocks")
    if not block["text"]:
        raise Rejection(f"{path}: text content blocks must be non-empty")
    if block["text"].isspace():
        raise Rejection(f"{path}: text content blocks must contain non-whitespace text")


def _check_block(path: str, block: Json, role: str) -> None:
    kind = block["type"]
    if _ONLY_FROM.get(kind, role) != role:
        raise Rejection(f"{path}: `{kind}` blocks are not permitted in {role} messages")
    if kind == "text":
        check_text(path, block)
        if role == "user" and block.get("citations"):
            raise Rejection(f"{path}.citations: not permitted on text in user messages")
    elif kind == "tool_use":
        _check_id(f"{path}.tool_use.id", block["id"])
    elif kind == "tool_result":
        _check_result(path, block)


def _check_id(path: str, call_id: str) -> None:
    if not _CALL_ID.fullmatch(call_id):
        raise Rejection(f"{path}: String should match pattern '^{_CALL_ID.pattern}$'")


def _check_result(path: str, result: Json) -> None:
    path += ".tool_result"
    _check_id(f"{path}.tool_use_id", result["tool_use_id"])
    content = blocks_of(result.get("content"))
    if "is_error" in result and result.get("status"):
        raise Rejection(f"{path}: `is_error` and `status` cannot be sent together")
    if result.get("is_error") and not content:
        raise Rejection(f"{path}: content cannot be empty if `is_error` is true")
    for index, block in enumerate(content):
        if result.get("is_error") and block["type"] != "text":
            raise Rejection(f"{path}: all content must be type `text` if `is_error` is true")
        if block["type"] not in _IN_RESULTS:
            raise Rejection(f"{path}.content.{index}: a result cannot hold `{block['type']}`")
        _check_block(f"{path}.content.{index}", block, "user")


def _check_system_turn(turns: list[Turn], index: int, traits: Traits) -> None:
    path = turns[index].path
    if not traits.takes_system_messages:
        raise Rejection(f"{path}: role 'system' is not supported for this model")
    after_user = index > 0 and turns[index - 1].role == "user"
    if not after_user or (index + 1 < len(turns) and turns[index + 1].role != "assistant"):
        raise Rejection(
            f"{path}: a system message must follow a user message, and be last or be followed by "
            "an assistant message"
        )


def _check_calls(turns: list[Turn]) -> None:
    seen: set[str] = set()
    running: set[str] = set()
    calls: list[str] = []
    server_calls: set[str] = set()
    caller = turns[0]
    for turn in turns:
        answered = _answered(turn, set(calls), running)
        _check_all_answered(caller, [call for call in calls if call not in answered])
        if calls and server_calls and any(b["type"] != "tool_result" for _, b in turn.blocks):
            raise Rejection(
                f"{turn.path}: only `tool_result` blocks may follow a message with an unanswered "
                "server tool call"
            )
        caller, calls, server_calls = turn, [], set()
        for path, block in turn.blocks:
            if block["type"] == "tool_use":
                if block["id"] in seen:
                    raise Rejection(f"{path}: `tool_use` ids must be unique")
                seen.add(block["id"])
                calls.append(block["id"])
            elif block["type"] == "server_tool_use":
                server_calls.add(block["id"])
            elif block["type"].endswith("_tool_result"):
                server_calls.discard(block["tool_use_id"])
    _check_all_answered(caller, calls)


def _answered(turn: Turn, calls: set[str], running: set[str]) -> set[str]:
    """The calls whose results open this turn. `running` tracks those that may answer again."""
    answered: set[str] = set()
    leading = True
    for path, block in turn.blocks:
        if block["type"] != "tool_result":
            leading = False
            continue
        call_id = block["tool_use_id"]
        if call_id in answered:
            raise Rejection(
                f"{path}: each tool_use must have a single result. Found multiple `tool_result` "
                f"blocks with id: {call_id}"
            )
        if call_id not in calls and call_id not in running:
            raise Rejection(
                f"{path}: unexpected `tool_use_id` found in `tool_result` blocks: {call_id}. Each "
                "`tool_result` block must have a corresponding `tool_use` block in the previous "
                "message."
            )
        running.discard(call_id)
        if block.get("status") == "running":
            running.add(call_id)
        if leading:
            answered.add(call_id)
    return answered


def _check_all_answered(caller: Turn, missing: list[str]) -> None:
    if missing:
        raise Rejection(
            f"{caller.path}: `tool_use` ids were found without `tool_result` blocks immediately "
            f"after: {', '.join(missing)}. Each `tool_use` block must have a corresponding "
            "`tool_result` block in the next message."
        )


def _check_prefill(turn: Turn, traits: Traits) -> None:
    if not turn.blocks:
        return
    last = turn.blocks[-1][1]
    if not traits.takes_prefill:
        raise Rejection(
            "This model does not support assistant message prefill. The conversation must end "
            "with a user message."
        )
    if last["type"] == "text" and last["text"][-1].isspace():
        raise Rejection("messages: final assistant content cannot end with trailing whitespace")
