"""Turning a session's steps into spans, metrics and log lines. It decides nothing."""

import logging
import time
from collections.abc import Callable
from functools import partial

from session_service import metrics, tracing
from session_service.core import effects, inputs
from session_service.core.attempts import current
from session_service.core.fold import current_turn, time_of
from session_service.core.options import agent_of
from session_service.core.state import Call, Message, State, Task
from session_service.core.step import Step
from session_service.tracing import ADMISSIONS, END_REASONS, RUNNERS, TurnSpans
from turnkeeper import telemetry
from turnkeeper.settings import Settings
from turnkeeper.telemetry import spans
from turnkeeper.telemetry.instruments import Histogram, Labels, Total
from turnkeeper.v1 import event_pb2, message_pb2, session_pb2
from turnkeeper.v1.event_pb2 import SessionEvent, ToolFinished

log = logging.getLogger(__name__)

_DROP_REASONS = telemetry.words_of(event_pb2.DropReason)
_ORIGINS = telemetry.words_of(message_pb2.Origin)
_USUAL_ENDINGS = ("completed", "interrupted", "stopped")


class Observer:
    """Sees each input and event while the state is still as before it.

    Nothing is told until the step is committed. If that fails, this goes with its session.
    """

    def __init__(self, state: State, settings: Settings) -> None:
        self._state, self._settings = state, settings
        self._on = telemetry.tracing() or telemetry.measuring()
        self._untold: list[Callable[[], object]] = []
        # What this step is about: a command's admission span, or else the input.
        self._command = ""
        self._input: inputs.Input | None = None
        self._turn = TurnSpans(state, state.turns, state.turn.messages[0]) if state.turn else None
        # The turn that this step's command ended.
        self._cut = ""
        self._attempt_time = 0.0
        # Since when no agent has taken the turn, and since when it has shown nothing.
        self._missing_since = self._silent_since = 0.0

    @property
    def traceparent(self) -> str:
        """Of the current turn."""
        return self._turn.traceparent if self._turn else ""

    def log_ids(self) -> dict[str, object]:
        turn = self._state.turns if self._state.turn else 0
        trace = spans.trace_id_of(self.traceparent)
        return {"session": self._state.session_id, "turn": turn, "trace": trace}

    def see_input(self, input: inputs.Input) -> None:
        state, self._command, self._input = self._state, "", input
        match input:
            case inputs.Command():
                self._command, self._input = input.trace, None
            case inputs.Report(number, response) if current(state, number):
                if response.HasField("retrying"):
                    self._recovery("model_retry", "the model request is tried again")
                if response.HasField("edit"):
                    self._recovery("history_edit", "the history is edited to suit the model")
            case inputs.Broken(number, detail) if current(state, number):
                self._recovery("agent_failed", f"an attempt broke ({detail})", logging.WARNING)
                self._part("attempt_broken", self._attempt_time, "agent_failed", detail)
            case inputs.Missed(number, detail) if current(state, number):
                if not state.live.misses:
                    self._end_wait_for_agent(self._attempt_time)
                    self._missing_since = self._attempt_time
                    self._recovery("no_agent", f"no agent service took the turn ({detail})")
            case inputs.TaskEnded(call_id, None) if call_id in state.tasks:
                self._task_lost(state.tasks[call_id])
            case inputs.Recover():
                if state.turn is not None:
                    self._recovery("session_resumed", "the turn is taken up from the store")
                    self._part("recover", state.update_time)
                for task in state.tasks.values():
                    self._task_lost(task)

    def see_event(self, event: SessionEvent) -> None:
        kind = event.WhichOneof("kind")
        if kind == "turn_started":
            self._turn_started(event)
        elif kind == "turn_ended":
            self._turn_ended(event)
        elif self._on:
            self._see_detail(event, kind, time_of(event.time))

    def committed(self, step: Step) -> None:
        # An input can be megabytes.
        self._input, self._cut = None, ""
        if self._missing_since and not self._state.live.misses:
            self._end_wait_for_agent(self._attempt_time)
        if self._on:
            for effect in step.effects:
                if isinstance(effect, effects.OpenAttempt):
                    self._attempt_time = step.now + effect.delay
        for tell in self._untold:
            tell()
        self._untold.clear()

    def see_delta(self) -> None:
        if self._silent_since:
            seconds, self._silent_since = time.time() - self._silent_since, 0
            metrics.first_token.record(metrics.agent_label(self._state.agent), seconds)

    def _turn_started(self, event: SessionEvent) -> None:
        messages = [self._waiting(id) for id in event.turn_started.message_ids]
        self._turn = TurnSpans(self._state, event.turn, messages[0])
        self._log(logging.DEBUG, "the turn started", turn=event.turn)
        if not self._on:
            return
        now = self._silent_since = time_of(event.time)
        if self._cut and messages[0].admission == message_pb2.ADMISSION_STARTED:
            self._turn.links.append((self._cut, "interrupted_turn"))
        for message in messages:
            if message.admission != message_pb2.ADMISSION_STARTED:
                self._taken(message, now, "started")

    def _turn_ended(self, event: SessionEvent) -> None:
        state, ended, turn_spans = self._state, event.turn_ended, self._turn_spans()
        reason = END_REASONS[ended.reason]
        level = logging.DEBUG if reason in _USUAL_ENDINGS else logging.WARNING
        # The agent's words may quote the API, which may quote the request. Ours quote nothing.
        turn = current_turn(state)
        detail = "" if isinstance(self._input, inputs.Report) or turn.details else ended.detail
        self._log(level, f"the turn ended as {reason}{detail and ': '}{detail}")
        if self._on:
            now = time_of(event.time)
            self._end_wait_for_agent(now)
            if reason in ("interrupted", "stopped"):
                turn_spans.links.append((self._command, f"{reason}_by"))
                self._cut = turn_spans.traceparent
            if spans.is_recorded(turn_spans.traceparent):
                model = state.options.model or agent_of(state, self._settings).model
                self._write(turn_spans.whole(turn, ended, now, model, detail))
            agent = metrics.agent_label(state.agent)
            self._count(metrics.turns, (*agent, ("turnkeeper.end_reason", reason)))
            failure = (("error.type", reason),) if reason == "failed" else ()
            self._measure(metrics.turn_time, agent + failure, now - turn.time)
            self._measure(metrics.replies, agent, turn.replies)
            self._measure(metrics.tool_calls, agent, turn.calls_made)
        self._turn, self._silent_since = None, 0

    def _see_detail(self, event: SessionEvent, kind: str | None, now: float) -> None:
        state = self._state
        match kind:
            case "message_accepted":
                self._accepted(event.message_accepted, now)
            case "message_dropped":
                message = self._waiting(event.message_dropped.message_id)
                reason = _DROP_REASONS[event.message_dropped.reason]
                self._count(metrics.drops, (("turnkeeper.outcome", reason),))
                links = [(self._command, "dropped_by")]
                self._write(tracing.queue_span(state, message, now, reason, links))
            case "turn_steered":
                for message in map(self._waiting, event.turn_steered.message_ids):
                    self._taken(message, now, "joined")
                    if spans.trace_id_of(message.trace) != spans.trace_id_of(self.traceparent):
                        self._write(self._turn_spans().steer(message, now))
            case "tool_waiting" if not event.tool_waiting.child_session_id:
                self._write(self._turn_spans().request(event.tool_waiting, now))
            case "tool_approved":
                self._waited(current_turn(state).calls[event.tool_approved.call_id], None, now)
            case "tool_finished":
                result = event.tool_finished
                call = current_turn(state).calls[result.call_id]
                if call.waiting is not None:
                    self._waited(call, result, now)
                elif not call.started or result.status == event_pb2.TOOL_STATUS_UNKNOWN:
                    self._write(self._turn_spans().unreported(call, result, now))
            case "session_stopped":
                cut = ToolFinished(status=event_pb2.TOOL_STATUS_INTERRUPTED)
                for task in state.tasks.values():
                    self._write(tracing.task_span(state, task, now, cut))

    def _accepted(self, accepted: event_pb2.MessageAccepted, now: float) -> None:
        admission = ("turnkeeper.admission", ADMISSIONS[accepted.admission])
        self._count(metrics.messages, (admission, ("turnkeeper.origin", _ORIGINS[accepted.origin])))
        if task := self._state.tasks.get(accepted.call_id):
            result = self._input.result if isinstance(self._input, inputs.TaskEnded) else None
            result = result or ToolFinished(status=event_pb2.TOOL_STATUS_UNKNOWN)
            self._write(tracing.task_span(self._state, task, now, result))

    def _taken(self, message: Message, now: float, ending: str) -> None:
        labels = (("turnkeeper.admission", ADMISSIONS[message.admission]),)
        self._measure(metrics.queue_time, labels, now - message.time)
        links = [(self.traceparent, "turn")]
        self._write(tracing.queue_span(self._state, message, now, ending, links))

    def _waited(self, call: Call, result: ToolFinished | None, now: float) -> None:
        """No result means that the call was approved."""
        assert call.waiting is not None
        on = call.waiting.waiting_on
        self._measure(metrics.tool_wait, (("turnkeeper.waiting_on", RUNNERS[on]),), now - call.time)
        if result is not None and on != session_pb2.WAITING_ON_APPROVAL:
            self._write(self._turn_spans().delegated(call, result, now))
            return
        ending = "approved"
        if result is not None and result.status != event_pb2.TOOL_STATUS_DENIED:
            ending = "turn_ended"
        elif result is not None:
            ending = "expired" if isinstance(self._input, inputs.Tick) else "denied"
        self._write(self._turn_spans().approval(call, now, ending))

    def _end_wait_for_agent(self, now: float) -> None:
        if self._missing_since:
            self._write(self._turn_spans().part("wait_for_agent", self._missing_since, now))
            self._missing_since = 0

    def _task_lost(self, task: Task) -> None:
        self._count(metrics.recoveries, (("turnkeeper.cause", "task_lost"),))
        words = f"background task {task.call.call_id} was lost"
        self._log(logging.WARNING, words, turn=task.turn, trace=spans.trace_id_of(task.cause.trace))

    def _recovery(self, cause: str, words: str, level: int = logging.INFO) -> None:
        self._count(metrics.recoveries, (("turnkeeper.cause", cause),))
        self._log(level, words)

    def _part(self, name: str, start: float, error_type: str = "", detail: str = "") -> None:
        span = self._turn_spans().part(name, start, time.time())
        span.error_type, span.error_detail = error_type, detail
        self._write(span)

    def _waiting(self, message_id: str) -> Message:
        return self._state.steers.get(message_id) or self._state.queue[message_id]

    def _turn_spans(self) -> TurnSpans:
        assert self._turn is not None
        return self._turn

    def _write(self, span: spans.Span) -> None:
        self._untold.append(partial(spans.write, span))

    def _count(self, total: Total, labels: Labels) -> None:
        self._untold.append(partial(total.add, labels))

    def _measure(self, histogram: Histogram, labels: Labels, value: float) -> None:
        self._untold.append(partial(histogram.record, labels, value))

    def _log(self, level: int, words: str, **ids: object) -> None:
        if log.isEnabledFor(level):
            self._untold.append(partial(log.log, level, "%s", words, extra=self.log_ids() | ids))
