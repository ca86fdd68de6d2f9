"""The RunTask call that holds a background task at an agent."""

import time

import grpc

from session_service.agents import READY, Agents, describe, is_full, was_turned_away
from turnkeeper.agent.v1.agent_service_pb2 import (
    RunTaskRequest,
)
from turnkeeper.limits import Limits
from turnkeeper.v1 import event_pb2
from turnkeeper.v1.event_pb2 import ToolFinished
from turnkeeper.v1.message_pb2 import ToolOutput

# How long an agent has to answer past a task's timeout.
GRACE_SECONDS = 10


async def run_task(
    agents: Agents, request: RunTaskRequest, seconds: float, limits: Limits
) -> ToolFinished | None:
    """The task's result, or None if it was lost."""
    line, timeout = agents.waiting_tasks, (seconds or limits.background_seconds) + GRACE_SECONDS
    since = missing_since = time.monotonic()
    may_try = not line
    while time.monotonic() - missing_since < limits.agent_wait_seconds:
        if may_try or await line.wait(since, agents.longest_wait):
            target = agents.pick()
            if target.channel.get_state(try_to_connect=True) != READY:
                line.refused("UNAVAILABLE", full=False)
            else:
                try:
                    call = target.run_task(request, metadata=agents.metadata, timeout=timeout)
                    result = (await call).result
                except grpc.aio.AioRpcError as error:
                    if not was_turned_away(error):
                        return None
                    line.refused(describe(error), full=is_full(error))
                else:
                    line.call_next()
                    return result
        may_try = False
        if line.full:
            missing_since = time.monotonic()
    words = f"No agent service took it in {limits.agent_wait_seconds:g} s. It never ran."
    return ToolFinished(status=event_pb2.TOOL_STATUS_ERROR, output=ToolOutput(text=words))
