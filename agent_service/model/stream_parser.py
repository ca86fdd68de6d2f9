"""Turns the bytes of a streamed reply into deltas and a Completion. No I/O."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

import orjson

from agent_service.model.faults import Cause, Fault, api_fault

Json = dict[str, Any]

# Each event's data names its own type, so the other lines of the stream say nothing new.
_DATA_LINE = re.compile(rb"\ndata: ?(\{[^\n]*)")
# No model writes this much. It bounds the memory that an endless stream can take.
_MAX_BYTES = 256 * 1024 * 1024


@dataclass(slots=True)
class Completion:
    """A whole reply. A tool_use block's `input` is JSON text that has not been checked."""

    blocks: list[Json] = field(default_factory=list)
    stop_reason: str = ""
    # Why the model refused, if it says.
    explanation: str = ""
    id: str = ""
    model: str = ""
    usage: dict[str, int] = field(default_factory=dict)


class StreamParser:
    """Feed it chunks, cut anywhere, until `outcome` is set."""

    def __init__(self) -> None:
        self.outcome: Completion | Fault | None = None
        # Provisional until it becomes the outcome.
        self.completion = Completion()
        # How many events other than pings have come.
        self.progress = 0
        self._size = 0
        self._unfinished_line = [b"\n"]
        self._blocks: dict[int, Json] = {}
        self._pieces: dict[int, list[str]] = {}
        self._stopped: set[int] = set()
        self._text: list[str] = []
        self._thinking: list[str] = []

    def feed(self, chunk: bytes) -> None:
        if self.outcome is not None:
            return
        self._size += len(chunk)
        if self._size > _MAX_BYTES:
            self.outcome = Fault(Cause.OTHER, "the reply was larger than 256 MiB")
            return
        self._unfinished_line.append(chunk)
        end = chunk.rfind(b"\n")
        if end < 0:
            return
        data = b"".join(self._unfinished_line)
        self._unfinished_line = [chunk[end:]]
        try:
            self._read(_DATA_LINE.findall(data, 0, len(data) - len(chunk) + end))
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            self.outcome = Fault(Cause.UNAVAILABLE, "the reply's stream was malformed")

    def finish(self) -> Completion | Fault:
        """The outcome, given that no more bytes will come."""
        self.feed(b"\n")
        return self.outcome or Fault(Cause.UNAVAILABLE, "the reply's stream ended early")

    @property
    def has_deltas(self) -> bool:
        return any(self._text) or bool(self._thinking)

    def take_deltas(self) -> tuple[str, str]:
        """The thinking and the text that have come since the last call."""
        return self._take(self._thinking), self._take(self._text)

    def _take(self, pieces: list[str]) -> str:
        text = "".join(pieces)
        pieces.clear()
        if self.outcome is None and "\ud800" <= text[-1:] <= "\udbff":
            # The other half of the pair may be in the next delta.
            pieces.append(text[-1])
            text = text[:-1]
        return mend_surrogates(text)

    def _read(self, lines: list[bytes]) -> None:
        loads, pieces, shown = orjson.loads, self._pieces, self._text
        for line in lines:
            try:
                event = loads(line)
            except orjson.JSONDecodeError:
                event = _load_exactly(line)
            kind = event["type"]
            if kind == "content_block_delta":
                delta = event["delta"]
                # Nearly every event is this one, so it is spared a call.
                if delta["type"] == "text_delta" and type(text := delta["text"]) is str:
                    pieces[event["index"]].append(text)
                    shown.append(text)
                else:
                    self._read_other_delta(event["index"], delta)
            elif kind == "ping":
                continue
            else:
                self._read_framing(kind, event, line)
                if self.outcome is not None:
                    return
            self.progress += 1

    def _add(self, index: int, piece: str, shown: list[str] | None = None) -> None:
        if type(piece) is not str:
            raise TypeError(piece)
        if piece:
            self._pieces[index].append(piece)
            if shown is not None:
                shown.append(piece)

    def _read_other_delta(self, index: int, delta: Json) -> None:
        match delta["type"]:
            case "text_delta":
                raise TypeError("text that is not a string")
            case "input_json_delta":
                self._add(index, delta["partial_json"])
            case "thinking_delta":
                self._add(index, delta["thinking"], self._thinking)
            case "signature_delta":
                self._blocks[index]["signature"] = delta["signature"]
            case "citations_delta":
                block = self._blocks[index]
                block["citations"] = citations = block.get("citations") or []
                citations.append(delta["citation"])

    def _read_framing(self, kind: str, event: Json, line: bytes) -> None:
        completion = self.completion
        match kind:
            case "message_start":
                message = event["message"]
                completion.id = _text_of(message, "id")
                completion.model = _text_of(message, "model")
                self._count(message.get("usage") or {})
            case "content_block_start":
                block = event["content_block"]
                if block.get("input"):
                    block = _load_exactly(line)["content_block"]
                self._start(event["index"], block)
            case "content_block_stop":
                self._stopped.add(event["index"])
            case "message_delta":
                delta = event["delta"]
                completion.stop_reason = _text_of(delta, "stop_reason") or completion.stop_reason
                completion.explanation = _text_of(delta.get("stop_details") or {}, "explanation")
                self._count(event.get("usage") or {})
            case "message_stop" if completion.stop_reason:
                completion.blocks = [self._assemble(index) for index in sorted(self._blocks)]
                self.outcome = completion
            case "message_stop":
                self.outcome = Fault(Cause.UNAVAILABLE, "the reply ended without a stop reason")
            case "error":
                self.outcome = api_fault(200, event)

    def _start(self, index: int, block: Json) -> None:
        self._blocks[index] = block
        self._pieces[index] = []
        if block["type"] == "text":
            self._add(index, block.get("text") or "", self._text)
        elif block["type"] == "thinking":
            self._add(index, block.get("thinking") or "", self._thinking)

    def _count(self, usage: Json) -> None:
        """Counts are cumulative, so a later one replaces an earlier one."""
        for name, count in (usage | (usage.get("output_tokens_details") or {})).items():
            if type(count) is int and 0 <= count < 2**48:
                self.completion.usage[name] = count

    def _assemble(self, index: int) -> Json:
        block = self._blocks[index]
        kind, streamed = block["type"], "".join(self._pieces[index])
        if kind in ("text", "thinking"):
            block[kind] = mend_surrogates(streamed)
        elif kind == "tool_use":
            if not streamed and index in self._stopped:
                streamed = json.dumps(block.get("input") or {}, ensure_ascii=False)
            block["input"] = mend_surrogates(streamed)
        elif streamed:
            block["input"] = json.loads(streamed)
        return block


def mend_surrogates(text: str) -> str:
    """Join surrogate pairs, and put U+FFFD for the halves that are left."""
    if text.isascii():
        return text
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def _text_of(fields: Json, name: str) -> str:
    return mend_surrogates(str(fields.get(name) or "")[:1000])


def _load_exactly(line: bytes) -> Any:
    """orjson refuses half a surrogate pair, and rounds integers past 64 bits."""
    return json.loads(line.decode(errors="replace"))
