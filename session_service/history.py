"""The part of a session's log that the model is shown, kept ready to send to an agent."""

from bisect import bisect_right
from collections.abc import Iterator

from session_service import codec
from session_service.core.state import Record
from session_service.store.interface import Key, Store
from turnkeeper.agent.v1.agent_service_pb2 import Entry, RunTurnRequest
from turnkeeper.v1.event_pb2 import SessionEvent

CHUNK_BYTES = 1024 * 1024


class History:
    def __init__(self, store: Store, key: Key) -> None:
        self._store = store
        self._key = key
        self._places: list[int] = []
        # Each is a whole RunTurnRequest of one entry, and protobuf messages join by concatenation.
        self._entries: list[bytes] = []
        self.size = 0

    @property
    def last_place(self) -> int:
        return self._places[-1] if self._places else 0

    async def load(self, after: int, through: int) -> None:
        async for records in codec.pages(self._store, self._key, after, through):
            await self.extend(records)

    async def extend(self, records: list[Record]) -> None:
        accepted: dict[int, SessionEvent] = {}
        for record in records:
            event, opaque = record.event, record.private.opaque
            match event.WhichOneof("kind"):
                case "message_accepted":
                    accepted[event.seq] = event
                case "turn_started" | "turn_steered":
                    for seq in record.private.taken:
                        taken = accepted.get(seq) or await codec.read_event(
                            self._store, self._key, seq
                        )
                        self._add(event, Entry(seq=seq, message=taken.message_accepted))
                case "assistant_message":
                    self._add(event, Entry(reply=event.assistant_message, opaque=opaque))
                case "tool_finished":
                    self._add(event, Entry(result=event.tool_finished))
                case "history_edited":
                    self._forget(event.history_edited.summarized_through_seq)
                    self._add(event, Entry(edit=event.history_edited, opaque=opaque))

    def chunks_after(self, place: int) -> Iterator[bytes]:
        """The entries as they are now, however late the chunks are read."""
        return _chunks(self._entries[bisect_right(self._places, place) :])

    def _add(self, at: SessionEvent, entry: Entry) -> None:
        entry.place, entry.turn, entry.seq = at.seq, at.turn, entry.seq or at.seq
        data = RunTurnRequest(entries=[entry]).SerializeToString()
        self._places.append(at.seq)
        self._entries.append(data)
        self.size += len(data)

    def _forget(self, through: int) -> None:
        count = bisect_right(self._places, through)
        self.size -= sum(map(len, self._entries[:count]))
        del self._places[:count], self._entries[:count]


def _chunks(entries: list[bytes]) -> Iterator[bytes]:
    chunk: list[bytes] = []
    size = 0
    for entry in entries:
        if chunk and size + len(entry) > CHUNK_BYTES:
            yield b"".join(chunk)
            chunk, size = [], 0
        chunk.append(entry)
        size += len(entry)
    yield b"".join(chunk)
