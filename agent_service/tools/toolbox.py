"""One fixed set of tools: what the model is offered, and what becomes of its calls."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import orjson

from agent_service.tools.tracing import CallTrace
from turnkeeper.agent.v1.agent_service_pb2 import RUNNER_AGENT, CallPlan, TurnContext
from turnkeeper.content import clean_output, clean_text, input_schema_of
from turnkeeper.limits import Limits
from turnkeeper.tools.results import failed
from turnkeeper.tools.running import in_thread
from turnkeeper.v1.event_pb2 import ToolFinished
from turnkeeper.v1.message_pb2 import ToolCall
from turnkeeper.v1.session_pb2 import ToolDefinition

Definition = dict[str, Any]
# Takes the call, its turn and its span's traceparent. Raises only for its own cancellation.
Invoke = Callable[[ToolCall, TurnContext, str], Awaitable[ToolFinished]]


@dataclass(frozen=True)
class OfferedTool:
    definition: Definition
    # Lacks only the call's input.
    plan: CallPlan
    # None for tools that the session service resolves.
    invoke: Invoke | None = None
    # Says what is wrong with an input, for tools that cannot say so by running.
    input_fault: Callable[[str], str] | None = None

    @property
    def name(self) -> str:
        return str(self.definition["name"])


def api_definition(definition: ToolDefinition) -> Definition:
    described = {"description": definition.description} if definition.description.strip() else {}
    schema = input_schema_of(definition.input_schema_json)
    return {"name": definition.name, **described, "input_schema": schema}


class Toolbox:
    def __init__(self, tools: Iterable[OfferedTool], limits: Limits) -> None:
        # Sorted, so that the order of discovery never costs the prompt cache.
        self._tools = {tool.name: tool for tool in sorted(tools, key=lambda tool: tool.name)}
        self._limits = limits
        self.definitions = [tool.definition for tool in self._tools.values()]
        self.definitions_json = orjson.dumps(self.definitions)

    def plan(self, name: str, input_json: str) -> CallPlan:
        plan = CallPlan(runner=RUNNER_AGENT)
        plan.call.name = clean_text(name)
        plan.call.input_json = clean_text(input_json)
        tool = self._tools.get(name)
        if tool is None:
            plan.error = _no_such_tool(plan.call.name)
            return plan
        plan.MergeFrom(tool.plan)
        if tool.input_fault:
            plan.error = tool.input_fault(plan.call.input_json)
        return plan

    async def run(self, call: ToolCall, context: TurnContext) -> ToolFinished:
        """The call's result, cleaned. Raises only if it is cancelled."""
        tool = self._tools.get(call.name)
        if tool is None or tool.invoke is None:
            result = failed(_no_such_tool(call.name))
        else:
            trace = CallTrace(call, context)
            result = ToolFinished()
            try:
                result = await tool.invoke(call, context, trace.traceparent)
            finally:
                trace.end(result)
        clean = partial(clean_output, result.output, self._limits)
        output = await in_thread(clean) if result.output.attachments else clean()
        return ToolFinished(call_id=call.call_id, status=result.status, output=output)


def _no_such_tool(name: str) -> str:
    return f"There is no tool named {name[:100]!r}."
