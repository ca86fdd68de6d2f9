"""Plain functions as client tools: declared to the session, and run once per call."""

import asyncio
import logging
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from turnkeeper.client.errors import ClientError, Invalid, TooLate
from turnkeeper.client.link import Link
from turnkeeper.v1.event_pb2 import SessionEvent
from turnkeeper.v1.message_pb2 import ToolCall, ToolOutput
from turnkeeper.v1.session_pb2 import WAITING_ON_CLIENT, ClientTools, Session, ToolWaiting

if TYPE_CHECKING:
    from turnkeeper.tools import FunctionTool

log = logging.getLogger(__name__)

# Older calls need no remembering: they have their results, and an attach shows that.
_REMEMBERED_CALLS = 10_000


@lru_cache(maxsize=256)
def _tool_of(function: Callable[..., Any]) -> "FunctionTool":
    from turnkeeper.tools import FunctionTool  # It loads pydantic, which most clients never need.

    tool = FunctionTool(function)
    if tool.options.needs_approval or tool.options.background:
        raise Invalid(f"{tool.name}: only a server's tool can need approval or run in background")
    return tool


def definitions_of(functions: Sequence[Callable[..., Any]]) -> ClientTools:
    return ClientTools(tools=[_tool_of(function).definition for function in functions])


class ToolRuns:
    """The calls that one client has started, however many of its streams saw them."""

    def __init__(self) -> None:
        self._started: OrderedDict[tuple[str, str, int], None] = OrderedDict()
        self._running: dict[tuple[str, str], asyncio.Task[None]] = {}

    def start_once(
        self, session_id: str, waiting: ToolWaiting, run: Callable[[], Coroutine[Any, Any, None]]
    ) -> None:
        key = (session_id, waiting.call.call_id)
        # The time tells the call from one of a deleted session that had the same ids.
        identity = (*key, waiting.expire_time.ToNanoseconds())
        if identity in self._started:
            return
        self._started[identity] = None
        if len(self._started) > _REMEMBERED_CALLS:
            self._started.popitem(last=False)
        self._running[key] = task = asyncio.create_task(run())
        task.add_done_callback(lambda _: self._running.pop(key, None))

    def abandon(self, session_id: str, call_id: str) -> None:
        if task := self._running.get((session_id, call_id)):
            task.cancel()

    async def cancel(self) -> None:
        for task in self._running.values():
            task.cancel()
        await asyncio.gather(*self._running.values(), return_exceptions=True)


class ToolRunner:
    """Runs the calls of its functions that one stream sees."""

    def __init__(
        self,
        functions: Sequence[Callable[..., Any]],
        session_id: str,
        link: Link,
        runs: ToolRuns,
        answer: Callable[[str, str, ToolOutput], Awaitable[object]],
    ) -> None:
        self._tools = {tool.name: tool for tool in map(_tool_of, functions)}
        self._session_id = session_id
        self._link = link
        self._runs = runs
        self._answer = answer
        self._session = Session()

    def attached(self, session: Session) -> None:
        self._session = session

    def see(self, event: SessionEvent) -> None:
        if not self._tools or not event.seq:
            return
        if event.HasField("tool_finished"):
            self._runs.abandon(self._session_id, event.tool_finished.call_id)
        elif event.HasField("tool_waiting"):
            # A replayed call that the attached session no longer waits for has its result.
            call_id = event.tool_waiting.call.call_id
            if event.seq > self._session.last_seq or any(
                waiting.call.call_id == call_id for waiting in self._session.waiting_tools
            ):
                self.start(event.tool_waiting, event.turn)

    def start(self, waiting: ToolWaiting, turn: int) -> None:
        if waiting.waiting_on == WAITING_ON_CLIENT and waiting.call.name in self._tools:
            self._runs.start_once(self._session_id, waiting, lambda: self._run(waiting.call, turn))

    async def _run(self, call: ToolCall, turn: int) -> None:
        from turnkeeper.tools.context import Deployment, ToolContext

        home = Deployment(self._link.server, self._link.tls, self._link.metadata)
        context = ToolContext(self._session_id, turn, call.call_id, deployment=home)
        output = (await self._tools[call.name].invoke(call.input_json, context)).output
        try:
            try:
                await self._answer(self._session_id, call.call_id, output)
            except Invalid as refusal:
                words = ToolOutput(text=f"The tool's result was refused: {refusal}", is_error=True)
                await self._answer(self._session_id, call.call_id, words)
        except TooLate:
            pass  # The turn ended, or another client answered.
        except ClientError as error:
            log.warning("the result of %s was not delivered: %s", call.name, type(error).__name__)
