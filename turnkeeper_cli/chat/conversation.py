"""One session as a chat knows it, and what its user can do to it. Both chats stand on this."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Literal, Protocol

from turnkeeper.client import Client, ClientError, NotFound
from turnkeeper.client.messages import new_id
from turnkeeper.v1 import session_pb2 as sessions
from turnkeeper.v1.event_pb2 import DROP_REASON_WITHDRAWN, MessageAccepted, SessionEvent
from turnkeeper.v1.message_pb2 import ADMISSION_STARTED, ORIGIN_CLIENT
from turnkeeper.v1.session_pb2 import Session
from turnkeeper_cli import wording
from turnkeeper_cli.family import Approval, Family


class View(Protocol):
    def show(self, event: SessionEvent) -> None:
        """An event, before the conversation's state reflects it."""

    def show_child(self, call_id: str, event: SessionEvent) -> None: ...

    def show_approval(self, approval: Approval) -> None: ...

    def show_connection(self) -> None: ...


@dataclass(frozen=True)
class Waiting:
    # What the user calls it. Unlike a place in the queue, it holds while the user types.
    number: int
    accepted: MessageAccepted


@dataclass(frozen=True, eq=False)
class Returned:
    """A message that never reached the model."""

    text: str
    why: str


class Conversation:
    family: Family

    def __init__(
        self, client: Client, session_id: str, agent: str | None = None, sender: str = ""
    ) -> None:
        self.session_id = session_id
        self.sender = sender
        self.state = sessions.SESSION_STATE_IDLE
        self.turn = 0
        self.live = False  # The history has been read.
        self.connected = False
        self.waiting: dict[str, Waiting] = {}
        self.sending: dict[str, tuple[float, str]] = {}  # Since when, and the text.
        self.returned: list[Returned] = []
        self.outstanding: set[str] = set()  # This chat's messages that have no outcome yet.
        self.next_number = 1
        self._client = client
        self._agent = agent
        self._cursor = 0
        self._changed = asyncio.Event()

    @property
    def running(self) -> bool:
        return self.state in (sessions.SESSION_STATE_RUNNING, sessions.SESSION_STATE_NEEDS_INPUT)

    async def reach(self) -> None:
        """Fail now if the server cannot be reached or refuses, before the user types anything."""
        with suppress(NotFound):
            await self._client.session(self.session_id)

    def open(self, view: View) -> None:
        def ask(approval: Approval) -> None:
            view.show_approval(approval)
            self._changed.set()

        self._view = view
        self.family = Family(self._client, ask, view.show_child)

    async def follow(self) -> None:
        """Show the history, then all that happens. It ends only with an error."""
        try:
            with suppress(NotFound):
                async for event in self._client.events(self.session_id):
                    self._apply(event)
            async for event in self._client.watch(
                self.session_id, self._cursor, on_attach=self._attached, on_lost=self._lost
            ):
                self._apply(event)
                self.family.see(self.session_id, event)
        finally:
            self.family.close()

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            self._changed.clear()
            await self._changed.wait()

    async def catch_up(self) -> None:
        """Wait until all that is stored by now has been shown."""
        with suppress(NotFound):
            last_seq = (await self._client.session(self.session_id)).last_seq
            await self.until(lambda: self._cursor >= last_seq)

    async def send(self, text: str, when_busy: Literal["queue", "steer"] | None = None) -> None:
        # Unlike Queue and Steer, Send is also right if the session has just stopped.
        await self._deliver(
            partial(self._client.send, when_busy=when_busy, agent=self._agent), text
        )

    async def interrupt(self, text: str = "") -> None:
        if not text:
            # Naming the turn keeps a late key press from ending the next one.
            await self._client.interrupt(self.session_id, turn=self.turn)
        elif self.running:
            await self._deliver(self._client.interrupt, text)
        else:
            await self.send(text)

    async def stop(self) -> None:
        await self._client.stop(self.session_id)

    async def withdraw(self, waiting: Waiting) -> None:
        message_id = waiting.accepted.message_id
        # Forgotten first, as the drop may be seen before the receipt and is not to be offered back.
        own = self.outstanding & {message_id}
        self.outstanding -= own
        try:
            await self._client.withdraw(self.session_id, message_id)
        except ClientError:
            self.outstanding |= own
            raise

    def unconfirmed(self, seconds: float = 0) -> list[str]:
        """The messages that have been on their way for at least so long."""
        now = time.monotonic()
        return [text for since, text in self.sending.values() if now - since >= seconds]

    def withdrawable(self) -> list[Waiting]:
        return [each for each in self.waiting.values() if each.accepted.origin == ORIGIN_CLIENT]

    def last_own(self) -> Waiting | None:
        """What a key or a command without a number acts on: never another sender's message."""
        own = (each for each in self.withdrawable() if each.accepted.message.sender == self.sender)
        return max(own, key=lambda each: each.number, default=None)

    async def _deliver(self, command: Callable[..., Awaitable[object]], text: str) -> None:
        message_id = new_id()
        self.sending[message_id] = time.monotonic(), text
        self.outstanding.add(message_id)
        try:
            await command(self.session_id, text, request_id=message_id, sender=self.sender)
        except ClientError:
            self.outstanding.discard(message_id)
            self.returned.append(Returned(text, "not sent"))
            self.sending.pop(message_id, None)
            raise

    def _attached(self, session: Session) -> None:
        self.connected = True
        self._view.show_connection()
        self.live = True
        for waiting in session.waiting_tools:
            self.family.wait_for(self.session_id, waiting)
        self._changed.set()

    def _lost(self) -> None:
        self.connected = False
        self._view.show_connection()

    def _apply(self, event: SessionEvent) -> None:
        self._view.show(event)
        if not event.seq:
            return
        self._cursor, self.state = event.seq, event.state
        match event.WhichOneof("kind"):
            case "message_accepted":
                accepted = event.message_accepted
                self.sending.pop(accepted.message_id, None)
                if accepted.admission != ADMISSION_STARTED:
                    self.waiting[accepted.message_id] = Waiting(self.next_number, accepted)
                    self.next_number += 1
            case "turn_started" | "turn_steered":
                self.turn = event.turn
                for taken in (*event.turn_started.message_ids, *event.turn_steered.message_ids):
                    self.waiting.pop(taken, None)
            case "message_dropped":
                self._offer_back(event)
            case "turn_ended":
                self.outstanding.difference_update(event.turn_ended.message_ids)
                if not self.waiting:
                    self.next_number = 1
        self._changed.set()

    def _offer_back(self, event: SessionEvent) -> None:
        dropped = event.message_dropped
        waiting = self.waiting.pop(dropped.message_id, None)
        own = dropped.message_id in self.outstanding
        self.outstanding.discard(dropped.message_id)
        if not waiting or not self.live or waiting.accepted.origin != ORIGIN_CLIENT:
            return
        message = waiting.accepted.message
        # The sender's name also covers what the user queued before resuming the session.
        if own or (message.sender == self.sender and dropped.reason != DROP_REASON_WITHDRAWN):
            self.returned.append(Returned(message.text, wording.drop(dropped)))
