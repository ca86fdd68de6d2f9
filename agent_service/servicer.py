"""The AgentService RPCs: who may call, how many at once, and draining."""

import asyncio
import contextlib
from collections.abc import Iterator
from typing import Any, NoReturn

import grpc

from agent_service.attempt import Attempt, Shared, Stream, agent_name, unknown_agent
from turnkeeper.agent.v1.agent_service_pb2 import (
    DESCRIPTOR,
    RunTaskRequest,
    RunTaskResponse,
    RunTurnResponse,
)
from turnkeeper.security import Context, Security
from turnkeeper.v1.event_pb2 import TOOL_STATUS_ERROR, ToolFinished
from turnkeeper.v1.message_pb2 import ToolOutput

SERVICE = DESCRIPTOR.services_by_name["AgentService"].full_name

# gRPC has its own uses for RESOURCE_EXHAUSTED, some of them after a tool has run.
BUSY = (("turnkeeper-reason", "BUSY"),)
FIRST_WRITE_SECONDS = 0.5


class Servicer:
    def __init__(self, shared: Shared, security: Security) -> None:
        self._shared = shared
        self._security = security
        self._draining = False
        self._calls = 0
        self._drained = asyncio.Event()

    def add_to(self, server: grpc.aio.Server) -> None:
        handlers: dict[str, grpc.RpcMethodHandler[Any, Any]] = {
            "RunTurn": grpc.stream_stream_rpc_method_handler(
                self._run_turn, response_serializer=RunTurnResponse.SerializeToString
            ),
            "RunTask": grpc.unary_unary_rpc_method_handler(
                self._run_task, RunTaskRequest.FromString, RunTaskResponse.SerializeToString
            ),
        }
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(SERVICE, handlers)])

    async def _run_turn(self, _requests: object, context: Stream) -> None:
        attempts = self._shared.attempts
        if not (self._security.admits_service(context) and self._has_room(len(attempts))):
            # A refusal that overtakes the caller's first write reaches it without its status.
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(context.read(), FIRST_WRITE_SECONDS)
            await self._refuse(context)
        with self._counted():
            attempt = Attempt(self._shared, context)
            attempts.add(attempt)
            try:
                await attempt.run()
            finally:
                attempts.discard(attempt)

    async def _run_task(self, request: RunTaskRequest, context: Context) -> RunTaskResponse:
        # Tasks are counted apart, so that long ones cannot keep out the turns that await them.
        tasks = self._calls - len(self._shared.attempts)
        if not (self._security.admits_service(context) and self._has_room(tasks)):
            await self._refuse(context)
        with self._counted():
            name = agent_name(request.context)
            if name in self._shared.settings.agents:
                client_tools = request.context.options.client_tools.tools
                toolbox = await self._shared.toolboxes.offer(name, client_tools, ())
                result = await toolbox.run(request.call, request.context)
            else:
                output = ToolOutput(text=unknown_agent(request.context), is_error=True)
                result = ToolFinished(
                    call_id=request.call.call_id, status=TOOL_STATUS_ERROR, output=output
                )
            return RunTaskResponse(result=result)

    async def drain(self) -> None:
        """Refuse new calls, and give those under way until limits.drain_seconds to end."""
        self._draining = True
        for attempt in self._shared.attempts:
            attempt.announce_draining()
        if self._calls:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._shared.settings.limits.drain_seconds):
                    await self._drained.wait()

    def _has_room(self, running: int) -> bool:
        return not self._draining and running < self._shared.settings.limits.concurrent_turns

    async def _refuse(self, context: Context) -> NoReturn:
        await self._security.require_secret(context)
        limit = self._shared.settings.limits.concurrent_turns
        why = "draining" if self._draining else f"full (limits.concurrent_turns = {limit})"
        await context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, f"the agent service is {why}", BUSY)

    @contextlib.contextmanager
    def _counted(self) -> Iterator[None]:
        self._calls += 1
        try:
            yield
        finally:
            self._calls -= 1
            if self._draining and not self._calls:
                self._drained.set()
