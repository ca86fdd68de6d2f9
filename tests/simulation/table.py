"""What the contract says that each command gets, worked out from a ledger."""

from tests.simulation.tools import AGENTS
from turnkeeper.v1 import message_pb2, session_pb2
from turnkeeper.v1 import session_service_pb2 as api

STARTED = message_pb2.ADMISSION_STARTED
QUEUED, STEERED = message_pb2.ADMISSION_QUEUED, message_pb2.ADMISSION_STEERED
WHEN_BUSY = {
    api.WHEN_BUSY_QUEUE: {QUEUED},
    api.WHEN_BUSY_STEER: {STEERED},
    api.WHEN_BUSY_REJECT: {"BUSY"},
}


def allowed_answers(request, ledger, limits):
    """Each is the name of a refusal, or a receipt's (admission, ended_turn, dropped ids)."""
    if isinstance(request, api.SendRequest):
        return _send(request, ledger, limits)
    if ledger is None:
        return {"NOT_FOUND"}
    match request:
        case api.QueueRequest() | api.SteerRequest():
            if_busy = QUEUED if isinstance(request, api.QueueRequest) else STEERED
            return {"STOPPED" if ledger.stopped else _admitted(if_busy, ledger, limits)}
        case api.InterruptRequest():
            return {_interrupt(request, ledger)}
        case api.StopRequest():
            return {(0, ledger.turn if ledger.busy else 0, tuple(ledger.waiting))}
        case api.WithdrawRequest():
            waiting = ledger.waiting.get(request.message_id)
            if waiting is None:
                return {"TOO_LATE" if request.message_id in ledger.accepted else "NOT_FOUND"}
            is_clients = waiting.origin == message_pb2.ORIGIN_CLIENT
            return {(0, 0, (request.message_id,)) if is_clients else "INVALID"}
    call = ledger.open_calls.get(request.call_id)
    if call is None or not call.waiting_on:
        return {"TOO_LATE", "NOT_FOUND"}
    answers = request.HasField("output")
    wanted = session_pb2.WAITING_ON_CLIENT if answers else session_pb2.WAITING_ON_APPROVAL
    return {(0, 0, ()) if call.waiting_on == wanted else "INVALID"}


def _send(request, ledger, limits):
    options = request.options
    if options.agent and options.agent not in AGENTS:
        return {"INVALID"}
    ways = set(WHEN_BUSY.get(request.when_busy, {QUEUED, STEERED, "BUSY"}))
    if options.ListFields() and STEERED in ways:
        ways.add(QUEUED)
    answers = {_admitted(way, ledger, limits) for way in ways}
    may_be_auto = options.agent or options.tool_mode == session_pb2.TOOL_MODE_AUTO
    return answers | {"INVALID"} if may_be_auto else answers


def _admitted(if_busy, ledger, limits):
    if ledger is None or not ledger.busy:
        return (STARTED, 0, ())
    if if_busy == "BUSY":
        return "BUSY"
    return "QUEUE_FULL" if len(ledger.waiting) >= limits.waiting_messages else (if_busy, 0, ())


def _interrupt(request, ledger):
    has_message = request.HasField("message")
    admission = STARTED if has_message else 0
    if has_message and ledger.stopped:
        return "STOPPED"
    if not ledger.busy:
        return (admission, 0, ())
    if request.turn not in (0, ledger.turn):
        return "TOO_LATE"
    policy = request.queue_policy
    drops_own = policy == api.QUEUE_POLICY_DROP_OWN or (has_message and not policy)
    dropped = tuple(
        id
        for id, waiting in ledger.waiting.items()
        if waiting.origin != message_pb2.ORIGIN_TASK
        and (
            policy == api.QUEUE_POLICY_DROP_ALL
            or (drops_own and waiting.message.sender == request.message.sender)
        )
    )
    return (admission, ledger.turn, dropped)
