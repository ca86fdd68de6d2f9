"""What every RPC shares: who is calling, parsing, and how a failure becomes a status."""

import logging
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import grpc
from google.protobuf.message import DecodeError, Message
from google.rpc import error_details_pb2, status_pb2  # type: ignore[import-untyped]

from session_service.core.step import Refused, invalid
from session_service.errors import CursorOutOfRange, Unavailable
from session_service.metrics import count_refusal
from turnkeeper.security import Context, Security
from turnkeeper.v1 import session_service_pb2 as api

log = logging.getLogger(__name__)

M = TypeVar("M", bound=Message)
Code = grpc.StatusCode
# With its detail and trailers.
Status = tuple[Code, str, tuple[Any, ...]]

CODES = {
    api.REFUSAL_REASON_INVALID: Code.INVALID_ARGUMENT,
    api.REFUSAL_REASON_BUSY: Code.ABORTED,
    api.REFUSAL_REASON_QUEUE_FULL: Code.RESOURCE_EXHAUSTED,
    api.REFUSAL_REASON_STOPPED: Code.FAILED_PRECONDITION,
    api.REFUSAL_REASON_TOO_LATE: Code.FAILED_PRECONDITION,
    api.REFUSAL_REASON_ID_REUSED: Code.ALREADY_EXISTS,
    api.REFUSAL_REASON_NOT_FOUND: Code.NOT_FOUND,
    api.REFUSAL_REASON_TOO_MANY_HOPS: Code.FAILED_PRECONDITION,
}
# A default client drops trailers past 8 KiB, and the detail stands in them twice, escaped.
DETAIL_BYTES = 1000


class Call:
    """One RPC of a known caller. Messages cross it as bytes."""

    def __init__(self, namespace: str, context: Context) -> None:
        self.namespace = namespace
        self.context = context
        # Converse's Attach, once it has been read.
        self.attach = b""


class Relayed(Exception):
    """A status to end the call with, such as the one that another replica gave."""

    def __init__(self, code: Code, detail: str, trailers: tuple[Any, ...]) -> None:
        self.code, self.detail, self.trailers = code, detail, trailers


Method = Callable[[Call, Any], Awaitable[Message | bytes | None]]


def handler(method: Method, security: Security) -> Callable[[Any, Context], Awaitable[Any]]:
    async def handle(data: Any, context: Context) -> bytes | None:
        call = Call(await security.namespace_of(context), context)
        try:
            response = await method(call, data)
        except Exception as error:
            status = _status_of(error)
        else:
            return response.SerializeToString() if isinstance(response, Message) else response
        # gRPC keeps the abort in a cycle until a collection, so it must not lead to the request,
        # whether through this frame or through the error.
        del data
        return await context.abort(*status)

    return handle


def parse(kind: type[M], data: bytes) -> M:
    try:
        return kind.FromString(data)
    except DecodeError:
        raise invalid("The request is not valid protobuf, or has text that is not UTF-8.") from None


def _status_of(error: Exception) -> Status:
    match error:
        case Refused():
            return _status_of_refusal(error)
        case Relayed():
            return error.code, error.detail, error.trailers
        case Unavailable():
            return Code.UNAVAILABLE, str(error), ()
        case CursorOutOfRange():
            return Code.OUT_OF_RANGE, str(error), ()
        case grpc.aio.BaseError():
            # The client has gone.
            return Code.CANCELLED, "", ()
    log.error("a call failed", exc_info=error)
    return Code.INTERNAL, "The call failed; see the session service's log.", ()


def _status_of_refusal(refusal: Refused) -> Status:
    count_refusal(refusal.reason)
    code = CODES[refusal.reason]
    reason = api.RefusalReason.Name(refusal.reason).removeprefix("REFUSAL_REASON_")
    detail = refusal.detail.encode()[:DETAIL_BYTES].decode(errors="ignore")
    status = status_pb2.Status(code=code.value[0], message=detail)
    status.details.add().Pack(error_details_pb2.ErrorInfo(reason=reason, domain="turnkeeper"))
    trailers = (
        ("turnkeeper-reason", reason),
        ("grpc-status-details-bin", status.SerializeToString()),
    )
    return code, detail, trailers
