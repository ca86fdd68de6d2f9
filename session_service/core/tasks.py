"""Background tasks: the model is answered at once, and the result comes back as a steer."""

from session_service.core import calls
from session_service.core.effects import StartTask
from session_service.core.messages import accept
from session_service.core.state import Call, Private, Task
from session_service.core.step import Step
from turnkeeper.v1 import event_pb2, message_pb2
from turnkeeper.v1.event_pb2 import MessageAccepted, ToolFinished, ToolStarted
from turnkeeper.v1.message_pb2 import ToolOutput, UserMessage

MOST_LOSSES = 3
ENDINGS = {event_pb2.TOOL_STATUS_OK: "finished", event_pb2.TOOL_STATUS_TIMED_OUT: "timed out"}


def begin(step: Step, call: Call) -> None:
    call_id = call.call.call_id
    step.emit_in_turn(tool_started=ToolStarted(call_id=call_id))
    words = f"Started as background task {call_id}. Its result will come in a later message."
    calls.finish(step, call, event_pb2.TOOL_STATUS_BACKGROUND, ToolOutput(text=words))
    step.effects.append(StartTask(call_id))


def end(step: Step, task: Task, result: ToolFinished) -> None:
    _report(step, task, ENDINGS.get(result.status, "failed"), result.output)


def lose(step: Step, task: Task) -> None:
    task.losses += 1
    if task.plan.idempotent and task.losses < MOST_LOSSES:
        step.needs_snapshot = True
        step.effects.append(StartTask(task.call.call_id))
    else:
        words = (
            "A service failed while it ran. Its outcome is unknown, and it may have had effects."
        )
        _report(step, task, "was lost", ToolOutput(text=words))


def _report(step: Step, task: Task, ending: str, output: ToolOutput) -> None:
    state, call_id = step.state, task.call.call_id
    message = UserMessage(
        text=f"Background task {call_id} ({task.call.name}) {ending}:\n{output.text}",
        attachments=output.attachments,
        reply_to=task.cause.reply_to,
        metadata=task.cause.metadata,
    )
    accepted = MessageAccepted(
        message_id=state.derive_id("task", call_id),
        message=message,
        admission=message_pb2.ADMISSION_STEERED if state.turn else message_pb2.ADMISSION_STARTED,
        origin=message_pb2.ORIGIN_TASK,
        call_id=call_id,
    )
    accept(step, accepted, Private(trace=task.cause.trace))
