"""Spans, written whole once they are over.

A span is named by its W3C traceparent, which can be stored, sent, or derived again by another
process. So no span object is ever open or current, and none can be left unended.
"""

import random
import re
from collections.abc import Sequence
from hashlib import blake2b
from typing import Any, Protocol

from msgspec import Struct
from opentelemetry.trace import SpanKind

from turnkeeper.content import cut_middle

Attributes = dict[str, Any]

# Of any one piece of content. A collector drops a whole batch that is too large.
_CONTENT_CHARS = 10_000

_TRACEPARENT = re.compile(
    r"(?!ff)[0-9a-f]{2}-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}"
)
_TRACEPARENT_CHARS = 55
# Not the module's generator, which a tool may seed.
_random = random.Random()


class Span(Struct):
    name: str
    traceparent: str
    # Empty for the root of a trace.
    parent: str
    start: float
    end: float
    attributes: Attributes
    kind: SpanKind = SpanKind.INTERNAL
    # Set if it failed: one of a few fixed words, and perhaps more words for a reader.
    error_type: str = ""
    error_detail: str = ""
    # Each is a traceparent, and what that span is to this one.
    links: Sequence[tuple[str, str]] = ()


class Sink(Protocol):
    def samples(self, name: str, parent: str, trace_id: int) -> bool: ...

    def write(self, span: Span) -> None: ...


# Set while spans are exported.
sink: Sink | None = None


def checked(traceparent: str) -> str:
    """A client's traceparent in version 00, or nothing if it is malformed."""
    text = traceparent.strip()
    head, rest = text[:_TRACEPARENT_CHARS], text[_TRACEPARENT_CHARS:]
    may_go_on = rest.startswith("-") and not head.startswith("00")
    if not _TRACEPARENT.fullmatch(head) or (rest and not may_go_on):
        return ""
    return "00" + head[2:]


def enter(name: str, parent: str) -> str:
    """Name the first span of ours in a trace. The sampler decides here for all spans under it."""
    if sink is None:
        return ""
    trace_id = int(trace_id_of(parent), 16) if parent else _random.getrandbits(128)
    sampled = sink.samples(name, parent, trace_id)
    return f"00-{trace_id:032x}-{_random.getrandbits(64):016x}-0{sampled:d}"


def child(parent: str) -> str:
    """Name a new span in the parent's trace."""
    return parent and f"{parent[:36]}{_random.getrandbits(64):016x}{parent[52:]}"


def derived(base: str, name: str) -> str:
    """Name a span in the same trace as `base`, alike wherever and whenever it is asked for."""
    if not base:
        return ""
    return base[:36] + blake2b(f"{base} {name}".encode(), digest_size=8).hexdigest() + base[52:]


def trace_id_of(traceparent: str) -> str:
    return traceparent[3:35]


def place(session_id: str, turn: int = 0) -> Attributes:
    """The attributes by which the spans of a session or a turn are found."""
    if not turn:
        return {"gen_ai.conversation.id": session_id}
    return {"gen_ai.conversation.id": session_id, "turnkeeper.turn": turn}


def excerpt(content: str) -> str:
    return cut_middle(content, _CONTENT_CHARS)


def is_recorded(traceparent: str) -> bool:
    return sink is not None and traceparent.endswith("1")


def write(span: Span) -> None:
    if sink is not None and is_recorded(span.traceparent):
        sink.write(span)
