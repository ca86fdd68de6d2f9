"""Turning a session's steps into writes."""

from collections.abc import Iterator

from msgspec.structs import replace

from session_service import codec
from session_service.core.effects import Letter
from session_service.core.state import State
from session_service.core.step import Step
from session_service.store.interface import PAGE_ROWS, Key, Stored, StoredReceipt, Write

# Events that a load may have to replay before a snapshot is worth its cost.
LEAST_TAIL_BYTES = 32 * 1024


class Journal:
    """What the store holds of one session, as far as the next write depends on it."""

    def __init__(self, key: Key, stored: Stored) -> None:
        self._key = key
        self._snapshot_bytes = len(stored.snapshot or b"")
        self._tail_bytes = sum(len(row.event) + len(row.private) for row in stored.tail)
        self._last_letter = max(stored.letters, default=0)
        self.letters: dict[int, Letter] = {
            number: codec.decode_letter(letter) for number, letter in stored.letters.items()
        }

    def has_work(self, state: State) -> bool:
        return state.has_work or bool(self.letters)

    def write_of(self, step: Step, fingerprint: bytes) -> Write | None:
        if not (step.records or step.letters or step.receipt or step.needs_snapshot):
            return None
        state = step.state
        write = Write(self._key, not self._snapshot_bytes, state.parent, last_seq=state.last_seq)
        write.rows = [codec.row_of(record) for record in step.records]
        write.receipts = _receipts(step, fingerprint)
        for letter in step.letters:
            self._last_letter += 1
            self.letters[self._last_letter] = letter
            write.letters[self._last_letter] = codec.encode(letter)
        write.has_work = self.has_work(state)

        # A snapshot for each of its own size in events keeps both loading and writing linear.
        self._tail_bytes += sum(len(row.event) + len(row.private) for row in write.rows)
        due = self._tail_bytes > max(self._snapshot_bytes, LEAST_TAIL_BYTES)
        if due or write.creates or step.needs_snapshot or (write.rows and not state.has_work):
            write.snapshot = codec.snapshot_of(state)
            self._snapshot_bytes, self._tail_bytes = len(write.snapshot), 0
        return write

    def delivery_of(self, numbers: list[int], state: State) -> Write:
        for number in numbers:
            del self.letters[number]
        has_work = self.has_work(state)
        return Write(self._key, last_seq=state.last_seq, has_work=has_work, delivered=numbers)


def in_slices(write: Write, state: State) -> Iterator[Write]:
    """A fork's write as several, so that other sessions can commit in between.

    Until the last, the store holds a session that is being deleted. Nobody can see it, and after
    a failure it is erased like any other.
    """
    if write.creates and len(write.rows) > PAGE_ROWS:
        doomed = codec.snapshot_of(replace(state, deleting=True))
        yield replace(write, snapshot=doomed, has_work=True, rows=[], receipts=[])
        for start in range(0, len(write.rows), PAGE_ROWS):
            part = Write(write.key, last_seq=write.last_seq, has_work=True)
            part.rows = write.rows[start : start + PAGE_ROWS]
            part.receipts = write.receipts[start : start + PAGE_ROWS]
            yield part
        write = replace(write, creates=False, rows=[], receipts=[])
    yield write


def _receipts(step: Step, fingerprint: bytes) -> list[StoredReceipt]:
    if step.receipt is not None:
        return [
            StoredReceipt(step.receipt.request_id, fingerprint, step.receipt.SerializeToString())
        ]
    # The ids of task results and forked messages are taken too, though no command can repeat them.
    events = (record.event for record in step.records)
    return [
        StoredReceipt(event.message_accepted.message_id, b"", b"")
        for event in events
        if event.HasField("message_accepted")
    ]
