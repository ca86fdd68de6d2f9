"""Checking and cleaning a request before any session sees it."""

import asyncio
import re
from collections.abc import Sequence
from hashlib import sha256
from uuid import uuid4

from session_service.core.inputs import Request
from session_service.core.step import Refused, invalid
from turnkeeper import content
from turnkeeper.limits import Limits
from turnkeeper.settings import Settings
from turnkeeper.v1 import session_pb2
from turnkeeper.v1 import session_service_pb2 as api
from turnkeeper.v1.message_pb2 import Attachment, ToolOutput, UserMessage

CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")
MOST_ATTACHMENTS = 100
LABEL_BYTES = 1024


async def admit(request: Request, settings: Settings) -> bytes:
    """Make the request fit for the rules, in place, and return its fingerprint.

    A request without an id is given one, under which it can be repeated like any other.
    """
    check(request, settings)
    request.request_id = request.request_id or uuid4().hex
    fingerprint = fingerprint_of(request)
    await _clean(request, settings.limits)
    return fingerprint


def fingerprint_of(request: Request) -> bytes:
    """What a repeat must share with the first command. It may come under another trace."""
    copy = type(request)()
    copy.CopyFrom(request)  # type: ignore[arg-type]
    copy.ClearField("session_id")
    message = message_in(copy)
    if message is not None:
        message.ClearField("traceparent")
    data = copy.SerializeToString(deterministic=True)
    return sha256(request.DESCRIPTOR.name.encode() + data).digest()[:16]


def message_in(request: Request) -> UserMessage | None:
    if isinstance(request, api.SendRequest | api.QueueRequest | api.SteerRequest):
        return request.message
    if isinstance(request, api.InterruptRequest) and request.HasField("message"):
        return request.message
    return None


def check_id(name: str, value: str, limits: Limits, *, required: bool = True) -> None:
    if required and not value:
        raise invalid(f"{name} is empty.")
    _check_size(name, len(value.encode()), limits, "id_bytes")
    if CONTROL.search(value):
        raise invalid(f"{name} holds a control character. Use printable text.")


def check(request: Request, settings: Settings) -> None:
    limits = settings.limits
    check_id("request_id", request.request_id, limits, required=False)
    message = message_in(request)
    if message is not None:
        _check_message(message, settings)
    match request:
        case api.SendRequest():
            _check_enum("when_busy", request.when_busy, api.WhenBusy.values())
            if request.HasField("options"):
                _check_options(request.options, limits)
        case api.InterruptRequest():
            _check_enum("queue_policy", request.queue_policy, api.QueuePolicy.values())
        case api.WithdrawRequest():
            check_id("message_id", request.message_id, limits)
        case api.ResolveToolRequest():
            check_id("call_id", request.call_id, limits)
            if request.WhichOneof("resolution") is None:
                raise invalid("ResolveTool needs an approval or an output.")
            reason = request.approval.reason
            _check_size("The reason", len(reason.encode()), limits, "text_bytes")
            _check_size("The output", request.output.ByteSize(), limits, "message_bytes")
            _check_attachments(request.output)


def _check_message(message: UserMessage, settings: Settings) -> None:
    limits, size, text = settings.limits, message.ByteSize(), message.text
    _check_size("The message", size, limits, "message_bytes")
    text_bytes = len(text.encode())
    _check_size("The message's text", text_bytes, limits, "text_bytes")
    if not message.attachments and not text.strip():
        raise invalid("The message is blank. It needs text or an attachment.")
    check_id("sender", message.sender, limits, required=False)
    if message.attachments:
        _check_attachments(message)
        size -= sum(attachment.ByteSize() for attachment in message.attachments)
    _check_size("The message's metadata", size - text_bytes, limits, "metadata_bytes")
    if message.reply_to and message.reply_to not in settings.routes:
        raise invalid("reply_to names no route in the server's configuration.")
    if message.caller.hops > limits.hops:
        detail = f"The chain of agent calls is past its limit of {limits.hops} (limits.hops)."
        raise Refused(api.REFUSAL_REASON_TOO_MANY_HOPS, detail)


def _check_attachments(holder: UserMessage | ToolOutput) -> None:
    if len(holder.attachments) > MOST_ATTACHMENTS:
        raise invalid(f"There are more attachments than the limit of {MOST_ATTACHMENTS}.")
    for attachment in holder.attachments:
        if len((attachment.name + attachment.media_type).encode()) > LABEL_BYTES:
            raise invalid(
                f"An attachment's name and type are past their limit of {LABEL_BYTES} bytes."
            )


def _check_options(options: session_pb2.SessionOptions, limits: Limits) -> None:
    _check_size("The options", options.ByteSize(), limits, "options_bytes")
    check_id("options.agent", options.agent, limits, required=False)
    check_id("options.model", options.model, limits, required=False)
    _check_enum("options.tool_mode", options.tool_mode, session_pb2.ToolMode.values())
    names: set[str] = set()
    for tool in options.client_tools.tools:
        check_id("A client tool's name", tool.name, limits)
        if tool.name in names:
            raise invalid(f"Two client tools are named {tool.name!r}.")
        names.add(tool.name)


def _check_enum(name: str, value: int, known: Sequence[int]) -> None:
    if value not in known:
        raise invalid(f"{name} has the unknown value {value}.")


def _check_size(what: str, size: int, limits: Limits, key: str) -> None:
    limit = getattr(limits, key)
    if size > limit:
        raise invalid(f"{what} is {size} bytes, past the limit of {limit} (limits.{key}).")


async def _clean(request: Request, limits: Limits) -> None:
    """Images, documents and schemas take long enough to go to a thread."""
    message = message_in(request)
    try:
        if message is not None and message.attachments:
            cleaned = await asyncio.to_thread(_clean_attachments, message, limits)
            del message.attachments[:]
            message.attachments.extend(cleaned)
        if isinstance(request, api.SendRequest) and request.options.client_tools.tools:
            await asyncio.to_thread(_check_tools, request.options.client_tools)
    except content.ContentError as error:
        raise invalid(str(error)) from None
    if isinstance(request, api.ResolveToolRequest) and request.HasField("output"):
        if request.output.attachments:
            output = await asyncio.to_thread(content.clean_output, request.output, limits)
        else:
            output = content.clean_output(request.output, limits)
        request.output.CopyFrom(output)


def _clean_attachments(message: UserMessage, limits: Limits) -> list[Attachment]:
    cleaned = [content.clean_attachment(attachment) for attachment in message.attachments]
    size = len(message.text.encode()) + sum(len(each.data) for each in cleaned)
    _check_size("The message with its attachments converted", size, limits, "message_bytes")
    return cleaned


def _check_tools(tools: session_pb2.ClientTools) -> None:
    for tool in tools.tools:
        content.check_tool_definition(tool)
