"""How each stored event changes the state.

The rules change a session by emitting events through here, so a snapshot and the
events after it always rebuild the state that wrote them.
"""

from collections.abc import Callable

from google.protobuf.timestamp_pb2 import Timestamp

from session_service.core.state import Call, Message, Record, State, Task, Turn, add_usage
from turnkeeper.v1 import event_pb2, message_pb2, session_pb2
from turnkeeper.v1.message_pb2 import ToolCall, ToolOutput

PREVIEW_CHARS = 200


def fold(state: State, record: Record) -> None:
    event = record.event
    state.last_seq = event.seq
    state.update_time = time_of(event.time)
    FOLDS[event.WhichOneof("kind")](state, record)


def time_of(stamp: Timestamp) -> float:
    return stamp.seconds + stamp.nanos / 1e9


def current_turn(state: State) -> Turn:
    assert state.turn is not None
    return state.turn


def output_size(output: ToolOutput) -> tuple[int, int]:
    """Its characters of text, and its bytes of images and documents."""
    chars, size = len(output.text), 0
    for attachment in output.attachments:
        if attachment.media_type.startswith("text/"):
            chars += len(attachment.data)
        else:
            size += len(attachment.data)
    return chars, size


def _message_accepted(state: State, record: Record) -> None:
    accepted = record.event.message_accepted
    content = accepted.message
    task = state.tasks.pop(accepted.call_id, None)
    message = Message(
        id=accepted.message_id,
        seq=state.last_seq,
        time=state.update_time,
        admission=accepted.admission,
        origin=accepted.origin,
        size=content.ByteSize(),
        preview=content.text[:PREVIEW_CHARS],
        sender=content.sender,
        reply_to=content.reply_to,
        metadata=dict(content.metadata) if content.metadata else {},
        hops=task.hops if task else content.caller.hops,
        trace=record.private.trace,
        options=record.private.options,
    )
    if message.options is not None:
        message.size += message.options.ByteSize()
    line = state.steers if accepted.admission == message_pb2.ADMISSION_STEERED else state.queue
    line[message.id] = message
    state.waiting_bytes += message.size


def _stop_waiting(state: State, message_id: str) -> Message:
    message = state.steers.pop(message_id, None) or state.queue.pop(message_id)
    state.waiting_bytes -= message.size
    return message


def _take(state: State, message_ids: list[str]) -> None:
    turn = current_turn(state)
    for message_id in message_ids:
        message = _stop_waiting(state, message_id)
        message.options, message.preview = None, ""
        turn.messages.append(message)
        turn.hops = max(turn.hops, message.hops)
        if message.origin != message_pb2.ORIGIN_TASK:
            turn.rounds = state.rounds_since_client = 0


def _message_dropped(state: State, record: Record) -> None:
    _stop_waiting(state, record.event.message_dropped.message_id)


def _turn_started(state: State, record: Record) -> None:
    started = record.event.turn_started
    state.stopped = False
    state.turns = record.event.turn
    state.turn = Turn([], state.update_time)
    if started.HasField("options"):
        if state.proven_options is None:
            state.proven_options = state.options
        state.options = started.options
    _take(state, list(started.message_ids))


def _turn_steered(state: State, record: Record) -> None:
    _take(state, list(record.event.turn_steered.message_ids))


def _assistant_message(state: State, record: Record) -> None:
    reply = record.event.assistant_message
    turn = current_turn(state)
    turn.text = reply.text
    turn.rounds += 1
    turn.replies += 1
    turn.calls_made += len(record.private.plans)
    turn.result_chars = turn.result_bytes = 0
    add_usage(turn.usage, reply.usage)
    state.rounds_since_client += 1
    state.proven_options = None
    state.calls_made += len(record.private.plans)
    for call, plan in zip(reply.tool_calls, record.private.plans, strict=True):
        # A copy, or a long task would keep the whole reply in memory.
        own = ToolCall(call_id=call.call_id, name=call.name, input_json=call.input_json)
        turn.calls[call.call_id] = Call(own, plan)


def _tool_waiting(state: State, record: Record) -> None:
    waiting = record.event.tool_waiting
    turn = current_turn(state)
    call = turn.calls[waiting.call.call_id]
    call.waiting = session_pb2.ToolWaiting(
        waiting_on=waiting.waiting_on,
        child_session_id=waiting.child_session_id,
        expire_time=waiting.expire_time if waiting.HasField("expire_time") else None,
    )
    call.started = waiting.waiting_on != session_pb2.WAITING_ON_APPROVAL
    call.time = state.update_time
    if waiting.child_session_id:
        turn.children.append(waiting.child_session_id)


def _tool_approved(state: State, record: Record) -> None:
    current_turn(state).calls[record.event.tool_approved.call_id].waiting = None


def _tool_started(state: State, record: Record) -> None:
    call = current_turn(state).calls[record.event.tool_started.call_id]
    call.started, call.time = True, state.update_time


def _tool_finished(state: State, record: Record) -> None:
    finished = record.event.tool_finished
    turn = current_turn(state)
    call = turn.calls.pop(finished.call_id)
    chars, size = output_size(finished.output)
    turn.result_chars += chars
    turn.result_bytes += size
    if finished.status == event_pb2.TOOL_STATUS_BACKGROUND:
        task = Task(call.call, call.plan, state.turns, turn.messages[0], turn.hops, time=call.time)
        state.tasks[finished.call_id] = task


def _history_edited(state: State, record: Record) -> None:
    through = record.event.history_edited.summarized_through_seq
    state.summarized_through = max(state.summarized_through, through)
    details = current_turn(state).details
    if record.private.detail and record.private.detail not in details:
        details.append(record.private.detail)


def _turn_ended(state: State, record: Record) -> None:
    add_usage(state.usage, record.event.turn_ended.usage)
    state.turn = None
    if record.private.options is not None:
        state.options = record.private.options


def _session_stopped(state: State, record: Record) -> None:
    state.stopped = True
    state.tasks.clear()


FOLDS: dict[str | None, Callable[[State, Record], None]] = {
    "message_accepted": _message_accepted,
    "message_dropped": _message_dropped,
    "turn_started": _turn_started,
    "turn_steered": _turn_steered,
    "assistant_message": _assistant_message,
    "tool_waiting": _tool_waiting,
    "tool_approved": _tool_approved,
    "tool_started": _tool_started,
    "tool_finished": _tool_finished,
    "history_edited": _history_edited,
    "turn_ended": _turn_ended,
    "session_stopped": _session_stopped,
}
