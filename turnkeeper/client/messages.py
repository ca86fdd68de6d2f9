"""Plain keyword arguments, turned into the API's messages."""

import mimetypes
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypedDict

from turnkeeper.client.errors import Invalid
from turnkeeper.client.tools import definitions_of
from turnkeeper.v1.message_pb2 import Attachment, UserMessage
from turnkeeper.v1.session_pb2 import SessionOptions, ToolMode
from turnkeeper.v1.session_service_pb2 import SendRequest, WhenBusy

# Far above any sensible server limit. It only keeps a disk image from being read into memory.
MAX_FILE_BYTES = 256 * 1024 * 1024


class MessageFields(TypedDict, total=False):
    request_id: str
    attachments: Sequence[str | os.PathLike[str] | Attachment]
    sender: str
    reply_to: str
    metadata: Mapping[str, str]
    traceparent: str


class SendFields(MessageFields, total=False):
    when_busy: Literal["queue", "steer", "reject"] | None
    agent: str | None
    model: str | None
    system_prompt: str | None
    instructions: str | None
    tool_mode: Literal["confirm", "read_only", "auto"] | None
    tools: Sequence[Callable[..., Any]] | None


def new_id() -> str:
    return os.urandom(12).hex()


def _encodable(text: str) -> str:
    if text.isascii():
        return text
    from turnkeeper.content import clean_text  # Slow to import, and plain ASCII has no need of it.

    return clean_text(text)


def read_attachment(path: str | os.PathLike[str]) -> Attachment:
    """A file as an attachment. The server checks what it really holds."""
    file = Path(path)
    try:
        with file.open("rb") as stream:
            data = stream.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise Invalid(f"cannot read {file}: {error.strerror}") from None
    if len(data) > MAX_FILE_BYTES:
        raise Invalid(f"{file} is too large to attach")
    media_type = mimetypes.guess_type(file)[0] or "text/plain"
    return Attachment(media_type=media_type, name=_encodable(file.name), data=data)


def user_message(
    text: str,
    *,
    attachments: Sequence[str | os.PathLike[str] | Attachment] = (),
    sender: str = "",
    reply_to: str = "",
    metadata: Mapping[str, str] | None = None,
    traceparent: str = "",
) -> UserMessage:
    return UserMessage(
        text=_encodable(text),
        attachments=[a if isinstance(a, Attachment) else read_attachment(a) for a in attachments],
        sender=sender,
        reply_to=reply_to,
        metadata=metadata,
        traceparent=traceparent,
    )


def send_request(
    text: str,
    *,
    when_busy: str | None = None,
    agent: str | None = None,
    model: str | None = None,
    system_prompt: str | None = None,
    instructions: str | None = None,
    tool_mode: str | None = None,
    tools: Sequence[Callable[..., Any]] | None = None,
    **message: Any,
) -> SendRequest:
    options = SessionOptions(
        agent=agent,
        model=model,
        system_prompt=system_prompt,
        instructions=instructions,
        tool_mode=choice(ToolMode, "tool_mode", tool_mode),
        client_tools=None if tools is None else definitions_of(tools),
    )
    return SendRequest(
        message=user_message(text, **message),
        when_busy=choice(WhenBusy, "when_busy", when_busy),
        options=options if options.ByteSize() else None,
    )


def choice(enum: Any, keyword: str, word: str | None) -> Any:
    """The value of `enum` that a word such as "read_only" stands for."""
    if word is None:
        return None
    values = {name[len(keyword) + 1 :].lower(): value for name, value in enum.items() if value}
    if word not in values:
        raise Invalid(f"{keyword} is one of {', '.join(values)}, not {word!r}")
    return values[word]
