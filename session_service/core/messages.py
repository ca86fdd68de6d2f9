"""A message's life: accepted, then taken by a turn or dropped, then told its outcome."""

from session_service.core.effects import AnswerParent, Webhook
from session_service.core.fold import current_turn
from session_service.core.options import merged, would_change
from session_service.core.state import Message, Private
from session_service.core.step import Step
from turnkeeper.content import cut_middle
from turnkeeper.v1 import event_pb2, message_pb2
from turnkeeper.v1.event_pb2 import DropReason, MessageAccepted, SessionEvent
from turnkeeper.v1.message_pb2 import ToolOutput

# Past this, steers wait for the next turn, so that TurnEnded can always list its messages.
MESSAGES_PER_TURN = 5000


def accept(step: Step, accepted: MessageAccepted, private: Private) -> None:
    state = step.state
    starts = accepted.admission == message_pb2.ADMISSION_STARTED
    step.emit(private, turn=state.turns + 1 if starts else 0, message_accepted=accepted)
    if starts:
        start_turn(step, [state.queue[accepted.message_id]])
        join_steers(step)


def start_turn(step: Step, messages: list[Message]) -> None:
    state, first = step.state, messages[0]
    started = event_pb2.TurnStarted(
        message_ids=[message.id for message in messages], trace_id=first.trace[3:35]
    )
    if first.options is not None and would_change(state.options, first.options):
        started.options.CopyFrom(merged(state.options, first.options))
    private = Private(taken=[message.seq for message in messages])
    step.emit(private, turn=state.turns + 1, turn_started=started)
    state.live.broken = state.live.misses = 0
    state.live.heard_at = step.now


def start_next_turn(step: Step) -> None:
    """Leftover steers go first and together. A queued message gets a turn to itself."""
    state = step.state
    if state.steers:
        start_turn(step, list(state.steers.values()))
    elif state.queue:
        start_turn(step, [next(iter(state.queue.values()))])


def join_steers(step: Step) -> None:
    steers = list(step.state.steers.values())
    if steers and len(current_turn(step.state).messages) < MESSAGES_PER_TURN:
        steered = event_pb2.TurnSteered(message_ids=[message.id for message in steers])
        step.emit_in_turn(Private(taken=[message.seq for message in steers]), turn_steered=steered)


def drop(step: Step, messages: list[Message], reason: DropReason.ValueType) -> None:
    for message in messages:
        dropped = event_pb2.MessageDropped(message_id=message.id, reason=reason)
        send_outcome(step, message, step.emit(turn=0, message_dropped=dropped))
    if step.receipt is not None:
        step.receipt.dropped_message_ids.extend(message.id for message in messages)


def send_outcome(step: Step, message: Message, outcome: SessionEvent) -> None:
    state = step.state
    if message.reply_to:
        webhook = Webhook(
            route=message.reply_to,
            id=state.derive_id("msg", message.id),
            message_id=message.id,
            metadata=message.metadata,
            seq=outcome.seq,
            expire_time=step.now + step.limits.webhook_seconds,
            trace=message.trace,
        )
        step.letters.append(webhook)
    if message.origin == message_pb2.ORIGIN_PARENT:
        output = _answer(outcome.turn_ended)
        output.text = cut_middle(output.text, step.limits.tool_result_chars)
        step.letters.append(AnswerParent(state.parent, state.parent_call, output))


def _answer(ended: event_pb2.TurnEnded) -> ToolOutput:
    text = ended.text if ended.text.strip() else ""
    if ended.reason == event_pb2.END_REASON_COMPLETED:
        return ToolOutput(text=text or "The agent finished and said nothing.")
    reason = event_pb2.EndReason.Name(ended.reason).removeprefix("END_REASON_")
    words = f"The agent's turn ended as {reason}. {ended.detail}".strip()
    return ToolOutput(text=f"{words}\nIts last words: {text}" if text else words, is_error=True)
