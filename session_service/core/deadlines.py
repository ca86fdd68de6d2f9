"""Waits that expire, and the last net under a turn that makes no progress."""

from math import inf

from session_service.core import calls
from session_service.core.fold import time_of
from session_service.core.state import Call, State
from session_service.core.step import Step
from session_service.core.turns import end_turn
from turnkeeper.limits import Limits
from turnkeeper.v1 import event_pb2


def next_deadline(state: State, limits: Limits) -> float:
    """When the session next needs a Tick. Infinite if never."""
    if state.turn is None:
        return inf
    return min([_stall_time(state, limits), *map(_expire_time, state.turn.calls.values())])


def tick(step: Step) -> None:
    if step.state.turn is None:
        return
    for call in list(step.state.turn.calls.values()):
        if _expire_time(call) <= step.now:
            calls.expire(step, call)
    if _stall_time(step.state, step.limits) <= step.now:
        detail = (
            f"The turn made no progress for {step.limits.no_progress_seconds:g} s."
            " See the agent service's log, then send the message again."
        )
        end_turn(step, event_pb2.END_REASON_FAILED, detail)


def _expire_time(call: Call) -> float:
    if call.waiting is None or not call.waiting.HasField("expire_time"):
        return inf
    return time_of(call.waiting.expire_time)


def _stall_time(state: State, limits: Limits) -> float:
    attempt = state.live.attempt
    if attempt is None:
        return inf
    return max([state.live.heard_at, *attempt.running.values()]) + limits.no_progress_seconds
