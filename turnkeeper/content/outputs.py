"""Caps a tool's output. Nobody can be asked to resend it, so faults become notes in it."""

from turnkeeper.content.attachments import clean_attachment
from turnkeeper.content.text import cut_middle
from turnkeeper.errors import ContentError
from turnkeeper.limits import Limits
from turnkeeper.v1.message_pb2 import Attachment, ToolOutput

MAX_ATTACHMENTS = 20


def clean_output(output: ToolOutput, limits: Limits) -> ToolOutput:
    """The output as the model may be shown it: never blank, and within the limits.

    It blocks only if there are attachments. Cleaning twice changes nothing.
    """
    attachments, notes = _usable_attachments(output, limits.message_bytes)
    text = output.text
    text = "\n".join([text, *notes] if text.strip() else notes)
    if not text:
        text = _words_for_silence(output.is_error, bool(attachments))

    files = [(a, a.data.decode()) for a in attachments if a.media_type.startswith("text/")]
    share = _fair_share([len(text), *(len(body) for _, body in files)], limits.tool_result_chars)
    for attachment, body in files:
        attachment.data = cut_middle(body, share).encode()
    return ToolOutput(
        text=cut_middle(text, share), attachments=attachments, is_error=output.is_error
    )


def _usable_attachments(output: ToolOutput, max_bytes: int) -> tuple[list[Attachment], list[str]]:
    usable, notes, room = [], [], max_bytes
    for attachment in output.attachments[:MAX_ATTACHMENTS]:
        try:
            cleaned = clean_attachment(attachment)
        except ContentError as error:
            notes.append(f"[Left out: {error}.]")
            continue
        # Text is cut to size afterwards.
        size = 0 if cleaned.media_type.startswith("text/") else len(cleaned.data)
        if size > room:
            notes.append(f"[Left out: {cleaned.name!r}. A result may hold {max_bytes:,} bytes.]")
        else:
            room -= size
            usable.append(cleaned)
    if (extra := len(output.attachments) - MAX_ATTACHMENTS) > 0:
        notes.append(f"[Left out: {extra} more attachments. A result may hold {MAX_ATTACHMENTS}.]")
    return usable, notes


def _words_for_silence(is_error: bool, has_attachments: bool) -> str:
    if is_error:
        return "The tool failed without saying why."
    return "The tool's output is attached." if has_attachments else "The tool gave no output."


def _fair_share(lengths: list[int], total: int) -> int:
    """The longest that any one part may be, so that short parts stay whole and all fit."""
    for done, length in enumerate(sorted(lengths)):
        share = total // (len(lengths) - done)
        if length > share:
            return share
        total -= length
    return max(lengths)
