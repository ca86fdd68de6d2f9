"""A session as a client would work it out from the public events. It uses nothing of the core."""

from dataclasses import dataclass

from turnkeeper.v1 import event_pb2, message_pb2, session_pb2
from turnkeeper.v1.event_pb2 import ToolStatus

NEVER_RAN = (event_pb2.TOOL_STATUS_NOT_STARTED, event_pb2.TOOL_STATUS_DENIED)
OUTSIDE_TURNS = ("message_accepted", "message_dropped", "turn_started", "session_stopped")


class Violation(AssertionError):
    def __init__(self, promise, words):
        super().__init__(f"promise {promise} is broken: {words}")
        self.promise = promise


def require(holds, promise, words):
    if not holds:
        raise Violation(promise, words)


@dataclass
class CallNote:
    name: str
    turn: int
    started: bool = False
    approved: bool = False
    waiting_on: int = 0
    status: int = 0


class Ledger:
    def __init__(self, base_seq=0):
        self.base_seq = self.last_seq = base_seq
        self.events = []
        self.turn = 0
        self.busy = self.stopped = False
        # Each by message id. `places` has the seq at which a turn took the message.
        self.accepted, self.waiting, self.places, self.outcomes = {}, {}, {}, {}
        self.in_turn = []
        self.calls, self.open_calls = {}, {}
        self.tasks = set()
        self.summarized_through = 0
        self.set_aside = set()
        self.tool_mode = 0
        self.tool_modes = {}
        self._inside_rounds = set()

    def add(self, event):
        require(event.seq == self.last_seq + 1, 5, f"event {event.seq} follows {self.last_seq}")
        self.last_seq = event.seq
        self.events.append(event)
        kind = event.WhichOneof("kind")
        if kind not in OUTSIDE_TURNS:
            require(self.busy and event.turn == self.turn, 1, f"{kind} is outside its turn")
        getattr(self, f"_{kind}")(getattr(event, kind), event)
        if self.open_calls:
            self._inside_rounds.add(event.seq)

    def check_at_rest(self):
        """What holds between steps."""
        require(self.busy or not self.waiting, 2, "a message waits in an idle session")
        require(self.events[-1].state == self.state, 6, "the last event has the wrong state")

    @property
    def state(self):
        if not self.busy:
            idle = session_pb2.SESSION_STATE_IDLE
            return session_pb2.SESSION_STATE_STOPPED if self.stopped else idle
        on_people = (session_pb2.WAITING_ON_APPROVAL, session_pb2.WAITING_ON_CLIENT)
        if any(call.waiting_on in on_people for call in self.open_calls.values()):
            return session_pb2.SESSION_STATE_NEEDS_INPUT
        return session_pb2.SESSION_STATE_RUNNING

    @property
    def only_waits(self):
        calls = self.open_calls.values()
        return bool(calls) and all(call.waiting_on for call in calls)

    def _waiting_as(self, admission):
        return [id for id, accepted in self.waiting.items() if accepted.admission == admission]

    def _message_accepted(self, accepted, event):
        id = accepted.message_id
        require(id not in self.accepted, 2, f"{id} is accepted twice")
        if accepted.origin == message_pb2.ORIGIN_TASK:
            require(accepted.call_id in self.tasks, 2, "a task reports twice, or after a Stop")
            self.tasks.remove(accepted.call_id)
        self.accepted[id], self.waiting[id] = event, accepted

    def _message_dropped(self, dropped, event):
        accepted = self.waiting.pop(dropped.message_id, None)
        require(accepted is not None, 2, "a message that does not wait is dropped")
        is_stop = dropped.reason == event_pb2.DROP_REASON_STOPPED
        require(is_stop or accepted.origin != message_pb2.ORIGIN_TASK, 2, "a task's result is lost")
        self.outcomes[dropped.message_id] = event

    def _turn_started(self, started, event):
        require(not self.busy and event.turn == self.turn + 1, 1, "turns overlap")
        due = (
            self._waiting_as(message_pb2.ADMISSION_STARTED)
            or self._waiting_as(message_pb2.ADMISSION_STEERED)
            or self._waiting_as(message_pb2.ADMISSION_QUEUED)[:1]
        )
        require(due and due == started.message_ids, 2, "a turn takes messages out of order")
        self.turn, self.busy, self.stopped = event.turn, True, False
        if started.HasField("options"):
            self.tool_mode = started.options.tool_mode
        self.tool_modes[self.turn] = self.tool_mode
        self._take(due, event)

    def _turn_steered(self, steered, event):
        due = self._waiting_as(message_pb2.ADMISSION_STEERED)
        require(due == steered.message_ids, 2, "steers join out of order")
        require(not self.open_calls, 3, "a steer comes between a call and its result")
        self._take(due, event)

    def _take(self, ids, event):
        for id in ids:
            del self.waiting[id]
            self.places[id] = event.seq
        self.in_turn += ids

    def _assistant_message(self, reply, event):
        require(not self.open_calls, 3, "a reply comes between a call and its result")
        for call in reply.tool_calls:
            require(call.call_id not in self.calls, 3, "a call's id is used twice")
            note = CallNote(call.name, self.turn)
            self.calls[call.call_id] = self.open_calls[call.call_id] = note

    def _open_call(self, call_id):
        require(call_id in self.open_calls, 3, "a call goes on after its result")
        return self.open_calls[call_id]

    def _tool_waiting(self, waiting, event):
        call = self._open_call(waiting.call.call_id)
        call.waiting_on = waiting.waiting_on
        call.started = waiting.waiting_on != session_pb2.WAITING_ON_APPROVAL

    def _tool_approved(self, approved, event):
        call = self._open_call(approved.call_id)
        require(call.waiting_on == session_pb2.WAITING_ON_APPROVAL, 4, "a needless approval")
        call.waiting_on, call.approved = 0, True

    def _tool_started(self, started, event):
        call = self._open_call(started.call_id)
        require(not call.started and not call.waiting_on, 4, "a call starts twice, or as it waits")
        call.started = True

    def _tool_finished(self, finished, event):
        call = self._open_call(finished.call_id)
        del self.open_calls[finished.call_id]
        call.status = finished.status
        if call.status != event_pb2.TOOL_STATUS_ERROR:
            words = f"{ToolStatus.Name(call.status)} is untrue of the call"
            require(call.started != (call.status in NEVER_RAN), 4, words)
        if call.status == event_pb2.TOOL_STATUS_BACKGROUND:
            self.tasks.add(finished.call_id)

    def _history_edited(self, edit, event):
        cut = edit.summarized_through_seq
        require(cut not in self._inside_rounds, 3, "a summary parts a call from its result")
        self.summarized_through = max(self.summarized_through, cut)
        self.set_aside.update(edit.set_aside_seqs)

    def _turn_ended(self, ended, event):
        require(not self.open_calls, 3, "a turn ends with a call that has no result")
        by_arrival = sorted(self.in_turn, key=lambda id: self.accepted[id].seq)
        require(by_arrival == ended.message_ids, 2, "a turn's end names the wrong messages")
        self.outcomes.update(dict.fromkeys(by_arrival, event))
        self.busy, self.in_turn = False, []

    def _session_stopped(self, stopped, event):
        require(not self.busy and not self.waiting, 2, "a stopped session has work")
        self.stopped = True
        self.tasks.clear()
