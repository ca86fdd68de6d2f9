"""Everything that can happen to a session."""

from msgspec import Struct

from session_service.core.state import Record
from turnkeeper.agent.v1.agent_service_pb2 import RunTurnResponse
from turnkeeper.v1 import session_service_pb2 as api
from turnkeeper.v1.event_pb2 import ToolFinished
from turnkeeper.v1.message_pb2 import ToolOutput
from turnkeeper.v1.session_pb2 import SessionOptions

Request = (
    api.SendRequest
    | api.QueueRequest
    | api.SteerRequest
    | api.InterruptRequest
    | api.StopRequest
    | api.WithdrawRequest
    | api.ResolveToolRequest
)


class Command(Struct):
    """A well-formed request whose request_id is set and new to the session."""

    request: Request
    trace: str = ""
    # Set on the Send that begins a child session.
    parent: str = ""
    parent_call: str = ""
    # For Withdraw: the session has seen the message's id.
    names_known_message: bool = True
    # False if the service chose its id, which saves looking for an earlier receipt.
    may_be_repeat: bool = True


class Ready(Struct):
    """An attempt's stream has reached an agent."""

    attempt: int


class Report(Struct):
    attempt: int
    response: RunTurnResponse


class Broken(Struct):
    """An attempt's stream ended after an agent may have acted on it."""

    attempt: int
    detail: str


class Missed(Struct):
    """No agent took the attempt: none is reachable, or the one reached is full."""

    attempt: int
    detail: str
    full: bool = False


class TaskEnded(Struct):
    call_id: str
    # None if the task was lost.
    result: ToolFinished | None


class ChildAnswered(Struct):
    call_id: str
    output: ToolOutput


class Tick(Struct):
    """A deadline may have passed."""


class Recover(Struct):
    """The session was loaded with work that nobody was doing."""


class Leave(Struct):
    """The service is shutting down."""


class Delete(Struct):
    """Stop the session and mark it to be erased."""


class Fork(Struct):
    source: str
    turn: int
    # The source's log up to the end of that turn.
    records: list[Record]
    # The options in force before those records.
    options: SessionOptions | None = None


Input = (
    Command
    | Ready
    | Report
    | Broken
    | Missed
    | TaskEnded
    | ChildAnswered
    | Tick
    | Recover
    | Leave
    | Delete
    | Fork
)
