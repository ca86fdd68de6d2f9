"""A session's events on their way to subscribers, and to the Asks that wait for an outcome."""

import asyncio
import time
from collections import deque
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter

from session_service import codec
from session_service.core.state import State
from session_service.core.step import timestamp
from session_service.errors import CursorOutOfRange
from session_service.store.interface import Key, Store
from session_service.views import fitted
from turnkeeper.turnstile import Turnstile
from turnkeeper.v1 import session_pb2
from turnkeeper.v1.event_pb2 import Retrying, SessionEvent, TextDelta
from turnkeeper.v1.session_service_pb2 import Receipt, Refusal

Item = SessionEvent | Receipt | Refusal
# The name of a live event's kind, and its text.
Piece = tuple[str, str]

# A subscriber with more than this to send stops being fed, and catches up from the store.
MOST_QUEUED_BYTES = 2 * 1024 * 1024
LEAST_ITEM_BYTES = 2048
# A session with more subscribers than this writes to so many in each pass of the loop.
WRITES_PER_PASS = 8
BUSY = (session_pb2.SESSION_STATE_RUNNING, session_pb2.SESSION_STATE_NEEDS_INPUT)


class Feed:
    """Knows only what is committed, and the reply in progress."""

    def __init__(self, store: Store, key: Key, state: State, event_bytes: int) -> None:
        self.store, self.key, self.event_bytes = store, key, event_bytes
        self.base_seq, self.last_seq = state.base_seq, state.last_seq
        self.busy = state.turn is not None
        self.turn = state.turns
        # Replaced, never emptied, so that a subscriber can tell whether it has seen this one.
        self.preview: list[Piece] = []
        self.subscribers: set[Subscriber] = set()
        self.turnstile = Turnstile(WRITES_PER_PASS)
        self._asks: dict[str, set[asyncio.Future[SessionEvent]]] = {}

    def relayed_text(self) -> Iterator[str]:
        return (text for kind, text in self.preview if kind == "text_delta")

    def subscribe(self, after_seq: int | None) -> "Subscriber":
        seq = self.last_seq
        if after_seq is not None:
            seq = checked_cursor(after_seq, self.base_seq, self.last_seq)
        subscriber = Subscriber(self, seq)
        self.subscribers.add(subscriber)
        return subscriber

    def expect_outcome(self, message_id: str) -> asyncio.Future[SessionEvent]:
        future = asyncio.get_running_loop().create_future()
        futures = self._asks.setdefault(message_id, set())
        futures.add(future)
        future.add_done_callback(futures.discard)
        return future

    def publish(self, event: SessionEvent, size: int) -> None:
        self.last_seq = event.seq
        self.busy = event.state in BUSY
        self.turn = event.turn or self.turn
        if event.WhichOneof("kind") in ("assistant_message", "turn_ended"):
            self.preview = []
        if self._asks:
            for message_id in outcomes_in(event):
                for future in self._asks.pop(message_id, ()):
                    if not future.done():
                        future.set_result(event)
        if self.subscribers and size > self.event_bytes:
            event, size = fitted(event, self.event_bytes), self.event_bytes
        for subscriber in self.subscribers:
            subscriber.offer(event, size)

    def relay(self, kind: str, text: str) -> None:
        if kind == "retrying":
            self.preview = []
        for part in self.split(text):
            self.preview.append((kind, part))
            if self.subscribers:
                event = live_event(self.turn, kind, part)
                for subscriber in self.subscribers:
                    subscriber.offer(event, len(part))

    def split(self, text: str) -> list[str]:
        most = self.event_bytes // 8
        if len(text) <= most:
            return [text]
        return [text[start : start + most] for start in range(0, len(text), most)]

    def close(self, error: Exception) -> None:
        for subscriber in self.subscribers:
            subscriber.fail(error)
        for futures in self._asks.values():
            for future in futures:
                if not future.done():
                    future.set_exception(error)
        self.subscribers.clear()
        self._asks.clear()


class Subscriber:
    """A cursor into the log and the preview, with a short queue of what is next to send."""

    def __init__(self, feed: Feed, seq: int) -> None:
        self._feed = feed
        self._queue: deque[tuple[Item, int]] = deque()
        self._queued_bytes = 0
        self._wake = asyncio.Event()
        self._error: Exception | None = None
        self._ends_when_idle = False
        # How far the queue reaches, in the log and in the preview.
        self._seq = seq
        self._preview: list[Piece] | None = None
        self._pieces = 0
        self._behind = True

    def offer(self, event: SessionEvent, size: int) -> None:
        if self._behind or self._queued_bytes > MOST_QUEUED_BYTES:
            self._behind = True
            return
        self._seq = self._feed.last_seq
        self._preview, self._pieces = self._feed.preview, len(self._feed.preview)
        self.push(event, size)

    def push(self, item: Item, size: int = 0) -> None:
        size = max(size, LEAST_ITEM_BYTES)
        self._queue.append((item, size))
        self._queued_bytes += size
        self._wake.set()

    def end_when_idle(self) -> None:
        self._ends_when_idle = True
        self._wake.set()

    def fail(self, error: Exception) -> None:
        self._error = error
        self._wake.set()

    def close(self) -> None:
        self._feed.subscribers.discard(self)

    async def next(self) -> Item | None:
        """The next thing to send, or None at the end."""
        while not self._queue:
            if self._error is not None:
                raise self._error
            if self._behind:
                await self._take_turns()
                await self._catch_up()
            elif self._ends_when_idle and not self._feed.busy:
                return None
            else:
                self._wake.clear()
                await self._wake.wait()
        await self._take_turns()
        item, size = self._queue.popleft()
        self._queued_bytes -= size
        return item

    async def _take_turns(self) -> None:
        if len(self._feed.subscribers) > WRITES_PER_PASS:
            await self._feed.turnstile.enter()

    async def _catch_up(self) -> None:
        feed = self._feed
        if self._seq < feed.last_seq:
            for record in await anext(codec.pages(feed.store, feed.key, self._seq, feed.last_seq)):
                self.push(fitted(record.event, feed.event_bytes))
                self._seq = record.event.seq
            return
        unsent = feed.preview[self._pieces :] if feed.preview is self._preview else feed.preview
        if self._preview is None and len(unsent) > 1 and unsent[0][0] == "retrying":
            unsent = unsent[1:]
        for kind, pieces in groupby(unsent, itemgetter(0)):
            for part in feed.split("".join(text for _, text in pieces)):
                self.push(live_event(feed.turn, kind, part), len(part))
        self._preview, self._pieces = feed.preview, len(feed.preview)
        self._behind = False


def checked_cursor(after_seq: int, base_seq: int, last_seq: int) -> int:
    if after_seq and not base_seq <= after_seq <= last_seq:
        raise CursorOutOfRange(
            f"after_seq {after_seq} is not of this session's log, which ends at {last_seq}."
            " Give 0 to read it from its start."
        )
    return after_seq or base_seq


def live_event(turn: int, kind: str, text: str) -> SessionEvent:
    now = timestamp(time.time())
    if kind == "text_delta":
        return SessionEvent(turn=turn, time=now, text_delta=TextDelta(text=text))
    if kind == "thinking_delta":
        return SessionEvent(turn=turn, time=now, thinking_delta=TextDelta(text=text))
    return SessionEvent(turn=turn, time=now, retrying=Retrying(detail=text))


def outcomes_in(event: SessionEvent) -> list[str]:
    """The messages whose outcome this event is."""
    if event.HasField("message_dropped"):
        return [event.message_dropped.message_id]
    return list(event.turn_ended.message_ids)
