"""Delivering a session's letters, each at least once."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import Any

import tenacity

from session_service import codec
from session_service.core import inputs
from session_service.core.effects import DeleteChild, Letter, SessionLetter, StartChild, Webhook
from session_service.core.step import Refused
from session_service.errors import Unavailable
from session_service.home import Home
from session_service.store.interface import Key
from session_service.views import outcome_of
from turnkeeper.v1.event_pb2 import Outcome
from turnkeeper.v1.message_pb2 import ToolOutput

Spawn = Callable[[Coroutine[Any, Any, object]], asyncio.Task[Any]]

# How long a session that is being erased waits for its reply routes.
LAST_CHANCE_SECONDS = 2


class Outbox:
    def __init__(
        self,
        key: Key,
        home: Home,
        spawn: Spawn,
        take: Callable[[inputs.Input], Awaitable[object]],
        delivered: Callable[[int], Awaitable[None]],
    ) -> None:
        self._key, self._home = key, home
        self._spawn, self._take, self._delivered = spawn, take, delivered
        # The last letter to each session. A child must be started before it is stopped.
        self._lanes: dict[str, asyncio.Task[None]] = {}
        self._posts: set[asyncio.Task[None]] = set()

    def post(self, number: int, letter: Letter) -> None:
        if isinstance(letter, Webhook):
            task = self._spawn(self._post_webhook(number, letter))
            self._posts.add(task)
            task.add_done_callback(self._posts.discard)
        else:
            before = self._lanes.get(letter.to)
            self._lanes[letter.to] = self._spawn(self._post_to_session(number, letter, before))

    async def wind_up(self) -> None:
        """Deliver what can be, and erase the children."""
        await asyncio.gather(*self._lanes.values())
        children = await self._home.store.children(self._key)
        await asyncio.gather(*(self._deliver(DeleteChild(key.session_id)) for key in children))
        if self._posts:
            await asyncio.wait(self._posts, timeout=LAST_CHANCE_SECONDS)

    async def _post_webhook(self, number: int, webhook: Webhook) -> None:
        await self._home.webhooks.deliver(webhook, partial(self._outcome, webhook))
        await self._delivered(number)

    async def _outcome(self, webhook: Webhook) -> Outcome:
        event = await codec.read_event(self._home.store, self._key, webhook.seq)
        limit = self._home.settings.limits.event_bytes
        return outcome_of(event, self._key.session_id, webhook.message_id, webhook.metadata, limit)

    async def _post_to_session(
        self, number: int, letter: SessionLetter, before: asyncio.Task[None] | None
    ) -> None:
        if before is not None:
            await before
        await self._deliver(letter)
        await self._delivered(number)
        if self._lanes[letter.to] is asyncio.current_task():
            del self._lanes[letter.to]

    @tenacity.retry(
        retry=tenacity.retry_if_exception_type(Unavailable),
        wait=tenacity.wait_random_exponential(0.05, 1),
    )
    async def _deliver(self, letter: SessionLetter) -> None:
        try:
            await self._home.deliver(self._key.namespace, letter)
        except Refused as refusal:
            if isinstance(letter, StartChild):
                words = f"The agent could not be asked. {refusal.detail}"
                output = ToolOutput(text=words, is_error=True)
                await self._take(inputs.ChildAnswered(letter.call_id, output))
