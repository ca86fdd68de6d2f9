"""The store's interface over dictionaries. None of its coroutines ever waits."""

from dataclasses import dataclass, field

from session_service.store.interface import Stored

PAGE_ROWS = 20


def finish(coroutine):
    """Run a coroutine that has nothing to wait for."""
    try:
        coroutine.send(None)
    except StopIteration as end:
        return end.value
    raise AssertionError("a coroutine waits")


@dataclass
class Saved:
    parent: str
    snapshot: bytes = b""
    snapshot_seq: int = 0
    has_work: bool = False
    last_seq: int = 0
    rows: dict = field(default_factory=dict)
    receipts: dict = field(default_factory=dict)
    letters: dict = field(default_factory=dict)


class MemoryStore:
    def __init__(self):
        self.saved = {}
        self._base_seqs = {}

    def apply(self, write):
        id = write.key.session_id
        assert write.creates == (id not in self.saved)
        saved = self.saved.setdefault(id, Saved(write.parent))
        if write.snapshot is not None:
            saved.snapshot, saved.snapshot_seq = write.snapshot, write.last_seq
        saved.has_work, saved.last_seq = write.has_work, write.last_seq
        saved.rows.update((row.seq, row) for row in write.rows)
        saved.receipts.update((receipt.request_id, receipt) for receipt in write.receipts)
        saved.letters.update(write.letters)
        for number in write.delivered:
            del saved.letters[number]

    def load(self, id):
        saved = self.saved.get(id)
        if saved is None:
            return Stored(base_seq=self._base_seqs.get(id, 0))
        tail = [saved.rows[seq + 1] for seq in range(saved.snapshot_seq, saved.last_seq)]
        return Stored(saved.snapshot, tail, dict(saved.letters))

    def receipt_of(self, id, request_id):
        return self.saved[id].receipts.get(request_id) if id in self.saved else None

    def children_of(self, id):
        return [child for child, saved in self.saved.items() if saved.parent == id]

    def remove(self, id):
        self._base_seqs[id] = self.saved.pop(id).last_seq + 1

    async def peek(self, key):
        return self.load(key.session_id)

    async def read(self, key, after_seq, through_seq):
        rows = self.saved[key.session_id].rows
        return [rows[seq + 1] for seq in range(after_seq, min(through_seq, after_seq + PAGE_ROWS))]
