"""Filling a store through its own code, where the services would take minutes."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from itertools import count
from pathlib import Path

from msgspec.structs import replace

from benchmarks.rig import Rig
from benchmarks.systems.turnkeeper import Turnkeeper
from session_service import codec
from session_service.core.fold import fold
from session_service.core.state import State
from session_service.store.interface import Key, Store, StoredReceipt, Write
from session_service.store.sqlite import SqliteStore
from turnkeeper.v1.session_service_pb2 import ListSessionsRequest

NAMESPACE = "default"
# Of a turn without tools.
EVENTS_PER_TURN = 4
SESSIONS_AT_ONCE = 5000


@asynccontextmanager
async def stopped_store(rig: Rig, system: Turnkeeper, path: str) -> AsyncIterator[Store]:
    """The session service's store, while that is down. It starts again afterwards."""
    system.session.kill()
    store = SqliteStore(Path(path))
    try:
        yield store
    finally:
        await store.close()
    await restart(rig, system)


async def restart(rig: Rig, system: Turnkeeper) -> float:
    """Start the session service anew, and give the milliseconds until it listened."""
    system.session.kill()
    began = time.monotonic()
    with rig.on_server_core():
        system.session.start()
    took = 1000 * (time.monotonic() - began)
    system.pids[0] = system.session.pid
    await system.stub.ListSessions(ListSessionsRequest(page_size=1), wait_for_ready=True)
    return took


async def repeat_last_turn(store: Store, session_id: str, turns: int) -> None:
    """Append copies of a session's last turn, which had no tools, until it has so many turns."""
    key = Key(NAMESPACE, session_id)
    state = codec.state_of(key, await store.claim(key))
    rows = await store.read(key, state.last_seq - EVENTS_PER_TURN, state.last_seq)
    write = Write(key)
    for turn in range(state.turns + 1, turns + 1):
        accepted, started, _, ended = records = [codec.record_of(row) for row in rows]
        message_id = accepted.event.message_accepted.message_id = f"copy-{turn}"
        started.event.turn_started.message_ids[:] = [message_id]
        ended.event.turn_ended.message_ids[:] = [message_id]
        started.private = replace(started.private, taken=[state.last_seq + 1])
        for seq, record in zip(count(state.last_seq + 1), records):
            record.event.seq, record.event.turn = seq, turn
            fold(state, record)
            write.rows.append(codec.row_of(record))
        write.receipts.append(StoredReceipt(message_id, b"", b""))
    write.snapshot, write.last_seq = codec.snapshot_of(state), state.last_seq
    await store.commit(write)


async def add_sessions(store: Store, numbers: range) -> None:
    """Idle sessions without events, as a fork of turn 0 makes them."""
    now = time.time()

    def creation(number: int) -> Write:
        state = State(session_name(number), f"{number:032x}", create_time=now, update_time=now)
        return Write(Key(NAMESPACE, state.session_id), True, snapshot=codec.snapshot_of(state))

    for at in range(0, len(numbers), SESSIONS_AT_ONCE):
        writes = map(creation, numbers[at : at + SESSIONS_AT_ONCE])
        await asyncio.gather(*map(store.commit, writes))


def session_name(number: int) -> str:
    return f"stored-{number:07}"
