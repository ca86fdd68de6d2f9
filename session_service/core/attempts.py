"""What an agent says, and what follows when it falls silent."""

from session_service.core import calls, tasks
from session_service.core.effects import Notice
from session_service.core.fold import current_turn
from session_service.core.messages import start_next_turn
from session_service.core.options import undone
from session_service.core.state import Attempt, Private, State, Turn, add_usage
from session_service.core.step import Step
from session_service.core.turns import QUICK_MISSES, close_attempt, end_turn
from turnkeeper.agent.v1.agent_service_pb2 import CallPlan, End, Reply, RunTurnResponse
from turnkeeper.v1 import event_pb2

MOST_BROKEN = 3
# Higher, because a restart says less about the turn than an agent that dies on it does.
MOST_RECOVERIES = 10
NOTICE_SECONDS = 5
AGENT_REASONS = (
    event_pb2.END_REASON_COMPLETED,
    event_pb2.END_REASON_LIMIT,
    event_pb2.END_REASON_MODEL_REFUSED,
)
AGENT_STATUSES = (event_pb2.TOOL_STATUS_OK, event_pb2.TOOL_STATUS_TIMED_OUT)


def current(state: State, number: int) -> Attempt | None:
    """The attempt, unless it has been given up: what an old one says is ignored."""
    attempt = state.live.attempt
    return attempt if attempt is not None and attempt.number == number else None


def hear(state: State, number: int, now: float) -> bool:
    """Note that the model is writing, and say whether this attempt's deltas may be shown."""
    attempt = current(state, number)
    if attempt is None or not attempt.asked:
        return False
    state.live.heard_at, state.live.misses = now, 0
    return True


def report(step: Step, attempt: Attempt, response: RunTurnResponse) -> None:
    state, turn = step.state, current_turn(step.state)
    has = response.HasField
    state.live.misses = 0
    if has("edit") or has("reply"):
        if not attempt.asked or response.edit.edited.summarized_through_seq > state.last_seq:
            broken(step, "it sent a reply or an edit out of turn")
            return
        attempt.asked, attempt.ready = False, True
        state.live.heard_at = step.now
    if has("overhead"):
        add_usage(turn.usage, response.overhead)
        step.needs_snapshot = True
    if has("retrying"):
        step.effects.append(Notice(response.retrying.detail))
    if has("edit"):
        edit = response.edit
        private = Private(opaque=edit.opaque, detail=edit.detail)
        step.emit_in_turn(private, history_edited=edit.edited)
    if has("reply"):
        _reply(step, response.reply, final=has("end"))
    for result in response.results:
        if attempt.running.pop(result.call_id, None) is not None:
            known = result.status in AGENT_STATUSES
            status = result.status if known else event_pb2.TOOL_STATUS_ERROR
            calls.finish(step, turn.calls[result.call_id], status, result.output)
            _progress(step, turn)
    if has("end"):
        _end(step, response.end)
    if response.ready:
        attempt.asked, attempt.ready = False, True
    attempt.draining |= response.draining


def _progress(step: Step, turn: Turn) -> None:
    step.state.live.broken = 0
    step.state.live.heard_at = step.now
    if turn.recoveries:
        turn.recoveries = 0
        step.needs_snapshot = True


def _reply(step: Step, reply: Reply, *, final: bool) -> None:
    state, message = step.state, reply.message
    del message.tool_calls[:]
    plans = []
    for number, given in enumerate(reply.calls, state.calls_made + 1):
        call_id = f"{state.call_prefix}{number}"
        message.tool_calls.add(
            call_id=call_id, name=given.call.name, input_json=given.call.input_json
        )
        given.ClearField("call")
        plans.append(CallPlan.FromString(given.SerializeToString()))
    step.emit_in_turn(Private(plans=plans, opaque=reply.opaque), assistant_message=message)
    if not final:
        for call in list(current_turn(state).calls.values()):
            calls.sort_out(step, call)


def _end(step: Step, end: End) -> None:
    reason = end.reason if end.reason in AGENT_REASONS else event_pb2.END_REASON_FAILED
    options = undone(step.state, end.rejected_options) if end.rejected_options else None
    end_turn(step, reason, end.detail, restored_options=options)


def broken(step: Step, detail: str) -> None:
    live = step.state.live
    close_attempt(step)
    live.broken += 1
    live.misses = 0
    if live.broken >= MOST_BROKEN:
        words = (
            f"The agent service failed {MOST_BROKEN} times without progress ({detail})."
            " See its log, then send the message again."
        )
        end_turn(step, event_pb2.END_REASON_FAILED, words, cause="A service failed")
    else:
        _give_up_running_calls(step)
        step.effects.append(Notice(f"The agent service failed ({detail}). Trying again."))


def missed(step: Step, detail: str, *, full: bool) -> None:
    live, seconds = step.state.live, step.limits.agent_wait_seconds
    close_attempt(step)
    if not live.misses:
        live.noticed_at = 0
    # A full agent can be reached, so waiting for it has no limit.
    if full or not live.misses:
        live.missing_since = step.now
    live.misses += 1
    if step.now - live.missing_since >= seconds:
        words = (
            f"No agent service took the turn in {seconds:g} s ({detail})."
            " Check that one runs at the address given as --agent, then send the message again."
        )
        end_turn(step, event_pb2.END_REASON_FAILED, words)
    elif live.misses >= QUICK_MISSES and step.now - live.noticed_at >= NOTICE_SECONDS:
        live.noticed_at = step.now
        step.effects.append(Notice(f"Waiting for an agent service ({detail})."))


def recover(step: Step) -> None:
    """Whatever ran for the session's last owner is gone."""
    state, turn = step.state, step.state.turn
    # Writing first also proves the store, so no model request is paid for and then lost.
    step.needs_snapshot = True
    if turn is not None and (not turn.calls or any(c.waiting is None for c in turn.calls.values())):
        turn.recoveries += 1
        if turn.recoveries >= MOST_RECOVERIES:
            words = (
                f"The session service failed {MOST_RECOVERIES} times during this turn."
                " See its log, then send the message again."
            )
            end_turn(step, event_pb2.END_REASON_FAILED, words, cause="A service failed")
            start_next_turn(step)
        else:
            _give_up_running_calls(step)
    for task in list(state.tasks.values()):
        tasks.lose(step, task)


def _give_up_running_calls(step: Step) -> None:
    for call in list(current_turn(step.state).calls.values()):
        if call.started and call.waiting is None and not call.plan.idempotent:
            words = (
                "A service failed while this tool ran."
                " Its outcome is unknown; it may have had effects."
            )
            calls.fail(step, call, event_pb2.TOOL_STATUS_UNKNOWN, words)
