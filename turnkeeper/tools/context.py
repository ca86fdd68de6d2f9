"""What a tool can know about its call, and its way to other sessions."""

from __future__ import annotations

import asyncio
import threading
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from turnkeeper.v1.message_pb2 import Caller

if TYPE_CHECKING:
    from turnkeeper import BlockingClient, Client
    from turnkeeper.security import Tls


@dataclass(frozen=True)
class Deployment:
    """How to reach the session service that this call came from."""

    server: str
    tls: Tls | None = None
    metadata: tuple[tuple[str, str], ...] = field(default=(), repr=False)


@dataclass
class ToolContext:
    """Given to a tool's parameter of this type, which the model does not see.

    Its clients name this turn as the caller of each message and carry the trace. They are made
    on first use and closed when the call ends.
    """

    session_id: str = ""
    turn: int = 0
    call_id: str = ""
    namespace: str = "default"
    # Agent calls in the chain that led to this turn.
    hops: int = 0
    traceparent: str = ""
    deployment: Deployment | None = None
    # Set once the result is no longer awaited. A thread cannot be cancelled, but it can look here.
    cancelled: threading.Event = field(default_factory=threading.Event, repr=False)
    _clients: list[Client] = field(default_factory=list, init=False, repr=False)
    _blocking_clients: list[BlockingClient] = field(default_factory=list, init=False, repr=False)

    @cached_property
    def client(self) -> Client:
        """A client of this deployment, in this session's namespace."""
        return self.client_for(**self._home())

    @cached_property
    def blocking_client(self) -> BlockingClient:
        """The same, for a plain function."""
        return self.blocking_client_for(**self._home())

    def client_for(self, server: str, **options: Any) -> Client:
        """A client of another deployment. Its only credentials are the `token` and `tls` given."""
        from turnkeeper import Client

        self._clients.append(Client(server, **self._origin(), **options))
        return self._clients[-1]

    def blocking_client_for(self, server: str, **options: Any) -> BlockingClient:
        """The same, for a plain function."""
        from turnkeeper import BlockingClient

        self._blocking_clients.append(BlockingClient(server, **self._origin(), **options))
        return self._blocking_clients[-1]

    async def close(self) -> None:
        self.cancelled.set()
        for client in self._clients:
            await client.close()
        for blocking_client in self._blocking_clients:
            await asyncio.to_thread(blocking_client.close)

    def _origin(self) -> dict[str, Any]:
        if self.cancelled.is_set():
            raise RuntimeError("this tool call has ended")
        caller = Caller(session_id=self.session_id, turn=self.turn, hops=self.hops + 1)
        return {"caller": caller, "traceparent": self.traceparent}

    def _home(self) -> dict[str, Any]:
        if self.deployment is None:
            raise RuntimeError("this context belongs to no deployment: use client_for(server)")
        return vars(self.deployment)
