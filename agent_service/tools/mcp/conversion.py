"""MCP's tools and results, in the forms that the model's API takes."""

import json
from base64 import b64decode

from mcp import types

from turnkeeper.content import ContentError, check_tool_definition, clean_text
from turnkeeper.content.definitions import ROOT_COMBINATORS
from turnkeeper.v1.message_pb2 import Attachment, ToolOutput
from turnkeeper.v1.session_pb2 import ToolDefinition


def definition_of(tool: types.Tool, name: str) -> ToolDefinition:
    """Raises ContentError if the API would refuse the tool, or no call of it could work."""
    if tool.execution and tool.execution.task_support == "required":
        raise ContentError(f"tool {name!r} runs only as an MCP task, which is not supported")
    schema = {"type": "object", **tool.input_schema}
    schema.pop("$schema", None)
    description = tool.description or ""
    # The API refuses these at the root. The server still enforces them, so the model reads them.
    if rules := {key: schema.pop(key) for key in ROOT_COMBINATORS if key in schema}:
        description += f"\n\nThe input must also match: {json.dumps(rules, sort_keys=True)}"
    definition = ToolDefinition(
        name=name,
        description=clean_text(description).strip(),
        input_schema_json=json.dumps(schema),
    )
    check_tool_definition(definition)
    return definition


def output_of(result: types.CallToolResult) -> ToolOutput:
    parts = [_part_of(block) for block in result.content]
    texts = [part for part in parts if isinstance(part, str)]
    has_text = any(isinstance(b, types.TextContent) and b.text.strip() for b in result.content)
    attachments = [part for part in parts if isinstance(part, Attachment)]
    # A server should repeat structured content in its content, but need not.
    if result.structured_content is not None and not has_text and not attachments:
        texts.append(json.dumps(result.structured_content, ensure_ascii=False))
    return ToolOutput(
        text=clean_text("\n".join(texts)), attachments=attachments, is_error=result.is_error
    )


def _part_of(block: types.ContentBlock) -> str | Attachment:
    match block:
        case types.TextContent():
            return block.text
        case types.ImageContent():
            return _attachment(block.data, block.mime_type, "")
        case types.EmbeddedResource(resource=types.TextResourceContents() as text):
            return f"[Resource {text.uri}]\n{text.text}"
        case types.EmbeddedResource(resource=types.BlobResourceContents() as blob):
            return _attachment(blob.blob, blob.mime_type or "", str(blob.uri))
        case types.ResourceLink():
            return f"[Resource {block.uri}: {block.description or block.name}]"
    return f"[Left out: {block.type} content, which the model cannot take.]"


def _attachment(encoded: str, media_type: str, name: str) -> str | Attachment:
    try:
        data = b64decode(encoded)
    except ValueError:
        return "[Left out: an attachment that is not valid base64.]"
    return Attachment(media_type=clean_text(media_type), name=clean_text(name), data=data)
