"""One lease: the claims made under it, and the one ordered line of changes that it fences.

The database's clock says when others may end a lease. This process counts the same length from
before it asked, so it always stops first.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

from session_service.errors import NO_LEASE
from session_service.store.grouping import GroupCommit
from session_service.store.interface import Key, StoreError, Unreachable, Write
from session_service.store.postgres.changes import Change, Claim, Release, Renewal, arrays_of
from session_service.store.postgres.connections import Connections, Rejected

COMMIT_GROUP = "SELECT * FROM turnkeeper.commit_group($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)"
LEASE_HAS_ENDED = "TK001"
RENEWALS_PER_LEASE = 7
# A session with fewer receipts needs no query to tell that a request_id is new.
MOST_KNOWN_IDS = 256


class Lease:
    def __init__(
        self,
        writer: Connections,
        epoch: int,
        seconds: float,
        asked: float,
        lost: Callable[[], None],
    ) -> None:
        self.epoch = epoch
        self.ended = False
        # Whether the last renewal went through.
        self.renewing = True
        self._writer, self._seconds, self._lost = writer, seconds, lost
        self._renewed = asked
        self._generation = self._stored_generation = 0
        self._group = GroupCommit(self._transact, _size_of)
        # A session that is discarded while it loads overlaps with its successor.
        self._holders: Counter[Key] = Counter()
        self._failed_releases: dict[Key, bool] = {}
        self._renewer = asyncio.create_task(self._renew())

    def change(self, change: Change) -> asyncio.Future[Any]:
        self._check()
        return self._group.commit(change)

    async def claim(self, key: Key) -> Any:
        """A row of turnkeeper.claimed."""
        self._holders[key] += 1
        try:
            row = await self.change(Claim(key))
        except BaseException:
            # It may have been granted all the same.
            self.release(key, has_work=True)
            raise
        if row["owner"] is not None:
            self._let_go(key)
        return row

    def holds(self, key: Key) -> bool:
        return key in self._holders

    def release(self, key: Key, has_work: bool) -> None:
        if self._let_go(key):
            self._send_release(key, has_work)

    def end(self) -> None:
        if not self.ended:
            self.ended = True
            self._holders.clear()
            self._renewer.cancel()
            self._writer.drop_all()
            self._lost()

    async def finish(self) -> None:
        await self._group.finish()

    def _check(self) -> None:
        # A process that wakes from a freeze may come here before any timer has fired.
        if time.monotonic() > self._renewed + self._seconds:
            self.end()
        if self.ended:
            raise Unreachable(NO_LEASE)

    def _let_go(self, key: Key) -> bool:
        """Whether that was the last holder."""
        if self._holders[key] > 1:
            self._holders[key] -= 1
            return False
        return self._holders.pop(key, None) is not None

    def _send_release(self, key: Key, has_work: bool) -> None:
        def note_failure(done: asyncio.Future[Any]) -> None:
            if done.exception() is not None:
                self._failed_releases[key] = has_work

        self._group.commit(Release(key, has_work)).add_done_callback(note_failure)

    async def _renew(self) -> None:
        while True:
            await asyncio.sleep(self._seconds / RENEWALS_PER_LEASE / (1 if self.renewing else 4))
            try:
                async with asyncio.timeout(self._renewed + self._seconds - time.monotonic()):
                    await self.change(Renewal())
            except TimeoutError:
                # Other groups may have renewed it while this one waited in line.
                if time.monotonic() >= self._renewed + self._seconds:
                    self.end()
            except StoreError:
                self.renewing = False
            else:
                self.renewing = True
                failed, self._failed_releases = self._failed_releases, {}
                for key in failed.keys() - self._holders.keys():
                    self._send_release(key, failed[key])

    async def _transact(self, changes: list[Change]) -> list[Any]:
        self._check()
        asked = time.monotonic()
        is_due = asked - self._renewed > self._seconds / RENEWALS_PER_LEASE / 2
        renews = is_due or self._generation != self._stored_generation
        fence = (self.epoch, self._generation, self._seconds if renews else None)
        try:
            rows = await self._writer.fetch(
                COMMIT_GROUP, *fence, *arrays_of(changes), MOST_KNOWN_IDS
            )
        except StoreError as error:
            self._generation += 1
            if isinstance(error, Rejected) and error.sqlstate == LEASE_HAS_ENDED:
                self.end()
            self._check()
            raise
        if renews:
            self._renewed, self._stored_generation = asked, self._generation
        # An answer that comes after the lease's end must start no tool.
        self._check()
        answers = iter(rows)
        return [next(answers) if isinstance(change, Claim) else None for change in changes]


def _size_of(change: Change) -> int:
    return change.size if isinstance(change, Write) else 0
