"""Attachments as content blocks, and which of them still fit in one request."""

import hashlib
import io
from collections import deque
from dataclasses import dataclass

import orjson

from agent_service.history.record import Json
from agent_service.history.view import View
from turnkeeper.v1.message_pb2 import Attachment

_PDF = "application/pdf"
_IMAGES = frozenset({"image/jpeg", "image/png", "image/gif", "image/webp"})
# These become 28 MB of base64, which leaves 4 of a request's 32 MB for text.
_MAX_BYTES = 21_000_000

# Counting means parsing, and every request would do it again. By the file's digest.
_page_counts: dict[bytes, int] = {}
_MAX_PAGE_COUNTS = 10_000


@dataclass(slots=True)
class Crowding:
    # Attachments that are no longer shown, as (seq, position).
    left_out: set[tuple[int, int]]
    # Of the entry that last pushed one out.
    place: int = 0


def crowd_out(view: View, model: str) -> Crowding:
    """Leave the oldest attachments out as newer ones need their room.

    Leaving one out rewrites history, which costs the prompt cache and all earlier thinking.
    So half of the room is freed at a time. No later entry brings an attachment back.
    """
    crowding = Crowding(set())
    # Of the models in service, only the 4.5 ones have the small context and its lower limit.
    most = 100 if "-4-5" in model else 600
    # Images, PDF pages and bytes.
    budgets = (most, most, _MAX_BYTES)
    held: list[deque[tuple[int, int]]] = [deque() for _ in budgets]
    costs: dict[tuple[int, int], tuple[int, int, int]] = {}
    totals = [0] * len(budgets)

    def leave_out(key: tuple[int, int]) -> None:
        crowding.left_out.add(key)
        for measure, cost in enumerate(costs.pop(key, ())):
            totals[measure] -= cost

    places: dict[int, int] = {}
    for kind, entry in view.shown:
        for position, attachment in enumerate(view.attachments_of(kind, entry)):
            key = (entry.seq, position)
            places[entry.seq] = entry.place
            costs[key] = _costs(attachment)
            for measure, cost in enumerate(costs[key]):
                totals[measure] += cost
                if cost:
                    held[measure].append(key)
            for measure, (budget, keys) in enumerate(zip(budgets, held, strict=True)):
                if totals[measure] <= budget:
                    continue
                # The newest stays: whether it is too much on its own is for the API to say.
                while len(keys) > 1 and totals[measure] > (
                    budget if places[keys[0][0]] == entry.place else budget // 2
                ):
                    leave_out(keys.popleft())
                    crowding.place = entry.place
    return crowding


def attachment_block(attachment: Attachment) -> Json:
    media_type = attachment.media_type
    if media_type in _IMAGES:
        return {"type": "image", "source": _base64_source(attachment)}
    if media_type == _PDF:
        block = {"type": "document", "source": _base64_source(attachment)}
        return block | {"title": attachment.name[:200]} if attachment.name.strip() else block
    if media_type.startswith("text/"):
        # As text it is also allowed in an error result, and every compatible server takes it.
        text = attachment.data.decode(errors="replace")
        return {"type": "text", "text": f"[Attached file {label_of(attachment)}]\n{text}"}
    return missing_block(attachment, "its type cannot be shown")


def missing_block(attachment: Attachment, reason: str) -> Json:
    return {"type": "text", "text": f"[Attachment {label_of(attachment)} is left out: {reason}.]"}


def label_of(attachment: Attachment) -> str:
    return orjson.dumps(attachment.name or attachment.media_type).decode()


def _base64_source(attachment: Attachment) -> Json:
    """msgspec encodes bytes as base64."""
    return {"type": "base64", "media_type": attachment.media_type, "data": attachment.data}


def pictures_in(attachment: Attachment) -> int:
    """How many images or pages the model is shown."""
    images, pages, _ = _costs(attachment)
    return images + pages


def _costs(attachment: Attachment) -> tuple[int, int, int]:
    data, media_type = attachment.data, attachment.media_type
    return int(media_type in _IMAGES), _pages(data) if media_type == _PDF else 0, len(data)


def _pages(pdf: bytes) -> int:
    digest = hashlib.sha256(pdf).digest()
    pages = _page_counts.get(digest)
    if pages is None:
        import pypdf

        try:
            pages = len(pypdf.PdfReader(io.BytesIO(pdf)).pages)
        except Exception:
            # pypdf raises nearly anything at a damaged file. The API will name that file.
            pages = 1
        if len(_page_counts) >= _MAX_PAGE_COUNTS:
            _page_counts.clear()
        _page_counts[digest] = pages
    return pages
