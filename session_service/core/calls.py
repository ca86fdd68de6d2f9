"""A tool call's life: from the model's reply, through any wait, to its one result."""

import msgspec

from session_service.core.effects import StartChild
from session_service.core.fold import current_turn, output_size
from session_service.core.options import agent_of, tool_mode
from session_service.core.state import Call
from session_service.core.step import Step, timestamp
from turnkeeper.agent.v1.agent_service_pb2 import RUNNER_CLIENT, RUNNER_DELEGATE
from turnkeeper.content import cut_middle
from turnkeeper.v1 import event_pb2, session_pb2
from turnkeeper.v1.event_pb2 import ToolFinished, ToolStatus
from turnkeeper.v1.message_pb2 import Caller, ToolOutput, UserMessage
from turnkeeper.v1.session_pb2 import SessionOptions, ToolWaiting, WaitingOn
from turnkeeper.v1.session_service_pb2 import SendRequest

# Every result gets this much, however much the round's other results have used.
RESERVED_CHARS = 1000
# Room in a ToolWaiting event for all but the call.
ENVELOPE_BYTES = 1024


class Question(msgspec.Struct):
    """The input of ask_agent."""

    agent: str
    message: str


def sort_out(step: Step, call: Call) -> None:
    """Fail, deny or hold a new call. One that is left alone is due to start."""
    plan, limits = call.plan, step.limits
    mode = tool_mode(step.state, step.settings)
    if plan.error:
        fail(step, call, event_pb2.TOOL_STATUS_ERROR, plan.error)
    elif plan.runner == RUNNER_CLIENT:
        _hold(step, call, session_pb2.WAITING_ON_CLIENT, limits.client_tool_seconds)
    elif plan.runner == RUNNER_DELEGATE:
        _delegate(step, call)
    elif mode == session_pb2.TOOL_MODE_READ_ONLY and not plan.read_only:
        words = "Denied: this session is read-only, and the tool is not."
        fail(step, call, event_pb2.TOOL_STATUS_DENIED, words)
    elif plan.background and step.state.rounds_since_client > limits.rounds:
        words = (
            f"Denied: {limits.rounds} rounds have passed since the last message from a client,"
            " so no more background tasks can start until the next one."
        )
        fail(step, call, event_pb2.TOOL_STATUS_DENIED, words)
    elif plan.needs_approval and mode != session_pb2.TOOL_MODE_AUTO:
        _hold(step, call, session_pb2.WAITING_ON_APPROVAL, limits.approval_seconds)


def _hold(step: Step, call: Call, on: WaitingOn.ValueType, seconds: float) -> None:
    # Nobody can run or approve a call that they cannot read in full.
    if call.call.ByteSize() + ENVELOPE_BYTES > step.limits.event_bytes:
        words = f"The input is too large: the limit is {step.limits.event_bytes} bytes."
        fail(step, call, event_pb2.TOOL_STATUS_ERROR, words)
        return
    waiting = ToolWaiting(call=call.call, waiting_on=on, expire_time=timestamp(step.now + seconds))
    step.emit_in_turn(tool_waiting=waiting)


def _delegate(step: Step, call: Call) -> None:
    state, turn = step.state, current_turn(step.state)
    try:
        question = _read_question(step, call)
    except ValueError as error:
        fail(step, call, event_pb2.TOOL_STATUS_ERROR, str(error))
        return
    call_id = call.call.call_id
    child = state.derive_id("child", call_id)
    on = session_pb2.WAITING_ON_AGENT
    step.emit_in_turn(
        tool_waiting=ToolWaiting(call=call.call, waiting_on=on, child_session_id=child)
    )
    caller = Caller(session_id=state.session_id, turn=state.turns, hops=turn.hops + 1)
    request = SendRequest(
        session_id=child,
        request_id=call_id,
        message=UserMessage(text=question.message, caller=caller),
        options=SessionOptions(agent=question.agent, tool_mode=tool_mode(state, step.settings)),
    )
    step.letters.append(
        StartChild(child, request, state.session_id, call_id, turn.messages[0].trace)
    )


def _read_question(step: Step, call: Call) -> Question:
    question = msgspec.json.decode(call.call.input_json, type=Question)
    delegates = agent_of(step.state, step.settings).delegates
    if question.agent not in delegates:
        raise ValueError(f"You can ask only these agents: {', '.join(delegates)}.")
    if current_turn(step.state).hops >= step.limits.hops:
        raise ValueError(
            f"This chain of agent calls has reached its limit of {step.limits.hops} hops."
        )
    return question


def expire(step: Step, call: Call) -> None:
    if call.started:
        words = "The client gave no result in time. The tool may have had effects."
        fail(step, call, event_pb2.TOOL_STATUS_TIMED_OUT, words)
    else:
        fail(step, call, event_pb2.TOOL_STATUS_DENIED, "Denied: nobody approved the call in time.")


def answer(step: Step, call: Call, output: ToolOutput) -> None:
    """Give a call the result of a client or a child session."""
    status = event_pb2.TOOL_STATUS_ERROR if output.is_error else event_pb2.TOOL_STATUS_OK
    finish(step, call, status, output)


def fail(step: Step, call: Call, status: ToolStatus.ValueType, words: str) -> None:
    finish(step, call, status, ToolOutput(text=words, is_error=True))


def finish(step: Step, call: Call, status: ToolStatus.ValueType, output: ToolOutput) -> None:
    finished = ToolFinished(call_id=call.call.call_id, status=status, output=output)
    _cap(step, finished.output)
    step.emit_in_turn(tool_finished=finished)


def _cap(step: Step, output: ToolOutput) -> None:
    """Keep a result within what its round has left."""
    turn, limits = current_turn(step.state), step.limits
    others = RESERVED_CHARS * (len(turn.calls) - 1)
    room = max(RESERVED_CHARS, limits.round_result_chars - turn.result_chars - others)
    chars, size = output_size(output)
    if output.attachments and (chars > room or turn.result_bytes + size > limits.message_bytes):
        output.text += (
            f"\n[{len(output.attachments)} attachment(s) left out:"
            " the results of this round are too large together.]"
        )
        del output.attachments[:]
    output.text = cut_middle(output.text, min(room, limits.tool_result_chars))
