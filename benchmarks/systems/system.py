"""What the measures need of a system."""

import time
import uuid
from abc import ABC, abstractmethod

from benchmarks.workloads import Paced, Unpaced

# Each piece of a reply's text, with the time at which it arrived.
Pieces = list[tuple[float, str]]


class Conversation(ABC):
    """One session, with at most one turn under way."""

    def __init__(self, session_id: str) -> None:
        self.session_id = session_id or uuid.uuid4().hex

    @abstractmethod
    async def send(self, message: str) -> None: ...

    @abstractmethod
    async def read(self) -> str | None:
        """The turn's next text, or None once it has completed. Raises WrongReply if it failed."""

    @abstractmethod
    async def close(self) -> None: ...

    async def interrupt(self, message: str) -> None:
        """End the running turn and start another, whose text `read` then gives."""
        raise NotImplementedError

    async def turn(self, workload: Unpaced | Paced) -> Pieces:
        await self.send(workload.message)
        return await self.finish(workload)

    async def finish(self, workload: Unpaced | Paced) -> Pieces:
        """Read a turn to its end, and check that every delta arrived."""
        pieces = []
        while (text := await self.read()) is not None:
            pieces.append((time.monotonic(), text))
        workload.check("".join([text for _, text in pieces]))
        return pieces


class System(ABC):
    can_interrupt = True
    # Every process of the server.
    pids: list[int]

    @abstractmethod
    async def open(self, session_id: str = "") -> Conversation:
        """The named session, or a new one."""

    @abstractmethod
    async def fork(self, session_id: str, turns: int) -> str:
        """Copy a session that has had this many turns, and give the copy's id."""
