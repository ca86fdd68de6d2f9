"""What a replica can ask turnkeeper.commit_group to do, and the arguments that say so."""

from typing import Any

from msgspec import Struct

from session_service.store.interface import Key, Write, id_hash


class Claim(Struct):
    key: Key


class Release(Struct):
    key: Key
    has_work: bool


class Erasure(Struct):
    key: Key
    base_seq: int


class Renewal(Struct):
    """Any group renews the lease when that is due. This makes sure that there is one."""


Change = Write | Claim | Release | Erasure | Renewal


def arrays_of(changes: list[Change]) -> list[list[Any]]:
    arrays: list[list[Any]] = [[] for _ in range(7)]
    writes, events, receipts, letters, erasures, releases, claims = arrays
    for change in changes:
        match change:
            case Write(key):
                head = (change.creates, change.parent, change.has_work, change.last_seq)
                writes.append((*key, *head, change.snapshot, change.delivered or None))
                events += [key + row for row in change.rows]
                receipts += [key + receipt for receipt in change.receipts]
                letters += [key + letter for letter in change.letters.items()]
            case Erasure(key, base_seq):
                erasures.append((*key, id_hash(key), base_seq))
            case Release(key, has_work):
                releases.append((*key, has_work))
            case Claim(key):
                claims.append((*key, id_hash(key)))
    return arrays
