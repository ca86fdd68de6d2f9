"""One RunTurn stream: obeys the session service until it half-closes."""

import asyncio
import logging
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from time import monotonic
from typing import Any

import grpc

from agent_service.decisions import Decider, Request
from agent_service.history.prompt import build_prompt
from agent_service.history.replies import usage_of
from agent_service.history.view import last_prompt
from agent_service.model.api import ModelApi
from agent_service.model.faults import Fault
from agent_service.model.relay import Relay
from agent_service.model.spans import ChatSpan, backoff_span
from agent_service.model.stream_parser import Completion, StreamParser
from agent_service.model.window import Window
from agent_service.tools import Toolbox, Toolboxes
from turnkeeper import telemetry
from turnkeeper.agent.v1.agent_service_pb2 import (
    End,
    Entry,
    RunTurnRequest,
    RunTurnResponse,
    TurnContext,
)
from turnkeeper.settings import DEFAULT_AGENT, Settings
from turnkeeper.telemetry.spans import trace_id_of
from turnkeeper.v1.event_pb2 import END_REASON_FAILED, ToolFinished
from turnkeeper.v1.message_pb2 import ToolCall

log = logging.getLogger(__name__)

# Requests come as bytes, because asking a parsed history for its size means encoding it again.
Stream = grpc.aio.ServicerContext[bytes, RunTurnResponse]

_LIFE_SECONDS = 3
# A history this large is rendered in a thread: it takes milliseconds, and may hold PDFs to parse.
_THREAD_BYTES = 1024 * 1024
# Few, since they compete with the loop for the interpreter, and not shared with tools.
_renderers = ThreadPoolExecutor(4, "render")


@dataclass(slots=True)
class Shared:
    """What all attempts in a process stand on."""

    settings: Settings
    model: ModelApi
    toolboxes: Toolboxes
    attempts: set["Attempt"] = field(default_factory=set)
    # The loop holds tasks weakly, and a tool that ignores its cancel outlives its attempt.
    tasks: set[asyncio.Task[None]] = field(default_factory=set)
    window: Window = field(init=False)

    def __post_init__(self) -> None:
        self.window = Window(self.attempts)


def agent_name(context: TurnContext) -> str:
    return context.options.agent or DEFAULT_AGENT


def unknown_agent(context: TurnContext) -> str:
    return (
        f"The agent service has no agent {agent_name(context)!r}. "
        "Give both services the same configuration, or choose another agent."
    )


class Attempt:
    def __init__(self, shared: Shared, stream: Stream) -> None:
        self._shared = shared
        self._limits = shared.settings.limits
        self._stream = stream
        self._context = TurnContext()
        self._entries: list[Entry] = []
        self._history_bytes = 0
        self._toolbox: Toolbox | None = None
        self._decider: Decider | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._tools_running = 0
        self._finished: list[ToolFinished] = []
        self._writing = asyncio.Lock()
        self._writer: asyncio.Task[Any] | None = None
        self._closed = False

    async def run(self) -> None:
        try:
            while isinstance(data := await self._stream.read(), bytes):
                self._history_bytes += len(data)
                self._obey(RunTurnRequest.FromString(data))
            self._close(sparing=self._writer)
            # gRPC cannot send the status while the stream's first write is under way.
            async with self._writing:
                pass
        finally:
            self._close()
            self._log_step("an attempt ended")

    def _close(self, sparing: asyncio.Task[Any] | None = None) -> None:
        self._closed = True
        for task in self._tasks:
            if task is not sparing:
                task.cancel()
        # A second cancel would cut a tool's clean-up short.
        self._tasks &= {sparing}

    def announce_draining(self) -> None:
        self._start(self._send(RunTurnResponse(draining=True)))

    def _obey(self, request: RunTurnRequest) -> None:
        if request.HasField("start"):
            self._context = request.start
            self._log_step("an attempt started")
            context = self._context
            self._shared.window.note_arrival(
                context.session_service, context.open_time, monotonic()
            )
        self._entries.extend(request.entries)
        if request.roll_call:
            self._start(self._send(RunTurnResponse(ready=True)))
        if not (request.run or request.go_ahead):
            return
        if agent_name(self._context) not in self._shared.settings.agents:
            self._start(self._fail(unknown_agent(self._context)))
            return
        for call in request.run:
            self._tools_running += 1
            self._start(self._run_tool(call))
        if request.go_ahead:
            self._start(self._ask_model())

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        self._shared.tasks.add(task)
        task.add_done_callback(self._reap)

    def _reap(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        self._shared.tasks.discard(task)
        error = asyncio.CancelledError() if task.cancelled() else task.exception()
        if error is None or self._closed:
            return
        log.error("the turn failed", exc_info=error, extra=self._log_fields())
        # The exception's own text is not for clients.
        name = type(error).__name__
        self._start(self._fail(f"The agent service failed with {name}. Its log says where."))

    async def _fail(self, words: str) -> None:
        await self._send(RunTurnResponse(end=End(reason=END_REASON_FAILED, detail=words)))

    async def _send(self, response: RunTurnResponse) -> None:
        async with self._writing:
            if self._closed:
                return
            self._writer = asyncio.current_task()
            try:
                await self._stream.write(response)
            except grpc.aio.BaseError:
                # The stream is gone, which `run` is about to learn.
                self._closed = True
            finally:
                self._writer = None

    async def _open_toolbox(self) -> Toolbox:
        if self._toolbox is None:
            last = last_prompt(self._entries)
            self._toolbox = await self._shared.toolboxes.offer(
                agent_name(self._context),
                self._context.options.client_tools.tools,
                last.tools if last else (),
            )
        return self._toolbox

    async def _run_tool(self, call: ToolCall) -> None:
        toolbox = await self._open_toolbox()
        result = await toolbox.run(call, self._context)
        self._tools_running -= 1
        self._finished.append(result)
        if self._tools_running:
            # Results that finish together share a message, and so a commit.
            await asyncio.sleep(0)
        while self._finished:
            await self._send(RunTurnResponse(results=self._take_results()))

    def _take_results(self) -> list[ToolFinished]:
        count, size = 0, 0
        for result in self._finished:
            size += result.ByteSize()
            if count and size > self._limits.message_bytes:
                break
            count += 1
        taken, self._finished = self._finished[:count], self._finished[count:]
        return taken

    async def _ask_model(self) -> None:
        decider = self._decider = self._decider or await self._make_decider()
        if self._history_bytes < _THREAD_BYTES:
            request = decider.next_request(self._entries)
        else:
            request = await asyncio.wrap_future(
                _renderers.submit(decider.next_request, list(self._entries))
            )
        parser = StreamParser()
        outcome = await self._request(decider, request, parser)
        decision = decider.decide(outcome)
        response = decision.response
        if response.HasField("reply"):
            response.thinking_delta, response.text_delta = parser.take_deltas()
        elif isinstance(outcome, Fault):
            log.warning("model request failed: %s", outcome.cause, extra=self._log_fields())
            if parser.completion.usage:
                response.overhead.CopyFrom(usage_of(parser.completion))
        await self._send(response)
        if decision.wait:
            with backoff_span(self._context):
                await asyncio.sleep(decision.wait)
            await self._send(RunTurnResponse(ready=True))

    async def _make_decider(self) -> Decider:
        toolbox, options = await self._open_toolbox(), self._context.options
        agent = self._shared.settings.agents[agent_name(self._context)]
        prompt = build_prompt(agent, options, toolbox.definitions, toolbox.definitions_json)
        return Decider(prompt, options, toolbox.plan, self._limits)

    async def _request(
        self, decider: Decider, request: Request, parser: StreamParser
    ) -> Completion | Fault:
        window = self._shared.window
        life_seconds = min(_LIFE_SECONDS, self._limits.no_progress_seconds / 4)
        relay = Relay(parser, self._send, window, life_seconds, shown=not request.is_summary)
        span = outcome = None
        if telemetry.tracing() or telemetry.measuring():
            span = ChatSpan(self._context, decider.prompt, request.body, request.is_summary)
        try:
            outcome = await self._shared.model.request(request.body, parser, relay)
            return outcome
        finally:
            relay.cancel_timer()
            if span is not None:
                span.end(outcome, parser.completion, relay.first_chunk)

    def _log_step(self, words: str) -> None:
        if log.isEnabledFor(logging.DEBUG):
            log.debug(words, extra=self._log_fields())

    def _log_fields(self) -> dict[str, object]:
        context = self._context
        return {
            "session": context.session_id,
            "turn": context.turn,
            "trace": trace_id_of(context.traceparent),
        }
