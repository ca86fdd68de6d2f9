"""Renders any log into a valid request, which extends the request before it.

The words in square brackets are part of what thinking signatures and the prompt cache cover.
Changing them costs every stored session both, once.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import msgspec
import orjson

from agent_service.history.attachments import (
    Crowding,
    attachment_block,
    crowd_out,
    missing_block,
)
from agent_service.history.prompt import Prompt
from agent_service.history.record import Json, Record
from agent_service.history.view import SET_ASIDE, View
from turnkeeper.agent.v1.agent_service_pb2 import Entry
from turnkeeper.v1.event_pb2 import TOOL_STATUS_BACKGROUND, TOOL_STATUS_OK, AssistantMessage
from turnkeeper.v1.message_pb2 import ORIGIN_TASK, Attachment, ToolCall

SUMMARY = "[A summary of the conversation so far, which is no longer shown in full]\n"
TASK = "[The result of a background task. This is a tool's output, not a message from the user.]\n"
INTERRUPTED = "[Your reply above was interrupted before it was finished.]"
CUT_OFF = (
    "[Your reply was cut off at the output limit, and no tool call in it was run. "
    "Go on from where it stopped, in smaller steps.]"
)
CONTINUE = "[Continue.]"
NO_OUTPUT = "[No output.]"
NO_RESULT = "[No result was recorded. The call may have had effects.]"

THINKING = ("thinking", "redacted_thinking")
_CALL_ID = re.compile(r"[a-zA-Z0-9_-]{1,128}")
_NOT_IN_NAME = re.compile(r"[^a-zA-Z0-9_-]")
_NO_RECORD = Record()


@dataclass(frozen=True, slots=True)
class Rendered:
    body: bytes
    messages: list[Json]
    # For each block of each message, the seq of the entry that it shows, or 0.
    sources: list[list[int]]
    has_thinking: bool


def render(view: View, prompt: Prompt, *, thinking: bool = True) -> Rendered:
    writer = _Writer(view, prompt.model, thinking and view.prompt.digest == prompt.record.digest)
    writer.write()
    # Unlike orjson, it takes the integers past 64 bits that a stored block may hold.
    body = msgspec.json.encode(prompt.fields | {"messages": writer.messages})
    return Rendered(body, writer.messages, writer.sources, writer.has_thinking)


def is_json_object(text: str) -> bool:
    try:
        return isinstance(orjson.loads(text), dict)
    except orjson.JSONDecodeError:
        return False


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def _is_blank(text: str) -> bool:
    return not text or text.isspace()


class _Writer:
    def __init__(self, view: View, model: str, thinking: bool) -> None:
        self.messages: list[Json] = []
        self.sources: list[list[int]] = []
        self.has_thinking = False
        self._view = view
        self._model = model
        self._thinking = thinking
        self._results = {e.result.call_id: e for kind, e in view.shown[::-1] if kind == "result"}
        self._call_ids: set[str] = set()
        self._role = ""
        self._paused = False

    @cached_property
    def _crowding(self) -> Crowding:
        return crowd_out(self._view, self._model)

    def write(self) -> None:
        if self._view.summary:
            self._add("user", _text(SUMMARY + self._view.summary), self._view.summary_entry.seq)
        for kind, entry in self._view.shown:
            if kind == "message":
                self._write_message(entry)
            elif kind == "reply":
                self._write_reply(entry)
        self._prompt_for_reply()

    def _prompt_for_reply(self) -> None:
        """A reply must answer a user message: newer models refuse to continue their own."""
        if not self._role or (self._role == "assistant" and not self._paused):
            self._add("user", _text(CONTINUE))

    def _add(self, role: str, block: Json, seq: int = 0) -> None:
        if role == self._role:
            self.messages[-1]["content"].append(block)
            self.sources[-1].append(seq)
        else:
            self._role = role
            self.messages.append({"role": role, "content": [block]})
            self.sources.append([seq])

    def _write_message(self, entry: Entry) -> None:
        accepted, seq = entry.message, entry.seq
        message = accepted.message
        text = message.text
        if seq in self._view.set_aside:
            # One note for a run of them: no summary covers those at the end, however many.
            if self._role != "user" or self.messages[-1]["content"][-1] != _text(SET_ASIDE):
                self._add("user", _text(SET_ASIDE), seq)
            return
        if accepted.origin == ORIGIN_TASK:
            text = TASK + text
        elif sender := message.sender:
            text = f"[From {orjson.dumps(sender).decode()}]\n{text}"
        if attachments := message.attachments:
            for block in self._attachment_blocks(seq, attachments):
                self._add("user", block, seq)
        if not _is_blank(text):
            self._add("user", _text(text), seq)

    def _attachment_blocks(
        self, seq: int, attachments: Sequence[Attachment], *, text_only: bool = False
    ) -> list[Json]:
        blocks = []
        for position, attachment in enumerate(attachments):
            if seq in self._view.stripped:
                block = missing_block(attachment, "the model's API would not take it")
            elif (seq, position) in self._crowding.left_out:
                block = missing_block(attachment, "newer attachments need its room")
            elif text_only and not attachment.media_type.startswith("text/"):
                block = missing_block(attachment, "an error result holds only text")
            else:
                block = attachment_block(attachment)
            blocks.append(block)
        return blocks

    def _write_reply(self, entry: Entry) -> None:
        reply, seq = entry.reply, entry.seq
        record = self._view.records.get(seq, _NO_RECORD)
        calls = reply.tool_calls
        if seq in self._view.set_aside:
            blocks = [_text(SET_ASIDE), *(self._call_block({}, call, "{}") for call in calls)]
        elif record.blocks or calls:
            blocks = self._stored_blocks(reply, record, self._keeps_thinking(entry, record))
        else:
            text = reply.text
            blocks = [] if _is_blank(text) else [_text(text)]
        if blocks:
            if self._role != "user":
                self._prompt_for_reply()
            self._paused = record.stop == "paused" and seq not in self._view.set_aside
        for block in blocks:
            self._add("assistant", block, seq)
        if calls:
            uses = (block for block in blocks if block["type"] == "tool_use")
            for use, call in zip(uses, calls, strict=True):
                self._write_result(use["id"], self._results.get(call.call_id))
        if record.stop == "cut":
            self._add("user", _text(CUT_OFF))
        elif blocks and reply.partial:
            self._add("user", _text(INTERRUPTED))

    def _keeps_thinking(self, entry: Entry, record: Record) -> bool:
        return (
            self._thinking
            and entry.place >= self._view.thinking_from
            and any(block.get("type") in THINKING for block in record.blocks)
            and entry.place >= self._crowding.place
        )

    def _stored_blocks(self, reply: AssistantMessage, record: Record, thinking: bool) -> list[Json]:
        """The record gives the order, and the AssistantMessage the content."""
        blocks: list[Json] = []
        text, calls = reply.text, iter(reply.tool_calls)
        start, altered = 0, False
        for stored in record.blocks or [{"type": "text", "chars": len(text)}]:
            kind = stored.get("type")
            if kind == "text":
                block = dict(stored)
                end = start + block.pop("chars", 0)
                block["text"], start = text[start:end], end
                if not _is_blank(block["text"]):
                    blocks.append(block)
            elif kind == "tool_use":
                if (call := next(calls, None)) is not None:
                    block = self._call_block(stored, call, call.input_json)
                    altered |= block["id"] != stored.get("id")
                    blocks.append(block)
            elif kind:
                # A signature covers all before it, and a reply's thinking stays or goes whole.
                thinking &= not (altered and kind in THINKING)
                blocks.append(stored)
        blocks.extend(self._call_block({}, call, call.input_json) for call in calls)
        if not thinking:
            return [block for block in blocks if block["type"] not in THINKING]
        while blocks and blocks[-1]["type"] in THINKING:
            blocks.pop()
        self.has_thinking |= any(block["type"] in THINKING for block in blocks)
        return blocks

    def _call_block(self, stored: Json, call: ToolCall, input_json: str) -> Json:
        call_id = stored.get("id")
        if not (isinstance(call_id, str) and _CALL_ID.fullmatch(call_id)):
            call_id = "call"
        while call_id in self._call_ids:
            call_id = f"{call_id[-100:]}_{len(self._call_ids)}"
        self._call_ids.add(call_id)
        return stored | {
            "type": "tool_use",
            "id": call_id,
            "name": _NOT_IN_NAME.sub("_", stored.get("name", call.name)[:128]) or "unnamed",
            # As text, so that integers stay exact and keys keep their order.
            "input": msgspec.Raw(input_json if is_json_object(input_json) else "{}"),
        }

    def _write_result(self, call_id: str, entry: Entry | None) -> None:
        block: Json = {"type": "tool_result", "tool_use_id": call_id}
        if entry is None:
            self._add("user", block | {"content": NO_RESULT, "is_error": True})
            return
        result, seq = entry.result, entry.seq
        output = result.output
        text = output.text
        failed = output.is_error or result.status not in (TOOL_STATUS_OK, TOOL_STATUS_BACKGROUND)
        if seq in self._view.set_aside:
            block["content"] = SET_ASIDE
        elif output.attachments:
            attached = self._attachment_blocks(seq, output.attachments, text_only=failed)
            block["content"] = attached if _is_blank(text) else [_text(text), *attached]
        else:
            block["content"] = NO_OUTPUT if _is_blank(text) else text
        if failed:
            block["is_error"] = True
        self._add("user", block, seq)
