"""What a session in memory needs from the process around it."""

from typing import Protocol

from session_service.agents import Agents
from session_service.core.effects import SessionLetter
from session_service.store.interface import Key, Store
from session_service.webhooks import Webhooks
from turnkeeper.settings import Settings


class Home(Protocol):
    settings: Settings
    store: Store
    agents: Agents
    webhooks: Webhooks
    # Where tools and other replicas reach this process.
    address: str

    async def deliver(self, namespace: str, letter: SessionLetter) -> None:
        """Hand a letter to its session. Raises Refused, or Unavailable if it can be repeated."""

    def touch(self, key: Key) -> None:
        """The session has just been used."""

    def forget(self, key: Key) -> None:
        """The session has left memory."""
