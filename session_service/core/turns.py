"""Moving a turn on, and ending it."""

from session_service.core import calls, tasks
from session_service.core.effects import CloseAttempt, Instruct, Notice, OpenAttempt, StopChild
from session_service.core.fold import current_turn
from session_service.core.messages import join_steers, send_outcome, start_next_turn
from session_service.core.state import Attempt, Call, Live, Private, by_arrival
from session_service.core.step import Step
from turnkeeper.v1 import event_pb2
from turnkeeper.v1.event_pb2 import AssistantMessage, EndReason, ToolStarted, TurnEnded
from turnkeeper.v1.session_pb2 import SessionOptions

# Misses that are tried again at once, because another agent may have room.
QUICK_MISSES = 3
LONGEST_DELAY = 0.5


def advance(step: Step) -> None:
    """Do whatever is next. Every step ends here, so no input can leave work lying."""
    state, live = step.state, step.state.live
    if state.turn is not None and not live.leaving:
        for call in _due(step):
            if call.plan.background:
                tasks.begin(step, call)
    if state.turn is not None and not state.turn.calls and state.turn.rounds >= step.limits.rounds:
        detail = (
            f"The turn reached its limit of {step.limits.rounds} rounds. Send a message to go on."
        )
        end_turn(step, event_pb2.END_REASON_LIMIT, detail)
    if state.turn is None:
        start_next_turn(step)
    if state.turn is None:
        return

    due = _due(step)
    needs_agent = bool(due) or not state.turn.calls
    attempt = live.attempt
    moving = attempt is not None and (attempt.draining or live.leaving)
    if attempt is not None and not attempt.running and (moving or not needs_agent):
        if attempt.asked:
            step.effects.append(Notice("A service is shutting down, so the reply starts again."))
        close_attempt(step)
    if not needs_agent or live.leaving:
        return
    if live.attempt is None:
        _open_attempt(step, roll_call=bool(due))
    elif live.attempt.ready and not moving:
        _instruct(step, live.attempt, due)


def _due(step: Step) -> list[Call]:
    attempt = step.state.live.attempt
    running = attempt.running if attempt else {}
    open_calls = current_turn(step.state).calls.items()
    return [call for id, call in open_calls if call.waiting is None and id not in running]


def _open_attempt(step: Step, *, roll_call: bool) -> None:
    live = step.state.live
    live.attempts += 1
    live.attempt = Attempt(live.attempts)
    live.heard_at = step.now
    step.effects.append(OpenAttempt(live.attempts, _delay(live), roll_call))


def _delay(live: Live) -> float:
    if live.misses:
        return min(LONGEST_DELAY, 0.05 * max(0, live.misses - QUICK_MISSES))
    return LONGEST_DELAY if live.broken > 1 else 0


def _instruct(step: Step, attempt: Attempt, due: list[Call]) -> None:
    for call in due:
        # An idempotent call that runs again keeps its first ToolStarted.
        if not call.started:
            step.emit_in_turn(tool_started=ToolStarted(call_id=call.call.call_id))
        seconds = call.plan.timeout_seconds or step.limits.tool_seconds
        attempt.running[call.call.call_id] = step.now + seconds
    if not due:
        join_steers(step)
        attempt.ready, attempt.asked = False, True
    step.effects.append(Instruct([call.call for call in due]))


def close_attempt(step: Step) -> None:
    if step.state.live.attempt is not None:
        step.state.live.attempt = None
        step.effects.append(CloseAttempt())


def cut_turn(step: Step, reason: EndReason.ValueType, cause: str) -> None:
    """End the turn for an Interrupt or a Stop, keeping what the model had said."""
    text = "".join(step.relayed)
    if text.strip():
        step.emit_in_turn(assistant_message=AssistantMessage(text=text, partial=True))
    for call in _started_calls(step):
        words = f"{cause} while this tool ran. It may have had effects."
        calls.fail(step, call, event_pb2.TOOL_STATUS_INTERRUPTED, words)
    if step.receipt is not None:
        step.receipt.ended_turn = step.state.turns
    end_turn(step, reason, cause=cause)


def _started_calls(step: Step) -> list[Call]:
    return [call for call in current_turn(step.state).calls.values() if call.started]


def end_turn(
    step: Step,
    reason: EndReason.ValueType,
    detail: str = "",
    *,
    cause: str = "The turn ended",
    restored_options: SessionOptions | None = None,
) -> None:
    """The one way in which every turn ends. It waits for no agent."""
    turn = current_turn(step.state)
    for call in list(turn.calls.values()):
        if call.started:
            words = f"{cause} while this tool ran. Its outcome is unknown; it may have had effects."
            calls.fail(step, call, event_pb2.TOOL_STATUS_UNKNOWN, words)
        else:
            words = f"{cause} before this tool started. It never ran."
            calls.fail(step, call, event_pb2.TOOL_STATUS_NOT_STARTED, words)
    messages = by_arrival(turn.messages)
    ended = TurnEnded(
        reason=reason,
        message_ids=[message.id for message in messages],
        text=turn.text,
        usage=turn.usage,
        detail=" ".join(dict.fromkeys([*turn.details, detail])).strip(),
    )
    event = step.emit_in_turn(Private(options=restored_options), turn_ended=ended)
    for message in messages:
        send_outcome(step, message, event)
    for child in turn.children:
        step.letters.append(StopChild(child, step.state.derive_id("stop", child)))
    close_attempt(step)
