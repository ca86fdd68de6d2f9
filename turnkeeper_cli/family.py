"""Follows a session's child agents, and knows every approval that it or they wait for."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from turnkeeper.client import Client, ClientError, NotFound, TooLate
from turnkeeper.v1.event_pb2 import SessionEvent
from turnkeeper.v1.message_pb2 import ToolCall
from turnkeeper.v1.session_pb2 import WAITING_ON_AGENT, WAITING_ON_APPROVAL, ToolWaiting


@dataclass(frozen=True, eq=False)
class Approval:
    session_id: str
    call: ToolCall
    # The calls that lead to it, from the top session's down to this one.
    path: tuple[str, ...]

    @property
    def of_child(self) -> bool:
        return len(self.path) > 1


class Family:
    """`on_child` gets each descendant's event, with the top session's call that it serves."""

    def __init__(
        self,
        client: Client,
        on_approval: Callable[[Approval], None],
        on_child: Callable[[str, SessionEvent], None],
    ) -> None:
        # Oldest first.
        self.approvals: dict[tuple[str, ...], Approval] = {}
        self._client = client
        self._on_approval = on_approval
        self._on_child = on_child
        self._watches: dict[tuple[str, ...], asyncio.Task[None]] = {}

    def see(self, session_id: str, event: SessionEvent, above: tuple[str, ...] = ()) -> None:
        if event.HasField("tool_waiting"):
            self.wait_for(session_id, event.tool_waiting, above)
        elif call_id := event.tool_approved.call_id or event.tool_finished.call_id:
            self._forget((*above, call_id))

    def wait_for(self, session_id: str, waiting: ToolWaiting, above: tuple[str, ...] = ()) -> None:
        path = (*above, waiting.call.call_id)
        if waiting.waiting_on == WAITING_ON_APPROVAL and path not in self.approvals:
            self.approvals[path] = approval = Approval(session_id, waiting.call, path)
            self._on_approval(approval)
        elif waiting.waiting_on == WAITING_ON_AGENT and path not in self._watches:
            self._watches[path] = asyncio.create_task(self._watch(waiting.child_session_id, path))

    async def resolve(self, approval: Approval, approved: bool, reason: str = "") -> None:
        try:
            if approved:
                await self._client.approve(approval.session_id, approval.call.call_id)
            else:
                await self._client.deny(approval.session_id, approval.call.call_id, reason)
        except (TooLate, NotFound):
            self.approvals.pop(approval.path, None)
            raise
        self.approvals.pop(approval.path, None)

    def close(self) -> None:
        self._forget(())

    def _forget(self, path: tuple[str, ...]) -> None:
        for below in [key for key in self.approvals if key[: len(path)] == path]:
            del self.approvals[below]
        for below in [key for key in self._watches if key[: len(path)] == path]:
            self._watches.pop(below).cancel()

    async def _watch(self, session_id: str, path: tuple[str, ...]) -> None:
        # If the child is deleted or the server is lost, the top session's stream tells of it.
        with suppress(ClientError):
            async for event in self._client.watch(session_id, 0):
                self.see(session_id, event, path)
                self._on_child(path[0], event)
