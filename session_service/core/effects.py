"""What the rules ask the shell to do, once the step is committed."""

from msgspec import Struct

from turnkeeper.v1.message_pb2 import ToolCall, ToolOutput
from turnkeeper.v1.session_service_pb2 import SendRequest


class OpenAttempt(Struct):
    number: int
    delay: float
    # Tools come first, so the agent must answer before any is marked as started.
    roll_call: bool


class Instruct(Struct):
    """Send the attempt the history that it lacks, then these calls or else a go-ahead."""

    run: list[ToolCall]


class CloseAttempt(Struct):
    pass


class Notice(Struct):
    """Tell subscribers that the turn tries again."""

    detail: str


class StartTask(Struct):
    call_id: str


class CancelTasks(Struct):
    pass


Effect = OpenAttempt | Instruct | CloseAttempt | Notice | StartTask | CancelTasks


# Letters leave the session. Each is an outbox row until it is delivered, and so a stored format.


class StartChild(Struct, tag=True):
    to: str
    request: SendRequest
    parent: str
    call_id: str
    trace: str = ""


class AnswerParent(Struct, tag=True):
    to: str
    call_id: str
    output: ToolOutput


class StopChild(Struct, tag=True):
    to: str
    request_id: str


class DeleteChild(Struct, tag=True):
    to: str


class Webhook(Struct, tag=True):
    route: str
    id: str
    message_id: str
    metadata: dict[str, str]
    # The TurnEnded or MessageDropped, which is read from the log at each try.
    seq: int
    expire_time: float
    trace: str = ""


SessionLetter = StartChild | AnswerParent | StopChild | DeleteChild
Letter = SessionLetter | Webhook
