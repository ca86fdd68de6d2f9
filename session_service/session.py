"""The shell around the rules: one input at a time, committed before anyone hears of it."""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine
from math import inf
from typing import Any

from session_service import codec
from session_service.core import inputs
from session_service.core.deadlines import next_deadline
from session_service.core.rules import decide
from session_service.core.state import Message, State
from session_service.core.step import Refused, Step, no_such_session
from session_service.dispatch import Dispatch
from session_service.errors import SHUTTING_DOWN, Unavailable
from session_service.feed import Feed, Subscriber
from session_service.home import Home
from session_service.journal import Journal, in_slices
from session_service.observer import Observer
from session_service.outbox import Outbox
from session_service.store.interface import Elsewhere, Key, Write
from session_service.views import session_view
from turnkeeper.v1 import session_pb2
from turnkeeper.v1 import session_service_pb2 as api

log = logging.getLogger(__name__)

Answer = Callable[[api.Receipt], None]
BEING_DELETED = "The session is being deleted. Repeat the call."


class Session:
    """Any failure discards the whole object. The next use loads a new one from the store."""

    state: State
    feed: Feed
    _journal: Journal
    _dispatch: Dispatch
    _observer: Observer

    def __init__(self, key: Key, home: Home) -> None:
        self.key = key
        self.users = 0
        self._home = home
        self._lock = asyncio.Lock()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._outbox = Outbox(key, home, self._spawn, self.take, self._delivered)
        self._delivered_numbers: list[int] = []
        self._timer: asyncio.TimerHandle | None = None
        self._timer_time = inf
        self._claimed = self._erasing = self._erased = False
        self._error: Exception | None = None
        self._discarded = asyncio.Event()
        self._loading = asyncio.create_task(self._load())

    async def loaded(self) -> None:
        if not self._loading.done():
            await asyncio.shield(self._loading)
        self._check()

    async def take(self, input: inputs.Input) -> None:
        async with self._lock:
            await self._step(input)

    async def command(
        self, command: inputs.Command, fingerprint: bytes, answer: Answer | None = None
    ) -> api.Receipt:
        """`answer` is called with the receipt before any event of the command is published."""
        # A caller that goes away must not cut a commit in half.
        return await asyncio.shield(self._command(command, fingerprint, answer))

    async def view(self) -> session_pb2.Session:
        async with self._lock:
            self._check()
            if self.state.deleting:
                raise Unavailable(BEING_DELETED)
            return session_view(self.state, self._home.settings.limits.event_bytes)

    async def subscribe(self, after_seq: int | None) -> tuple[session_pb2.Session, Subscriber]:
        # Nothing else runs between the two, so the view and the cursor agree.
        return await self.view(), self.feed.subscribe(after_seq)

    async def pending(self, message_id: str) -> Message | None:
        """The message, if it has no outcome yet."""
        async with self._lock:
            self._check()
            if not self.state.exists:
                raise no_such_session()
            return self.state.pending(message_id)

    async def delete(self) -> None:
        await asyncio.shield(self.take(inputs.Delete()))
        await self._discarded.wait()
        if not self._erased:
            self._check()

    async def leave(self) -> None:
        """Return once no tool runs for the session, and it has left memory."""
        self._spawn(self._take_when_loaded(inputs.Leave()))
        await self._discarded.wait()

    @property
    def history_bytes(self) -> int:
        return self._dispatch.history_bytes if self._claimed else 0

    @property
    def claimed(self) -> bool:
        return self._claimed

    def cool(self) -> None:
        """Let go of whatever can be loaded again."""
        if not self._claimed or self._lock.locked():
            return
        self._dispatch.drop_history()
        if not self.users and not self._journal.has_work(self.state):
            self.discard(Unavailable("The session has left memory. Repeat the call."), False)

    def discard(self, error: Exception, has_work: bool = True) -> None:
        if self._error is not None:
            return
        self._error = error
        self._discarded.set()
        self._home.forget(self.key)
        if self._timer is not None:
            self._timer.cancel()
        for task in self._tasks - {asyncio.current_task()}:
            task.cancel()
        if self._claimed:
            self.feed.close(error)
            self._home.store.release(self.key, has_work)
            self._claimed = False
            del self._dispatch
        # Both point back here, and a cycle would wait long for the garbage collector.
        del self._outbox

    def _check(self) -> None:
        if self._error is not None:
            raise self._error.with_traceback(None)

    def _fail(self, error: BaseException) -> None:
        if self._error is not None:
            return
        ids = self._observer.log_ids() if self._claimed else {"session": self.key.session_id}
        if isinstance(error, Unavailable):
            log.warning("a session is unloaded: %s", str(error), extra=ids)
        else:
            log.error("a session failed", exc_info=error, extra=ids)
            error = Unavailable("The session failed; see the service's log. Repeat the call.")
        self.discard(error)

    async def _load(self) -> None:
        home = self._home
        try:
            stored = await home.store.claim(self.key)
            try:
                self.state = codec.state_of(self.key, stored)
                self._journal = Journal(self.key, stored)
                self._check()
            except Exception:
                home.store.release(self.key, has_work=self._error is not None)
                raise
            self.feed = Feed(home.store, self.key, self.state, home.settings.limits.event_bytes)
            self._observer = Observer(self.state, home.settings)
            self._dispatch = Dispatch(
                self.key, home, self.state, self.feed, self._observer, self._spawn, self.take
            )
            self._claimed = True
            for number, letter in self._journal.letters.items():
                self._outbox.post(number, letter)
            if self.state.has_work:
                await self.take(inputs.Recover())
            home.touch(self.key)
        except Elsewhere as error:
            self.discard(error)
        except Exception as error:
            self._fail(error)

    async def _take_when_loaded(self, input: inputs.Input) -> None:
        await self.loaded()
        await self.take(input)

    async def _command(
        self, command: inputs.Command, fingerprint: bytes, answer: Answer | None
    ) -> api.Receipt:
        request = command.request
        async with self._lock:
            self._check()
            if self.state.deleting:
                is_send = isinstance(request, api.SendRequest)
                raise Unavailable(BEING_DELETED) if is_send else no_such_session()
            receipt = await self._first_receipt(command, fingerprint)
            if receipt is not None:
                if answer is not None:
                    answer(receipt)
                return receipt
            if isinstance(request, api.WithdrawRequest):
                known = await self._home.store.receipt(self.key, request.message_id)
                command.names_known_message = known is not None
            receipt = await self._step(command, fingerprint, answer)
            assert receipt is not None
            return receipt

    async def _first_receipt(
        self, command: inputs.Command, fingerprint: bytes
    ) -> api.Receipt | None:
        if not command.may_be_repeat or not self.state.exists:
            return None
        first = await self._home.store.receipt(self.key, command.request.request_id)
        if first is None:
            return None
        if first.fingerprint != fingerprint:
            detail = "This request_id was used for another command or other content. Use a new one."
            raise Refused(api.REFUSAL_REASON_ID_REUSED, detail)
        receipt = api.Receipt.FromString(first.receipt)
        receipt.duplicate = True
        return receipt

    async def _step(
        self, input: inputs.Input, fingerprint: bytes = b"", answer: Answer | None = None
    ) -> api.Receipt | None:
        self._check()
        home, state = self._home, self.state
        try:
            self._observer.see_input(input)
            if isinstance(input, inputs.Fork):
                # It takes as long as its log is, and a turn may need little of that log.
                self._dispatch.drop_history()
                step, write = await asyncio.to_thread(self._decide, input, fingerprint)
                self._check()
            else:
                step, write = self._decide(input, fingerprint)
            if write is not None:
                for part in in_slices(write, state):
                    await home.store.commit(part)
                    self._check()
                if answer is not None and step.receipt is not None:
                    answer(step.receipt)
                if state.deleting:
                    self.feed.close(no_such_session())
                for record, row in zip(step.records, write.rows, strict=True):
                    self.feed.publish(record.event, len(row.event))
                for number, letter in zip(write.letters, step.letters, strict=True):
                    self._outbox.post(number, letter)
            self._observer.committed(step)
            await self._dispatch.carry_out(step)
        except Refused:
            raise
        except BaseException as error:
            self._fail(error)
            if isinstance(error, Exception):
                self._check()
            raise
        self._after_step()
        return step.receipt

    def _decide(self, input: inputs.Input, fingerprint: bytes) -> tuple[Step, Write | None]:
        relayed, witness = self.feed.relayed_text(), self._observer.see_event
        step = decide(self.state, input, self._home.settings, time.time(), relayed, witness)
        return step, self._journal.write_of(step, fingerprint)

    def _after_step(self) -> None:
        state = self.state
        if state.live.leaving and state.live.attempt is None and not state.tasks:
            error = Unavailable(SHUTTING_DOWN)
            self.discard(error, self._journal.has_work(state))
            return
        if state.deleting and not self._erasing:
            self._erasing = True
            self._spawn(self._erase())
        deadline = next_deadline(state, self._home.settings.limits)
        if deadline < self._timer_time:
            if self._timer is not None:
                self._timer.cancel()
            self._timer_time = deadline
            # The loop's timers are good to a millisecond, and one that is early would spin.
            delay = deadline - time.time() + 0.002
            self._timer = asyncio.get_running_loop().call_later(delay, self._tick)
        self._home.touch(self.key)

    def _tick(self) -> None:
        self._timer, self._timer_time = None, inf
        self._spawn(self.take(inputs.Tick()))

    async def _delivered(self, number: int) -> None:
        self._delivered_numbers.append(number)
        async with self._lock:
            numbers, self._delivered_numbers = self._delivered_numbers, []
            if numbers:
                await self._home.store.commit(self._journal.delivery_of(numbers, self.state))
                self._home.touch(self.key)

    async def _erase(self) -> None:
        await self._outbox.wind_up()
        async with self._lock:
            # One past the last event, so that no cursor of this session fits the next.
            await self._home.store.erase(self.key, self.state.last_seq + 1)
            self._erased = True
            self.discard(Unavailable(BEING_DELETED), False)

    def _spawn(self, work: Coroutine[Any, Any, object]) -> asyncio.Task[Any]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._task_ended)
        if self._error is not None:
            task.cancel()
        return task

    def _task_ended(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()) is not None:
            self._fail(error)
