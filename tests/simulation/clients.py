"""People and programs that send random commands, repeat them, and watch by cursor."""

from collections import deque
from contextlib import suppress

from session_service import reading
from session_service.admission import fingerprint_of
from session_service.core import inputs
from session_service.core.step import Refused
from session_service.errors import Unavailable
from session_service.store.interface import Key
from tests.simulation.ledger import require
from tests.simulation.model import NO_SUCH_MODEL
from tests.simulation.store import finish
from tests.simulation.table import allowed_answers
from tests.simulation.tools import AGENTS, CLIENT_TOOL
from turnkeeper.v1 import session_pb2
from turnkeeper.v1 import session_service_pb2 as api
from turnkeeper.v1.message_pb2 import ToolOutput, UserMessage

SESSIONS = ["a", "b", "c"]
OPTIONS = [
    *({"agent": name} for name in [*AGENTS, "default", "nobody"]),
    *({"tool_mode": mode} for mode in session_pb2.ToolMode.values()[1:]),
    *({"model": name} for name in ["", "claude-sonnet-5-6", NO_SUCH_MODEL]),
    *({"instructions": words} for words in ["", "Be brief."]),
    *({"client_tools": {"tools": [CLIENT_TOOL] * count}} for count in [0, 1, 1, 1]),
]


class Clients:
    def __init__(self, world):
        self._world, self._random = world, world.random
        self._sent = deque(maxlen=50)
        self._watchers = {}
        self._serial = 0
        usual = {
            self._send: 12, self._queue: 3, self._steer: 4, self._interrupt: 3, self._stop: 0.7,
            self._withdraw: 1.5, self._resolve: 10, self._repeat: 3, self._watch: 3,
            self._fork: 0.5, self._delete: 0.4,
        }  # fmt: skip
        # Each seed leans its own way, so that no command always hides what another would show.
        self._actions = list(usual)
        self._weights = [weight * self._random.choice([0.2, 1, 1, 2]) for weight in usual.values()]

    def act(self):
        (action,) = self._random.choices(self._actions, self._weights)
        accounts = self._world.oracle.accounts
        ids = SESSIONS
        if accounts and self._world.chance(0.15):
            ids = list(accounts)[-5:]
        elif action == self._resolve:
            ids = [id for id, account in accounts.items() if account.open_calls] or ids
        id = self._random.choice(ids)
        action(id, accounts.get(id))

    def say(self, id):
        """A plain message, whose id it gives."""
        return self._submit(api.SendRequest(message=UserMessage(text="Still there?")), id)

    def _message(self):
        model, message = self._world.model, UserMessage()
        message.text = f"{model.mark()} {model.words()}"
        message.sender = self._random.choice(["", "ann", "bo"])
        if self._world.chance(0.2):
            message.reply_to = self._random.choice(["billing", "audit"])
            message.metadata["n"] = str(self._serial)
        return message

    def _send(self, id, account):
        options = self._random.choice(OPTIONS) if self._world.chance(0.25) else None
        when_busy = self._random.choice(api.WhenBusy.values())
        request = api.SendRequest(message=self._message(), when_busy=when_busy, options=options)
        self._submit(request, id)

    def _queue(self, id, account):
        self._submit(api.QueueRequest(message=self._message()), id)

    def _steer(self, id, account):
        self._submit(api.SteerRequest(message=self._message()), id)

    def _interrupt(self, id, account):
        turn = account.turn if account else 0
        request = api.InterruptRequest(
            message=self._message() if self._world.chance(0.5) else None,
            turn=self._random.choice([0, 0, turn, turn + 1]),
            queue_policy=self._random.choice(api.QueuePolicy.values()),
        )
        self._submit(request, id)

    def _stop(self, id, account):
        self._submit(api.StopRequest(), id)

    def _withdraw(self, id, account):
        known = [*account.waiting, *account.in_turn] if account else []
        self._submit(api.WithdrawRequest(message_id=self._random.choice([*known, "unknown"])), id)

    def _resolve(self, id, account):
        calls = account.open_calls if account else {}
        call_id = self._random.choice(list(calls) or ["unknown"])
        request = api.ResolveToolRequest(call_id=call_id)
        wants_output = call_id in calls and calls[call_id].name == CLIENT_TOOL.name
        if wants_output != self._world.chance(0.05):
            request.output.CopyFrom(ToolOutput(text="Here.", is_error=self._world.chance(0.2)))
        else:
            request.approval.approved = self._world.chance(0.75)
        self._submit(request, id)

    def _repeat(self, id, account):
        if self._sent:
            self._try(self._random.choice(self._sent))

    def _fork(self, id, account):
        world, turn = self._world, self._random.choice([0, 0, 1, 1, 2, 5, 8])
        self._serial += 1
        target = self._random.choice([*SESSIONS, f"fork{self._serial}"])
        with suppress(Refused):
            order = finish(reading.fork_order(world.store, Key("default", id), turn))
            world.session(target).take(order)

    def _delete(self, id, account):
        with suppress(Refused):
            self._world.session(id).take(inputs.Delete())

    def _watch(self, id, account):
        """Read a few events through the real feed, on a new stream if the last one has ended."""
        if account is None or account.is_deleted:
            return
        session = self._world.session(id)
        watched, feed, subscriber, seq = self._watchers.get(id, (None, None, None, 0))
        if watched is not account:
            seq = account.base_seq
        if feed is not session.feed or self._world.chance(0.2):
            if subscriber is not None:
                subscriber.close()
            subscriber = session.feed.subscribe(seq)
        for _ in range(self._random.choice([3, 30])):
            if seq < account.last_seq and (event := finish(subscriber.next())).seq:
                is_next = event == account.events[seq - account.base_seq]
                require(is_next, 5, f"a subscriber at {seq} is sent another event, {event.seq}")
                seq += 1
        self._watchers[id] = (account, session.feed, subscriber, seq)

    def _submit(self, request, id):
        self._serial += 1
        request.session_id, request.request_id = id, f"r{self._serial}"
        self._sent.append(request)
        self._try(request)
        return request.request_id

    def _try(self, request):
        world, id = self._world, request.session_id
        try:
            session = world.session(id)
            account = world.oracle.accounts.get(id)
            is_new = not world.store.receipt_of(id, request.request_id)
            allowed = allowed_answers(request, account, world.limits)
            receipt = session.command(inputs.Command(request), fingerprint_of(request))
            answer = (receipt.admission, receipt.ended_turn, tuple(receipt.dropped_message_ids))
        except Unavailable:
            world.after(self._random.uniform(0, 0.5), self._try, request)
            return
        except Refused as refusal:
            answer = api.RefusalReason.Name(refusal.reason).removeprefix("REFUSAL_REASON_")
            world.seen[answer] += 1
        else:
            self._check_receipt(world.oracle.accounts[id], receipt)
        if is_new and not (account and account.is_deleted):
            require(answer in allowed, 2, f"a command gets {answer} in place of {allowed}")

    def _check_receipt(self, account, receipt):
        first = account.receipts.setdefault(receipt.request_id, receipt)
        require(first == receipt, 2, "a repeated command gets another receipt")
        if receipt.admission:
            accepted = account.accepted.get(receipt.request_id)
            require(accepted and accepted.seq > receipt.after_seq, 2, "a receipt without a message")
