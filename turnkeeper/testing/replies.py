"""What a script can make the simulated model say and do."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from turnkeeper.testing.signal import Signal


class Gate:
    """Holds the stream until the test releases it. A released gate stays open."""

    def __init__(self, *, ping_every: float | None = None) -> None:
        self.ping_every = ping_every
        self.reached: Signal[None] = Signal("the model's stream to reach a gate")
        self.released: Signal[None] = Signal("a gate to be released")

    def release(self) -> None:
        self.released.set(None)


@dataclass(frozen=True)
class Stall:
    """Sends nothing, or only pings; by default for ever."""

    seconds: float | None = None
    ping_every: float | None = None


@dataclass(frozen=True)
class StreamError:
    """Ends the stream with an `error` event, under status 200."""

    type: str = "overloaded_error"
    message: str = "Overloaded"


@dataclass(frozen=True)
class EndEarly:
    """Ends the body cleanly, without `message_stop`."""


@dataclass(frozen=True)
class Drop:
    """Closes the connection."""


Break = Gate | Stall | StreamError | EndEarly | Drop


class Text:
    """A text block. Each string is one delta."""

    def __init__(self, *pieces: str | Break) -> None:
        self.pieces = list(pieces)


class Thinking:
    """A signed thinking block. Its text is sent only if the request asks to display it."""

    def __init__(self, *pieces: str | Break, in_signature: Break | None = None) -> None:
        self.pieces = list(pieces)
        self.in_signature = in_signature


@dataclass(frozen=True)
class RedactedThinking:
    """A thinking block that has only opaque data."""


@dataclass(frozen=True)
class Call:
    """A tool call. A string as `input` is sent as it is, so it may be cut off or invalid."""

    name: str
    input: Mapping[str, Any] | str = field(default_factory=dict)
    _: KW_ONLY
    id: str = ""
    in_input: Break | None = None


Block = Text | Thinking | RedactedThinking | Call


class Reply:
    """One message of the model. Bare strings, with the breaks after them, form a text block."""

    def __init__(
        self,
        *parts: str | Block | Break,
        stop_reason: str | None = None,
        stop_details: Mapping[str, Any] | None = None,
        usage: Mapping[str, int] | None = None,
        pace: float = 0,
        before_headers: Gate | Stall | Drop | None = None,
    ) -> None:
        self.parts: list[Block | Break] = []
        text: Text | None = None
        for part in parts:
            if isinstance(part, str) and text is None:
                text = Text(part)
                self.parts.append(text)
            elif isinstance(part, str | Break) and text is not None:
                text.pieces.append(part)
            elif isinstance(part, Block | Break):
                text = None
                self.parts.append(part)
            else:
                raise TypeError(f"a reply holds strings, blocks and breaks, not {part!r}")
        has_calls = any(isinstance(part, Call) for part in parts)
        self.stop_reason = stop_reason or ("tool_use" if has_calls else "end_turn")
        self.stop_details = stop_details
        self.usage = usage or {}
        self.pace = pace
        self.before_headers = before_headers


@dataclass(frozen=True)
class HttpError:
    """An error status in place of a reply. `type` defaults to the API's for that status."""

    status: int
    message: str = "A simulated error."
    _: KW_ONLY
    type: str = ""
    error_code: str = ""
    headers: Mapping[str, str] = field(default_factory=dict)
    before_headers: Gate | Stall | Drop | None = None


Answer = str | Block | Reply | HttpError
