"""What a tool returned or raised, as the model is told it."""

import json
import traceback

from pydantic_core import to_jsonable_python

from turnkeeper.content.text import clean_text
from turnkeeper.v1.event_pb2 import TOOL_STATUS_ERROR, TOOL_STATUS_OK, ToolFinished, ToolStatus
from turnkeeper.v1.message_pb2 import Attachment, ToolOutput


def returned(value: object) -> ToolFinished:
    output = _output_of(value)
    status = TOOL_STATUS_ERROR if output.is_error else TOOL_STATUS_OK
    return ToolFinished(status=status, output=output)


def raised(error: BaseException) -> ToolFinished:
    return failed("".join(traceback.format_exception_only(first_error(error))).strip())


def first_error(error: BaseException) -> BaseException:
    """What a task group failed of. The group's own words say nothing."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


def failed(text: str, status: "ToolStatus.ValueType" = TOOL_STATUS_ERROR) -> ToolFinished:
    return ToolFinished(status=status, output=ToolOutput(text=clean_text(text), is_error=True))


def _output_of(value: object) -> ToolOutput:
    if isinstance(value, ToolOutput):
        return value
    parts = value if isinstance(value, list | tuple) else [value]
    attachments = [part for part in parts if isinstance(part, Attachment)]
    if not attachments:
        return ToolOutput(text=_text_of(value))
    texts = [_text_of(part) for part in parts if not isinstance(part, Attachment)]
    return ToolOutput(text="\n".join(texts), attachments=attachments)


def _text_of(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, str):
        return clean_text(value)
    # Of the JSON encoders, only the standard library's lets a lone surrogate through to be mended.
    return clean_text(json.dumps(_plain(value), ensure_ascii=False))


def _plain(value: object) -> object:
    if isinstance(value, dict):
        return {k if isinstance(k, str) else str(_plain(k)): _plain(v) for k, v in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if value is None or isinstance(value, str | int | float):
        return value
    return to_jsonable_python(value, fallback=str)
