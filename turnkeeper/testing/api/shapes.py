"""The fields and types of a request, checked first so that the other rules can rely on them."""

from typing import Annotated, Any, Literal, NotRequired, TypedDict

import msgspec

from turnkeeper.testing.api.body import Json, blocks_of
from turnkeeper.testing.api.rejection import Rejection

Id = Annotated[str, msgspec.Meta(min_length=1)]


class CacheControl(msgspec.Struct, forbid_unknown_fields=True):
    type: Literal["ephemeral"]
    ttl: Literal["5m", "1h"] = "5m"


class Closed(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    type: str


class Cacheable(Closed, kw_only=True):
    cache_control: CacheControl | None = None


class Source(TypedDict):
    type: Literal["base64", "text", "url", "file", "content"]
    media_type: NotRequired[str]
    data: NotRequired[str]


class AnyBlock(TypedDict):
    type: str


class Text(Cacheable):
    text: str
    citations: list[Any] | None = None


class Image(Cacheable):
    source: Source
    transformations: Any = None


class Document(Cacheable):
    source: Source
    title: Annotated[str, msgspec.Meta(min_length=1, max_length=500)] | None = None
    context: str | None = None
    citations: Any = None


class ToolUse(Cacheable):
    id: str
    name: Id
    input: dict[str, Any]
    caller: Any = None
    toolset_name: str | None = None


class ToolResult(Cacheable):
    tool_use_id: str
    content: str | list[AnyBlock] = ""
    is_error: bool = False
    status: str | None = None
    toolset_name: str | None = None


class Thinking(Closed):
    thinking: str
    signature: str


class RedactedThinking(Closed):
    data: str


class ServerToolUse(TypedDict):
    id: str


class ServerToolResult(TypedDict):
    tool_use_id: str


class Message(msgspec.Struct, forbid_unknown_fields=True):
    role: Literal["user", "assistant", "system"]
    content: str | list[AnyBlock]


class Tool(TypedDict):
    name: str
    description: NotRequired[str]
    input_schema: NotRequired[dict[str, Any]]
    cache_control: NotRequired[CacheControl | None]


class ToolChoice(TypedDict):
    type: Literal["auto", "any", "tool", "none"]


class ThinkingSetting(TypedDict):
    type: str
    display: NotRequired[Literal["summarized", "omitted", "updates", "titles"] | None]
    budget_tokens: NotRequired[int]
    block_binding: NotRequired[dict[str, str] | None]


class OutputConfig(TypedDict):
    effort: NotRequired[Literal["low", "medium", "high", "xhigh", "max"] | None]
    format: NotRequired[dict[str, Any] | None]


class Body(msgspec.Struct):
    model: str
    max_tokens: Annotated[int, msgspec.Meta(ge=0)]
    messages: Annotated[list[Message], msgspec.Meta(max_length=100_000)]
    system: str | list[Text] = ""
    tools: list[Tool] = []
    tool_choice: ToolChoice | None = None
    thinking: ThinkingSetting | None = None
    output_config: OutputConfig | None = None
    cache_control: CacheControl | None = None
    stream: bool = False


_SERVER_TOOLS = "web_search web_fetch code_execution bash_code_execution tool_search mcp advisor"
_OPAQUE = (
    "search_result tool_reference browser_state container_upload mcp_tool_listing compaction "
    "fallback tool_addition tool_removal"
)
_BLOCKS: dict[str, type] = {
    "text": Text,
    "image": Image,
    "document": Document,
    "tool_use": ToolUse,
    "tool_result": ToolResult,
    "thinking": Thinking,
    "redacted_thinking": RedactedThinking,
    "server_tool_use": ServerToolUse,
    "mcp_tool_use": ServerToolUse,
    "text_editor_code_execution_tool_result": ServerToolResult,
    **{f"{tool}_tool_result": ServerToolResult for tool in _SERVER_TOOLS.split()},
    **dict.fromkeys(_OPAQUE.split(), AnyBlock),
}


def check_shapes(body: Json) -> None:
    _check(body, Body, "body")
    for index, message in enumerate(body["messages"]):
        _check_blocks(message["content"], f"messages.{index}.content")


def _check_blocks(content: str | list[Json] | None, path: str) -> None:
    for index, block in enumerate(blocks_of(content)):
        if block["type"] not in _BLOCKS:
            raise Rejection(f"{path}.{index}.type: {block['type']!r} is no type of block")
        _check(block, _BLOCKS[block["type"]], f"{path}.{index}")
        if block["type"] == "tool_result":
            _check_blocks(block.get("content"), f"{path}.{index}.content")


def _check(value: object, shape: type, path: str) -> None:
    try:
        msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        raise Rejection(f"{path}: {error}") from None
