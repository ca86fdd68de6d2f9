"""What the client raises: one exception per refusal reason, and a few for the connection."""

import grpc
import grpc.aio


class ClientError(Exception):
    """The base of all the others. Its text gives the cause and the remedy."""


class Unavailable(ClientError):
    """No server answered in time. The command may be stored: repeat it under its request id."""

    def __init__(self, detail: str, request_id: str = "") -> None:
        super().__init__(detail)
        self.request_id = request_id


class Unauthenticated(ClientError):
    """The server wants a token, or does not know this one."""


class CursorLost(ClientError):
    """The cursor is not of this session's log, which may have been deleted."""


class Refused(ClientError):
    """The server refused a command and stored nothing."""


class Invalid(Refused):
    """The command is malformed or past a limit."""


class Busy(Refused):
    """A turn is under way, and the message was not to wait."""


class QueueFull(Refused):
    """The session holds as many waiting messages as it may."""


class Stopped(Refused):
    """The session is stopped. Only send, ask and stream reopen it."""


class TooLate(Refused):
    """The named turn, message or call has moved on."""


class IdReused(Refused):
    """The id was used for another command or other content."""


class NotFound(Refused):
    """There is no such session."""


class TooManyHops(Refused):
    """A chain of agent calls passed its limit."""


BY_REASON: dict[str, type[Refused]] = {
    "INVALID": Invalid,
    "BUSY": Busy,
    "QUEUE_FULL": QueueFull,
    "STOPPED": Stopped,
    "TOO_LATE": TooLate,
    "ID_REUSED": IdReused,
    "NOT_FOUND": NotFound,
    "TOO_MANY_HOPS": TooManyHops,
}

# For statuses that carry no reason. gRPC itself refuses an oversized message as RESOURCE_EXHAUSTED.
_BY_CODE: dict[grpc.StatusCode, type[ClientError]] = {
    grpc.StatusCode.INVALID_ARGUMENT: Invalid,
    grpc.StatusCode.RESOURCE_EXHAUSTED: Invalid,
    grpc.StatusCode.NOT_FOUND: NotFound,
    grpc.StatusCode.OUT_OF_RANGE: CursorLost,
    grpc.StatusCode.UNAUTHENTICATED: Unauthenticated,
}


def translate(error: grpc.aio.AioRpcError) -> ClientError:
    reason = str(dict(iter(error.trailing_metadata() or ())).get("turnkeeper-reason"))
    detail = error.details() or ""
    if kind := BY_REASON.get(reason) or _BY_CODE.get(error.code()):
        return kind(detail)
    return ClientError(f"the server answered {error.code().name}: {detail}")
