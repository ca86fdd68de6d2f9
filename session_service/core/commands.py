"""What each command does to a session that is idle, busy, stopped or missing."""

from session_service.core import calls, options
from session_service.core.effects import CancelTasks
from session_service.core.inputs import Command
from session_service.core.messages import accept, drop
from session_service.core.state import Message, Private, State
from session_service.core.step import Refused, Step, invalid, no_such_session
from session_service.core.turns import cut_turn
from turnkeeper.v1 import event_pb2, message_pb2, session_pb2
from turnkeeper.v1 import session_service_pb2 as api
from turnkeeper.v1.message_pb2 import Admission, UserMessage
from turnkeeper.v1.session_pb2 import SessionOptions

QUEUED, STEERED = message_pb2.ADMISSION_QUEUED, message_pb2.ADMISSION_STEERED
WHEN_BUSY = {
    "queue": api.WHEN_BUSY_QUEUE,
    "steer": api.WHEN_BUSY_STEER,
    "reject": api.WHEN_BUSY_REJECT,
}


def obey(step: Step, command: Command) -> None:
    state, request = step.state, command.request
    step.receipt = api.Receipt(
        session_id=state.session_id, request_id=request.request_id, after_seq=state.last_seq
    )
    if isinstance(request, api.SendRequest):
        _send(step, command, request)
        return
    if not state.exists:
        raise no_such_session()
    match request:
        case api.QueueRequest():
            _refuse_if_stopped(state)
            _admit(step, command, request.message, QUEUED)
        case api.SteerRequest():
            _refuse_if_stopped(state)
            _admit(step, command, request.message, STEERED)
        case api.InterruptRequest():
            _interrupt(step, command, request)
        case api.StopRequest():
            stop(step)
        case api.WithdrawRequest():
            _withdraw(step, command, request.message_id)
        case api.ResolveToolRequest():
            _resolve_tool(step, request)


def _refuse_if_stopped(state: State) -> None:
    if state.stopped:
        raise Refused(api.REFUSAL_REASON_STOPPED, "The session is stopped. Send or Ask reopens it.")


def _send(step: Step, command: Command, request: api.SendRequest) -> None:
    state = step.state
    # A letter that is delivered again must not bring a deleted child back.
    if state.deleting or (command.parent and state.last_seq):
        raise no_such_session()
    change = request.options if request.options.ListFields() else None
    if change is not None:
        options.check(state, step.settings, change, inherited=bool(command.parent))
    when_busy = request.when_busy
    if not when_busy and request.message.HasField("caller"):
        when_busy = api.WHEN_BUSY_REJECT
    when_busy = when_busy or WHEN_BUSY[options.agent_of(state, step.settings).when_busy]
    if state.turn is not None and when_busy == api.WHEN_BUSY_REJECT:
        detail = f"Turn {state.turns} is under way. Queue, steer or interrupt, or try again later."
        raise Refused(api.REFUSAL_REASON_BUSY, detail)
    if when_busy == api.WHEN_BUSY_STEER and not options.would_change(state.options, change):
        _admit(step, command, request.message, STEERED)
    else:
        _admit(step, command, request.message, QUEUED, change)


def _admit(
    step: Step,
    command: Command,
    message: UserMessage,
    if_busy: Admission.ValueType,
    change: SessionOptions | None = None,
) -> None:
    state = step.state
    if state.turn is not None:
        _refuse_if_full(step, message.ByteSize() + (change.ByteSize() if change else 0))
    if not state.create_time:
        state.create_time = step.now
        state.parent, state.parent_call = command.parent, command.parent_call
    accepted = event_pb2.MessageAccepted(
        message_id=command.request.request_id,
        message=message,
        admission=if_busy if state.turn else message_pb2.ADMISSION_STARTED,
        origin=message_pb2.ORIGIN_PARENT if command.parent else message_pb2.ORIGIN_CLIENT,
    )
    # A copy, or the waiting message would keep the whole request in memory.
    own_options = None if change is None else options.merged(change)
    accept(step, accepted, Private(options=own_options, trace=command.trace))
    assert step.receipt is not None
    step.receipt.admission = accepted.admission
    if accepted.admission == message_pb2.ADMISSION_STARTED:
        step.receipt.started_turn = state.turns


def _refuse_if_full(step: Step, size: int) -> None:
    state, limits = step.state, step.limits
    if len(state.steers) + len(state.queue) >= limits.waiting_messages:
        limit = f"{limits.waiting_messages} waiting messages (limits.waiting_messages)"
    elif state.waiting_bytes + size > limits.waiting_bytes:
        limit = f"{limits.waiting_bytes} bytes of waiting messages (limits.waiting_bytes)"
    else:
        return
    detail = f"The session is at its limit of {limit}. Withdraw some, or try again later."
    raise Refused(api.REFUSAL_REASON_QUEUE_FULL, detail)


def _interrupt(step: Step, command: Command, request: api.InterruptRequest) -> None:
    state, has_message = step.state, request.HasField("message")
    if has_message:
        _refuse_if_stopped(state)
    if state.turn is not None:
        if request.turn and request.turn != state.turns:
            detail = f"Turn {state.turns} is under way, not turn {request.turn}."
            raise Refused(api.REFUSAL_REASON_TOO_LATE, detail)
        sender = request.message.sender
        who = f"The user {sender!r}" if sender else "The user"
        cut_turn(step, event_pb2.END_REASON_INTERRUPTED, f"{who} interrupted the turn")
        drop(step, _overtaken(state, request), event_pb2.DROP_REASON_INTERRUPTED)
    if has_message:
        _admit(step, command, request.message, QUEUED)


def _overtaken(state: State, request: api.InterruptRequest) -> list[Message]:
    usual = api.QUEUE_POLICY_DROP_OWN if request.HasField("message") else api.QUEUE_POLICY_KEEP
    policy = request.queue_policy or usual
    if policy == api.QUEUE_POLICY_KEEP:
        return []
    return [
        message
        for message in state.waiting()
        if message.origin != message_pb2.ORIGIN_TASK
        and (policy == api.QUEUE_POLICY_DROP_ALL or message.sender == request.message.sender)
    ]


def stop(step: Step) -> None:
    state = step.state
    if state.stopped:
        return
    drop(step, state.waiting(), event_pb2.DROP_REASON_STOPPED)
    if state.turn is not None:
        cut_turn(step, event_pb2.END_REASON_STOPPED, "The user stopped the session")
    if state.tasks:
        step.effects.append(CancelTasks())
    step.emit(turn=0, session_stopped=event_pb2.SessionStopped(usage=state.usage))


def _withdraw(step: Step, command: Command, message_id: str) -> None:
    message = step.state.steers.get(message_id) or step.state.queue.get(message_id)
    if message is None and command.names_known_message:
        detail = "The message is not waiting: a turn has taken it, or it was dropped."
        raise Refused(api.REFUSAL_REASON_TOO_LATE, detail)
    if message is None:
        raise Refused(api.REFUSAL_REASON_NOT_FOUND, "The session has no message of that id.")
    if message.origin != message_pb2.ORIGIN_CLIENT:
        raise invalid("The result of a background task cannot be withdrawn.")
    drop(step, [message], event_pb2.DROP_REASON_WITHDRAWN)


def _resolve_tool(step: Step, request: api.ResolveToolRequest) -> None:
    state = step.state
    call = state.turn.calls.get(request.call_id) if state.turn else None
    if call is None and not request.call_id.startswith(state.call_prefix):
        raise Refused(api.REFUSAL_REASON_NOT_FOUND, "The session has no tool call of that id.")
    if call is None or call.waiting is None:
        detail = "The call is not waiting: it has been resolved, has expired or was cut off."
        raise Refused(api.REFUSAL_REASON_TOO_LATE, detail)
    on = call.waiting.waiting_on
    if on == session_pb2.WAITING_ON_AGENT:
        raise invalid("The call waits on a child session. Resolve that session's own calls.")
    if on == session_pb2.WAITING_ON_CLIENT:
        if not request.HasField("output"):
            raise invalid("The call waits on the client: answer it with output.")
        calls.answer(step, call, request.output)
    elif not request.HasField("approval"):
        raise invalid("The call waits on approval: answer it with approval.")
    elif request.approval.approved:
        step.emit_in_turn(tool_approved=event_pb2.ToolApproved(call_id=request.call_id))
    else:
        words = f"The user denied this call. {request.approval.reason}".strip()
        calls.fail(step, call, event_pb2.TOOL_STATUS_DENIED, words)
