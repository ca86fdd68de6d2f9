"""What a measure is given, and what it gives back."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from benchmarks.rig import CpuMeter, Rig
from benchmarks.systems.system import Conversation, System
from benchmarks.workloads import HELLO, Unpaced

# A session gets one untimed turn and then this many timed ones, so that a faster system does not
# meet a longer history.
TURNS_PER_SESSION = 4
AT_ONCE = 32


@dataclass
class Figure:
    value: float
    details: dict[str, object] = field(default_factory=dict)


@dataclass
class Run:
    rig: Rig
    system: System
    quick: bool = False
    # Those of this system so far, by measure.
    figures: dict[str, Figure] = field(default_factory=dict)

    def meters(self) -> tuple[CpuMeter, CpuMeter]:
        """For the server's core, and for that of the driver and the mock."""
        return CpuMeter(self.system.pids), CpuMeter([os.getpid(), self.rig.model_pid])

    @asynccontextmanager
    async def sessions(
        self, ids: list[str], first_turn: Unpaced = HELLO
    ) -> AsyncIterator[list[Conversation]]:
        """Open sessions that have each had their untimed turn. An empty id makes a new one."""
        room = asyncio.Semaphore(AT_ONCE)

        async def begin(session_id: str) -> Conversation:
            async with room:
                conversation = await self.system.open(session_id)
                await conversation.turn(first_turn)
                return conversation

        conversations = await asyncio.gather(*map(begin, ids))
        yield conversations
        await asyncio.gather(*(conversation.close() for conversation in conversations))
