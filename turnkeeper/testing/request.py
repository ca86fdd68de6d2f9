"""A request to the simulated model, as scripts and tests see it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from turnkeeper.testing.api.body import Json, blocks_of, text_of
from turnkeeper.testing.signal import Signal

API_KEY = "simulated-key"


@dataclass(frozen=True)
class ToolResult:
    call_id: str
    name: str
    text: str
    is_error: bool


class Request:
    def __init__(self, body: Json, headers: Mapping[str, str] | None = None) -> None:
        self.body = body
        self.headers = headers or {}
        self.hung_up: Signal[None] = Signal("the client to hang up on the model")
        self.answered: Signal[None] = Signal("the model to finish its answer")

    @property
    def model(self) -> str:
        return str(self.body["model"])

    @property
    def system(self) -> str:
        return text_of(self.body.get("system"))

    @property
    def tool_names(self) -> list[str]:
        return [tool["name"] for tool in self.body.get("tools", ())]

    @cached_property
    def messages(self) -> list[dict[str, Any]]:
        """The messages as the API reads them: content as blocks, and runs of one role merged."""
        merged: list[Json] = []
        for message in self.body["messages"]:
            if not merged or merged[-1]["role"] != message["role"]:
                merged.append({"role": message["role"], "content": []})
            merged[-1]["content"] += blocks_of(message["content"])
        return merged

    def texts(self, role: str) -> list[str]:
        """Every text block of that role, oldest first."""
        return [block["text"] for block in self.blocks("text", role)]

    def blocks(self, kind: str, role: str | None = None) -> list[Json]:
        """Every block of that type, oldest first."""
        return [
            block
            for message in self.messages
            if role in (None, message["role"])
            for block in message["content"]
            if block["type"] == kind
        ]

    @property
    def last_text(self) -> str:
        """What the user has said since the model last spoke; empty if only tools answered."""
        return text_of(self.messages[-1]["content"])

    @property
    def tool_results(self) -> list[ToolResult]:
        """The results that have come since the model last spoke."""
        names = {block["id"]: block["name"] for block in self.blocks("tool_use")}
        return [
            ToolResult(
                block["tool_use_id"],
                names[block["tool_use_id"]],
                text_of(block.get("content")),
                bool(block.get("is_error")),
            )
            for block in self.messages[-1]["content"]
            if block["type"] == "tool_result"
        ]

    @cached_property
    def transcript(self) -> str:
        """The system prompt, every text and every tool result, in order."""
        lines = [self.system]
        for message in self.messages:
            for block in message["content"]:
                is_result = block["type"] == "tool_result"
                lines.append(text_of(block.get("content") if is_result else [block]))
        return "\n".join(filter(None, lines))

    def __repr__(self) -> str:
        return f"<Request of {len(self.messages)} messages, ending {self.last_text[-60:]!r}>"
