"""The connection to a session service, and the one policy for repeating what it left unanswered."""

from collections.abc import Awaitable, Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import grpc
import grpc.aio
import tenacity

from turnkeeper.client.errors import Invalid, Unavailable, translate
from turnkeeper.security import Tls
from turnkeeper.transport import open_channel
from turnkeeper.v1.session_service_pb2_grpc import SessionServiceStub

if TYPE_CHECKING:
    from turnkeeper.v1.session_service_pb2_grpc import SessionServiceAsyncStub

T = TypeVar("T")

# A wrong address should fail quickly, so a server that was never reached gets little patience.
FIRST_CONTACT_SECONDS = 2.0

# A server that shuts down cancels its calls, and a connection that breaks during a write or
# behind a proxy is reported as INTERNAL.
_BROKEN = {grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED, grpc.StatusCode.INTERNAL}


def is_broken(error: BaseException) -> bool:
    return isinstance(error, grpc.aio.AioRpcError) and error.code() in _BROKEN


class Link:
    def __init__(
        self,
        server: str,
        token: str | None,
        tls: Tls | None,
        metadata: Sequence[tuple[str, str]],
        patience: float,
    ) -> None:
        if not server or server.startswith(("http://", "https://")):
            raise Invalid(f"give the server as HOST:PORT, not {server!r}")
        if token and not (token.isascii() and token.isprintable()):
            raise Invalid("a token must be printable ASCII on one line")
        self.metadata = (*metadata, *([("authorization", f"Bearer {token}")] if token else []))
        self.server = server
        self.tls = tls
        self._patience = patience
        self._reached = False
        self._channel: grpc.aio.Channel | None = None

    @cached_property
    def stub(self) -> "SessionServiceAsyncStub":
        # Opened on first use, because a channel belongs to the loop that is running at the time.
        self._channel = open_channel(self.server, self.tls)
        return SessionServiceStub(self._channel)

    async def close(self) -> None:
        if self._channel:
            await self._channel.close()

    async def call(self, method: Callable[..., Awaitable[T]], request: Any) -> T:
        return await self.persist(
            lambda: method(request, metadata=self.metadata), getattr(request, "request_id", "")
        )

    async def persist(self, attempt: Callable[[], Awaitable[T]], request_id: str = "") -> T:
        """Try until the server answers or patience runs out."""
        try:
            async for trying in tenacity.AsyncRetrying(
                retry=tenacity.retry_if_exception(is_broken),
                wait=tenacity.wait_random_exponential(0.05, min=0.02, max=1),
                stop=self._out_of_patience,
                reraise=True,
            ):
                with trying:
                    answer = await attempt()
        except grpc.aio.AioRpcError as error:
            if is_broken(error):
                raise Unavailable(self._explain(error), request_id) from error
            self._reached = True
            raise translate(error) from None
        self._reached = True
        return answer

    def _out_of_patience(self, state: tenacity.RetryCallState) -> bool:
        # Only the pauses count: an Ask may rightly wait for hours before its connection breaks.
        limit = self._patience if self._reached else min(self._patience, FIRST_CONTACT_SECONDS)
        return state.idle_for >= limit

    def _explain(self, error: grpc.aio.AioRpcError) -> str:
        cause = (error.details() or "").rpartition("last error: ")[2]
        if self._reached:
            return f"the server at {self.server} is unavailable ({cause})"
        return (
            f"cannot reach a server at {self.server}: start one with `turnkeeper serve`, "
            f"or check the address and TLS settings ({cause})"
        )
