"""Decides what each model request holds, and what its outcome leads to. No I/O.

For each go-ahead, call `next_request`, make that request, and give its outcome to `decide`.
"""

import random
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from agent_service.history import set_aside
from agent_service.history.prompt import Prompt
from agent_service.history.record import Record
from agent_service.history.render import Rendered, render
from agent_service.history.replies import PlanCall, fill_reply, text_of, usage_of
from agent_service.history.summary import SummaryPlan, plan_summary, weight_of
from agent_service.history.view import View, view_of
from agent_service.model.faults import PASSING, Cause, Fault
from agent_service.model.stream_parser import Completion
from agent_service.verdicts import failure, retry_words
from turnkeeper.agent.v1.agent_service_pb2 import Edit, End, Entry, RunTurnResponse
from turnkeeper.limits import Limits
from turnkeeper.v1.event_pb2 import (
    END_REASON_COMPLETED,
    END_REASON_LIMIT,
    END_REASON_MODEL_REFUSED,
    Retrying,
)
from turnkeeper.v1.session_pb2 import SessionOptions

# How a reply that leaves the model with more to say is recorded, by its stop reason.
_UNFINISHED = {
    "max_tokens": "cut",
    "model_context_window_exceeded": "cut",
    "server_timeout": "cut",
    "pause_turn": "paused",
    "compaction": "paused",
}
_ORDINARY = ("end_turn", "stop_sequence", "tool_use")
_TOKENS_AND_LIMIT = re.compile(r"(\d{3,12})(?: \+ (\d{1,12}))?\D+(\d{3,12})")
_FIRST_BACKOFF_SECONDS = 0.5
# A stall takes minutes to show, so it gets fewer retries than a quick error.
_STALL_RETRIES = 2
_SUMMARY_HALVINGS = 3
# Summaries in a row, with no reply between them.
_SUMMARIES = 4


@dataclass(frozen=True, slots=True)
class Request:
    body: bytes
    # Its deltas are not for clients.
    is_summary: bool = False


@dataclass(frozen=True, slots=True)
class Decision:
    response: RunTurnResponse
    # If above 0, wait this many seconds after sending the response, and then send `ready`.
    wait: float = 0.0


@dataclass(slots=True)
class _Recovery:
    """What has been tried since the last reply. Losing it in a crash only repeats those tries."""

    retries: int = 0
    stalls: int = 0
    drops_thinking: bool = False
    # Content that is left out on trial. It is set aside only if that request gets a reply.
    trial: Edit | None = None
    suspects: Iterator[set_aside.Choice] | None = None
    rejection: Fault | None = None
    summary: SummaryPlan | None = None
    halvings: int = 0
    summaries: int = 0
    context_full: bool = False


class Decider:
    """One per attempt at a turn."""

    # Of the last request: the history as it is stored, and with any trial applied.
    _view: View
    _view_on_trial: View
    _rendered: Rendered

    def __init__(
        self,
        prompt: Prompt,
        options: SessionOptions,
        plan_call: PlanCall,
        limits: Limits,
        jitter: Callable[[], float] = random.random,
    ) -> None:
        self.prompt = prompt
        self._options = options
        self._plan_call = plan_call
        self._limits = limits
        self._jitter = jitter
        self._recovery = _Recovery()

    def next_request(self, entries: Sequence[Entry]) -> Request:
        recovery = self._recovery
        self._view = view = view_of(entries)
        if recovery.context_full:
            recovery.context_full = False
            recovery.summary = plan_summary(view, 1.0)
        if recovery.summary is not None:
            return Request(recovery.summary.request(self.prompt), is_summary=True)
        if (trial := recovery.trial) is not None:
            tried = Entry(place=entries[-1].place + 1, edit=trial.edited, opaque=trial.opaque)
            view = view_of([*entries, tried])
        self._view_on_trial = view
        self._rendered = render(view, self.prompt, thinking=not recovery.drops_thinking)
        return Request(self._rendered.body)

    def decide(self, outcome: Completion | Fault) -> Decision:
        if isinstance(outcome, Fault):
            return self._after_fault(outcome)
        if self._recovery.summary is not None:
            written = "" if outcome.stop_reason == "refusal" else text_of(outcome)
            decision = self._summarized(self._recovery.summary, written)
        elif outcome.stop_reason == "refusal":
            decision = self._refused(outcome.explanation)
        elif outcome.stop_reason == "schema_enforcement_failed":
            decision = self._back_off(Fault(Cause.UNAVAILABLE, "the reply broke a tool's schema"))
        else:
            return self._replied(outcome)
        decision.response.overhead.CopyFrom(usage_of(outcome))
        return decision

    def _replied(self, completion: Completion) -> Decision:
        recovery, view, stop_reason = self._recovery, self._view, completion.stop_reason
        self._recovery = _Recovery(context_full=stop_reason == "model_context_window_exceeded")
        record = Record(
            prompt=None if view.prompt.digest == self.prompt.record.digest else self.prompt.record,
            drops_thinking=recovery.drops_thinking,
            stop=_UNFINISHED.get(stop_reason, ""),
        )
        response = RunTurnResponse(edit=recovery.trial)
        fill_reply(response.reply, completion, record, self._plan_call)
        if record.stop:
            if view.unfinished + 1 >= self._limits.unfinished_replies:
                response.end.reason = END_REASON_LIMIT
                response.end.detail = (
                    f"The model stopped short ({stop_reason}) {self._limits.unfinished_replies} "
                    "times in a row. Ask for less at once, or raise the agent's max_tokens."
                )
        elif not response.reply.calls:
            response.end.reason = END_REASON_COMPLETED
            if stop_reason not in _ORDINARY:
                response.end.detail = f"The model stopped for an unknown reason: {stop_reason}."
        return Decision(response)

    def _refused(self, explanation: str) -> Decision:
        words = f"The model refused to answer. {explanation}".strip()
        response = RunTurnResponse(end=End(reason=END_REASON_MODEL_REFUSED, detail=words))
        choice = set_aside.after_refusal(self._view)
        if choice.items:
            reason = "the model would refuse it again. The session can go on."
            response.edit.CopyFrom(choice.edit(reason, refused=True))
        return Decision(response)

    def _after_fault(self, fault: Fault) -> Decision:
        recovery = self._recovery
        if fault.cause in PASSING:
            return self._back_off(fault)
        if fault.cause not in (Cause.OVERFLOW, Cause.SIGNATURE, Cause.INVALID):
            return self._fail(fault)
        if recovery.summary is not None:
            if fault.cause != Cause.OVERFLOW or recovery.halvings == _SUMMARY_HALVINGS:
                return self._summarized(recovery.summary, "")
            recovery.halvings += 1
            recovery.summary = recovery.summary.halved()
            return _again("The context is full. Summarizing less of the earlier conversation.")
        if fault.cause == Cause.OVERFLOW:
            return self._overflowed(fault)
        # Thinking is the cheapest thing to lose, so it is the first suspect.
        named = set_aside.named_by(fault.words, self._view, self._rendered)
        if self._rendered.has_thinking and (fault.cause == Cause.SIGNATURE or named is None):
            recovery.drops_thinking = True
            return _again("The model's API rejected the request. Trying without earlier thinking.")
        return self._rejected(fault, named)

    def _back_off(self, fault: Fault) -> Decision:
        recovery, limits = self._recovery, self._limits
        recovery.retries += 1
        recovery.stalls += fault.cause == Cause.STALL
        if recovery.retries > limits.model_retries or recovery.stalls > _STALL_RETRIES:
            return self._fail(fault)
        backoff = _FIRST_BACKOFF_SECONDS * 2 ** min(recovery.retries - 1, 20)
        backoff = min(backoff, limits.model_backoff_seconds) * (1 - self._jitter() / 4)
        # Most often the connection was an idle one that the server had just closed.
        if fault.cause == Cause.CONNECTION and recovery.retries == 1:
            backoff = 0
        wait = max(backoff, min(fault.retry_after, limits.model_backoff_seconds))
        return _again(retry_words(fault, recovery.retries, wait), wait)

    def _rejected(self, fault: Fault, named: set_aside.Choice | None) -> Decision:
        recovery = self._recovery
        reason = f"the model's API rejected it: {fault.words}"
        if named is not None:
            recovery.trial = recovery.suspects = recovery.rejection = None
            # The error may have come in mid-reply, after deltas that are now void.
            retrying = Retrying(detail="The model's API rejected some content. Trying without it.")
            return Decision(RunTurnResponse(retrying=retrying, edit=named.edit(reason)))
        if recovery.suspects is None or recovery.rejection is None:
            recovery.suspects = set_aside.suspects(fault.words, self._view)
            recovery.rejection = fault
        if choice := next(recovery.suspects, None):
            recovery.trial = choice.edit(reason)
            return _again("The model's API rejected the request. Trying without recent content.")
        return self._fail(recovery.rejection)

    def _overflowed(self, fault: Fault) -> Decision:
        recovery, view = self._recovery, self._view_on_trial
        tokens, limit = _tokens_and_limit(fault.words)
        share = limit / tokens if tokens > limit else 1.0
        history = len(view.summary) + sum(weight_of(view, *item) for item in view.shown)
        # In characters. A token is at least one, whatever the estimate says.
        room = max((self.prompt.size + history) * share, limit) - self.prompt.size
        if room < 0:
            return self._fail(fault)
        # Summarising the rest would not make room for messages that can never fit.
        waiting = sum(weight_of(view, *item) for item in set_aside.waiting_messages(view))
        if waiting <= room and recovery.summaries < _SUMMARIES:
            recovery.summary, recovery.halvings = plan_summary(view, share), 0
            if recovery.summary is not None:
                return _again("The context is full. Summarizing the earlier conversation.")
        largest_first = sorted(
            set_aside.waiting_messages(self._view), key=lambda item: -weight_of(self._view, *item)
        )
        if choice := set_aside.next_largest(self._view, largest_first, recovery.trial):
            recovery.trial = choice.edit(f"it does not fit in the context: {fault.words}")
            return _again("The newest input does not fit in the context. Trying without it.")
        return self._fail(fault)

    def _summarized(self, plan: SummaryPlan, written: str) -> Decision:
        self._recovery.summary = None
        self._recovery.summaries += 1
        return Decision(RunTurnResponse(edit=plan.edit(written, self.prompt)))

    def _fail(self, fault: Fault) -> Decision:
        changed = self._view.prompt.digest != self.prompt.record.digest
        return Decision(RunTurnResponse(end=failure(fault, self._options, changed)))


def _again(words: str, wait: float = 0.0) -> Decision:
    return Decision(RunTurnResponse(retrying=Retrying(detail=words), ready=not wait), wait)


def _tokens_and_limit(words: str) -> tuple[int, int]:
    """From `N tokens > M maximum`, or `N + OUTPUT > M`. Zeros if the error has no such figures."""
    figures = _TOKENS_AND_LIMIT.search(words.rpartition(" (HTTP")[0])
    if figures is None:
        return 0, 0
    return int(figures[1]), max(1, int(figures[3]) - int(figures[2] or 0))
