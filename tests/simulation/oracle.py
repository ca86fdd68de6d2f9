"""Checks the promises from what is committed, sent to the model, run and posted."""

from collections import Counter

from agent_service.history.view import SET_ASIDE
from session_service.core import inputs
from tests.simulation.ledger import NEVER_RAN, Ledger, require
from tests.simulation.model import MARK
from tests.simulation.tools import PLANS
from turnkeeper.v1 import event_pb2, message_pb2, session_pb2
from turnkeeper.v1.event_pb2 import SessionEvent

ENUMS = {
    "message_accepted": ("admission", message_pb2.Admission),
    "message_dropped": ("reason", event_pb2.DropReason),
    "tool_waiting": ("waiting_on", session_pb2.WaitingOn),
    "tool_finished": ("status", event_pb2.ToolStatus),
    "turn_ended": ("reason", event_pb2.EndReason),
}


class Account(Ledger):
    """A ledger, with what only the simulation can know of its session."""

    def __init__(self, base_seq, parent):
        super().__init__(base_seq)
        self.parent = parent
        self.is_deleted = False
        # The last event that a fork copied.
        self.copied_through = 0
        self.receipts = {}
        self.webhook_ids = {}


class Oracle:
    def __init__(self, world):
        self._world, self._seen = world, world.seen
        self.accounts = {}
        self._runs = Counter()
        self._notes = {}
        self._webhook_ids = set()
        self._children = set()

    def committed(self, write, input):
        id = write.key.session_id
        if write.creates:
            self.accounts[id] = Account(write.last_seq - len(write.rows), write.parent)
            if write.parent:
                require(id not in self._children, 2, "a letter brings a deleted child back")
                self._children.add(id)
        account = self.accounts[id]
        account.is_deleted |= isinstance(input, inputs.Delete)
        for row in write.rows:
            event = SessionEvent.FromString(row.event)
            account.add(event)
            if not isinstance(input, inputs.Fork):
                self._note(id, account, event)
        if isinstance(input, inputs.Fork):
            self._forked(id, account, input)
        if write.rows:
            account.check_at_rest()
            self._seen[session_pb2.SessionState.Name(account.state)] += 1
        has_work = account.busy or account.tasks or self._world.store.saved[id].letters
        require(write.has_work or not has_work, 6, "recovery would not find a session's work")

    def erased(self, id):
        self._seen["delete"] += 1
        del self.accounts[id]

    def check_held(self, session):
        """A busy session has a live attempt, unless it only waits. Then it has none."""
        account, link = self.accounts.get(session.id), session.link
        if account is None or session.state.live.leaving:
            return
        if account.busy and not account.only_waits:
            require(link and not link.is_over, 6, "a session is busy and nothing works on its turn")
            require(link.turn == account.turn, 1, "an attempt outlives its turn")
        else:
            require(link is None, 6, "a session that has nothing to do holds an agent")

    def instructed(self, id, turn, run):
        """For a go-ahead, gives the marks of the messages that the model is to be shown."""
        account = self.accounts[id]
        require(account.busy and account.turn == turn, 1, "an ended turn is given work")
        for call in run:
            note = account.open_calls.get(call.call_id)
            require(note and note.started, 4, "a tool is run before its ToolStarted is stored")
        if run:
            return None
        require(not account.open_calls, 3, "the model is asked while a call has no result")
        marks = []
        for message_id, place in reversed(account.places.items()):
            if place <= account.summarized_through:
                break
            event = account.accepted[message_id]
            if event.seq not in account.set_aside:
                marks += MARK.findall(event.message_accepted.message.text)
        return marks[::-1]

    def check_entries(self, last, entries):
        order = [(entry.place, entry.seq) for entry in [*last, *entries]]
        require(order == sorted(set(order)), 3, "an agent is sent an entry twice, or out of order")

    def check_shown(self, marks, due, request):
        """The model sees each message that a turn has taken once, and in order."""
        if "[No summary could be written" in request:
            # An excerpt quotes the messages that it replaces.
            marks = [mark for mark in marks if mark in due]
        if SET_ASIDE in request:
            # Content may be left out on trial.
            due = [mark for mark in due if mark in marks]
        require(marks == due, 2, f"the model is shown {marks} in place of {due}")

    def ran(self, call):
        self._runs[call.call_id] += 1
        if self._runs[call.call_id] > 1:
            require(PLANS[call.name].idempotent, 4, f"{call.name} runs twice")
            self._seen["idempotent rerun"] += 1
        note = self._notes.get(call.call_id)
        require(note and note.status not in NEVER_RAN, 4, "a tool runs that was not started")

    def posted(self, id, webhook):
        account = self.accounts[id]
        outcome = account.outcomes[webhook.message_id]
        message = account.accepted[webhook.message_id].message_accepted.message
        is_own = (webhook.seq, webhook.route) == (outcome.seq, message.reply_to)
        require(is_own and webhook.metadata == message.metadata, 2, "a route gets another's answer")
        if webhook.message_id not in account.webhook_ids:
            require(webhook.id not in self._webhook_ids, 2, "two webhooks share an id")
        first = account.webhook_ids.setdefault(webhook.message_id, webhook.id)
        require(first == webhook.id, 2, "a webhook changes its id")
        self._webhook_ids.add(webhook.id)
        self._seen["webhook"] += 1

    def check_drained(self):
        for account in self.accounts.values():
            require(not account.busy and not account.is_deleted, 6, "a session is stuck")
            require(not account.tasks, 2, "a background task never reports")
            for id, event in account.accepted.items():
                outcome = account.outcomes.get(id)
                require(outcome is not None, 2, f"{id} has no outcome")
                if event.message_accepted.message.reply_to and event.seq > account.copied_through:
                    require(id in account.webhook_ids, 2, f"the outcome of {id} is never posted")
            if account.parent:
                require(account.parent in self.accounts, 6, "a child outlives a deleted parent")
                is_stopped = any(event.HasField("session_stopped") for event in account.events)
                require(is_stopped, 6, "a child is not stopped with its parent's turn")

    def _note(self, id, account, event):
        kind = event.WhichOneof("kind")
        content = getattr(event, kind)
        self._seen[kind] += 1
        if kind in ENUMS:
            field, names = ENUMS[kind]
            self._seen[names.Name(getattr(content, field))] += 1
        if kind == "message_accepted":
            self._seen[message_pb2.Origin.Name(content.origin)] += 1
        elif kind == "assistant_message":
            self._seen["partial reply"] += content.partial
        elif kind == "history_edited":
            self._seen["set aside" if content.set_aside_seqs else "summary"] += 1
        elif kind == "tool_started":
            self._started(account, content.call_id)
        elif kind == "tool_finished" and content.status == event_pb2.TOOL_STATUS_OK:
            is_servers = account.calls[content.call_id].name in PLANS
            require(self._runs[content.call_id] or not is_servers, 4, "a result without a run")
        elif kind == "turn_ended" and "made no progress" in content.detail:
            link = self._world.loaded[id].link
            require(link.was_held_up, 6, "a turn was left to the no-progress sweep")
            self._seen["no progress"] += 1

    def _started(self, account, call_id):
        note = self._notes[call_id] = account.calls[call_id]
        plan, mode = PLANS[note.name], account.tool_mode
        if mode == session_pb2.TOOL_MODE_READ_ONLY:
            require(plan.read_only, 4, "a read-only session starts a tool that writes")
        if plan.needs_approval and mode != session_pb2.TOOL_MODE_AUTO:
            require(note.approved, 4, "a tool starts without its approval")

    def _forked(self, id, account, order):
        self._seen["fork"] += 1
        source = self.accounts[order.source]
        ended = (each for each in source.places if each in source.outcomes)
        due = [each for each in ended if source.outcomes[each].turn <= order.turn]
        require(list(account.places) == due and not account.busy, 2, "a fork has the wrong history")
        account.copied_through = account.last_seq
        account.tasks.clear()
        # Without history, a fork has the options that the source's first turn had.
        account.tool_mode = source.tool_modes.get(order.turn or 1, source.tool_mode)
        account.tool_modes = {turn: source.tool_modes[turn] for turn in account.tool_modes}
        options = self._world.loaded[id].state.options
        require(options.tool_mode == account.tool_mode, 4, "a fork has another tool mode")
