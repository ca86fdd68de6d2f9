"""The stored form of states, events and letters: MessagePack, with protobuf messages as bytes."""

from collections.abc import AsyncIterator
from typing import Any
from uuid import uuid4

from google.protobuf.message import Message
from msgspec import msgpack
from msgspec.structs import replace

from session_service.core.effects import Letter
from session_service.core.fold import fold
from session_service.core.state import Live, Private, Record, State
from session_service.core.step import NOTHING_PRIVATE, no_such_session
from session_service.store.interface import Key, Row, Store, Stored
from turnkeeper.v1.event_pb2 import SessionEvent


def _to_bytes(message: Message) -> bytes:
    return message.SerializeToString()


def _from_bytes(kind: Any, data: Any) -> Any:
    # A default that the decoder fills in is a message already.
    return kind.FromString(data) if isinstance(data, bytes) else data


encode = msgpack.Encoder(enc_hook=_to_bytes).encode
decode_letter = msgpack.Decoder(Letter, dec_hook=_from_bytes).decode
_decode_state = msgpack.Decoder(State, dec_hook=_from_bytes).decode
_decode_private = msgpack.Decoder(Private, dec_hook=_from_bytes).decode
_NOT_LIVE = Live()


def snapshot_of(state: State) -> bytes:
    return encode(replace(state, live=_NOT_LIVE))


def state_of(key: Key, stored: Stored) -> State:
    if stored.snapshot is None:
        return State(key.session_id, uuid4().hex, stored.base_seq, stored.base_seq)
    state = _decode_state(stored.snapshot)
    for row in stored.tail:
        fold(state, record_of(row))
    return state


def row_of(record: Record) -> Row:
    private = b"" if record.private == NOTHING_PRIVATE else encode(record.private)
    return Row(record.event.seq, record.event.SerializeToString(), private)


def record_of(row: Row) -> Record:
    private = _decode_private(row.private) if row.private else NOTHING_PRIVATE
    return Record(SessionEvent.FromString(row.event), private)


async def pages(store: Store, key: Key, after: int, through: int) -> AsyncIterator[list[Record]]:
    """A range of the log that is known to have been committed."""
    while after < through:
        rows = await store.read(key, after, through)
        if not rows or rows[0].seq != after + 1:
            raise no_such_session()
        yield [record_of(row) for row in rows]
        after = rows[-1].seq


async def read_event(store: Store, key: Key, seq: int) -> SessionEvent:
    (record,) = await anext(pages(store, key, seq - 1, seq))
    return record.event
