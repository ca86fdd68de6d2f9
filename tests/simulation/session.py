"""The shell of one session without I/O, around the real rules, journal, history and feed."""

from math import inf

from msgspec.structs import replace

from session_service import codec
from session_service.core import effects, inputs
from session_service.core.attempts import hear
from session_service.core.deadlines import next_deadline
from session_service.core.rules import decide
from session_service.core.state import Live
from session_service.core.step import Refused, no_such_session
from session_service.errors import Unavailable
from session_service.feed import Feed
from session_service.history import History
from session_service.journal import Journal
from session_service.store.interface import Key
from tests.simulation.agent import Link, Task
from tests.simulation.ledger import require
from tests.simulation.post import Post
from tests.simulation.store import finish
from turnkeeper.v1 import session_service_pb2 as api


class Session:
    def __init__(self, world, id):
        self.world, self.id, self.key = world, id, Key("default", id)
        self.alive = True
        stored = world.store.load(id)
        self.state = codec.state_of(self.key, stored)
        if stored.snapshot is None:
            self.state.seed = world.random.randbytes(16).hex()
        self.journal = Journal(self.key, stored)
        self.feed = Feed(world.store, self.key, self.state, world.limits.event_bytes)
        self.history = None if self.state.exists else History(world.store, self.key)
        self.link = None
        self.tasks = {}
        self.post = Post(self)
        self._timer_time = inf

    def resume(self):
        for number, letter in self.journal.letters.items():
            self.post.send(number, letter)
        if self.state.has_work:
            self.take(inputs.Recover())

    def after(self, delay, action, *arguments):
        """Like the world's, but forgotten when the session leaves memory."""
        self.world.after(delay, self.if_alive, action, arguments)

    def command(self, command, fingerprint):
        request, store = command.request, self.world.store
        if self.state.deleting:
            raise Unavailable("") if isinstance(request, api.SendRequest) else no_such_session()
        if first := store.receipt_of(self.id, request.request_id):
            if first.fingerprint != fingerprint:
                raise Refused(api.REFUSAL_REASON_ID_REUSED, "")
            self.world.seen["duplicate"] += 1
            return api.Receipt.FromString(first.receipt)
        if isinstance(request, api.WithdrawRequest):
            command.names_known_message = bool(store.receipt_of(self.id, request.message_id))
        return self.take(command, fingerprint)

    def take(self, input, fingerprint=b""):
        world = self.world
        world.inputs += 1
        world.trace.append((world.now, self.id, input))
        try:
            step = decide(self.state, input, world.settings, world.now, self.feed.relayed_text())
        except Refused:
            self.check_reload()
            raise
        if write := self.journal.write_of(step, fingerprint):
            self.commit(write, input)
            for record, row in zip(step.records, write.rows, strict=True):
                self.feed.publish(record.event, len(row.event))
            for number, letter in zip(write.letters, step.letters, strict=True):
                self.post.send(number, letter)
        if self.history is not None:
            finish(self.history.extend(step.records))
        for effect in step.effects:
            self._carry_out(effect)
        world.oracle.check_held(self)
        if world.chance(0.02):
            self.check_reload()
        self._after_step()
        return step.receipt

    def commit(self, write, input=None):
        world = self.world
        fails = world.fault(0.004)
        if not fails or world.chance(0.5):
            world.store.apply(write)
            world.oracle.committed(write, input)
            world.seen["commit in doubt"] += fails
        if fails:
            self.discard()
            raise Unavailable("the store failed")

    def check_reload(self):
        if self.state.create_time:
            loaded = codec.state_of(self.key, self.world.store.load(self.id))
            is_same = loaded == replace(self.state, live=Live())
            require(is_same, 2, "the store does not rebuild the state that is in memory")

    def discard(self):
        self.alive = False
        del self.world.loaded[self.id]
        for held in [self.link, *self.tasks.values()]:
            if held is not None:
                held.close()

    def relay(self, number, text):
        if hear(self.state, number, self.world.now):
            self.feed.relay("text_delta", text)

    def if_alive(self, action, arguments):
        if self.alive:
            action(*arguments)

    def _carry_out(self, effect):
        match effect:
            case effects.OpenAttempt():
                require(self.link is None, 1, "a session has two attempts at once")
                self.link = Link(self, effect)
            case effects.Instruct(run):
                self.link.instruct(self.history or self._load_history(), run)
            case effects.CloseAttempt():
                self.link.close()
                self.link = None
            case effects.Notice(detail):
                self.world.seen["retrying"] += 1
                self.feed.relay("retrying", detail)
            case effects.StartTask(call_id):
                self.tasks[call_id] = Task(self, self.state.tasks[call_id].call)
            case effects.CancelTasks():
                for task in self.tasks.values():
                    task.close()

    def _load_history(self):
        state = self.state
        self.history = History(self.world.store, self.key)
        finish(self.history.load(max(state.base_seq, state.summarized_through), state.last_seq))
        return self.history

    def _after_step(self):
        state = self.state
        if state.live.leaving and self.link is None and not state.tasks:
            self.check_reload()
            self.discard()
            return
        if state.deleting:
            self.post.wind_up()
        deadline = next_deadline(state, self.world.limits)
        if deadline < self._timer_time:
            self._timer_time = deadline
            self.after(deadline - self.world.now + 0.002, self._tick, deadline)

    def _tick(self, deadline):
        if deadline == self._timer_time:
            self._timer_time = inf
            self.take(inputs.Tick())
