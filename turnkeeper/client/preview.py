"""Makes a reply's text deltas add up to its text, whatever happened to the connection."""

from collections.abc import Iterator

from turnkeeper.v1.event_pb2 import Retrying, SessionEvent, TextDelta


class Preview:
    """Passes events through, so that a reader needs one rule: at Retrying, discard the preview.

    After each attach the server sends the text in progress from its start, and it sends no
    deltas for a reply that is already stored. So repeated text is held back here, and text
    that was missed is made up from the stored reply.
    """

    def __init__(self) -> None:
        self._parts: list[str] = []
        self._thought = False
        # After a reconnect: the text that the reader already has, and how much has come again.
        self._had = ""
        self._repeated = 0

    def reconnected(self, turn: int) -> Iterator[SessionEvent]:
        self._had, self._repeated = "".join(self._parts), 0
        if self._thought and not self._had:
            yield self._restart(turn)

    def feed(self, event: SessionEvent) -> Iterator[SessionEvent]:
        kind = event.WhichOneof("kind")
        if kind == "text_delta" and self._had:
            yield from self._catch_up(event)
            return
        if kind == "text_delta":
            self._parts.append(event.text_delta.text)
        elif kind == "thinking_delta":
            if self._had:
                return
            self._thought = True
        elif kind == "assistant_message":
            yield from self._complete(event)
            self._discard()
        elif kind in ("retrying", "turn_ended"):
            self._discard()
        yield event

    def _catch_up(self, event: SessionEvent) -> Iterator[SessionEvent]:
        text, had, start = event.text_delta.text, self._had, self._repeated
        overlap = min(len(text), len(had) - start)
        if had.startswith(text[:overlap], start):
            self._repeated += overlap
            fresh = text[overlap:]
        else:
            yield self._restart(event.turn)
            fresh = had[:start] + text
        if fresh:
            self._had = ""
            self._parts.append(fresh)
            yield _delta(event.turn, fresh)

    def _complete(self, event: SessionEvent) -> Iterator[SessionEvent]:
        text, shown = event.assistant_message.text, "".join(self._parts)
        if text.startswith(shown):
            if missing := text[len(shown) :]:
                yield _delta(event.turn, missing)
        elif self._had:
            yield self._restart(event.turn)
            if text:
                yield _delta(event.turn, text)

    def _restart(self, turn: int) -> SessionEvent:
        self._discard()
        detail = "The connection broke, and the reply starts again."
        return SessionEvent(turn=turn, retrying=Retrying(detail=detail))

    def _discard(self) -> None:
        self._parts, self._thought, self._had = [], False, ""


def _delta(turn: int, text: str) -> SessionEvent:
    return SessionEvent(turn=turn, text_delta=TextDelta(text=text))
