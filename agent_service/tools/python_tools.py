"""The functions that an agent's `tools` key names."""

import pkgutil
import sys
import traceback

from agent_service.tools.toolbox import OfferedTool, api_definition
from turnkeeper.agent.v1.agent_service_pb2 import RUNNER_AGENT, CallPlan, TurnContext
from turnkeeper.errors import SetupError
from turnkeeper.security import Security
from turnkeeper.settings import Settings
from turnkeeper.tools.context import Deployment, ToolContext
from turnkeeper.tools.function import FunctionTool
from turnkeeper.v1.event_pb2 import ToolFinished
from turnkeeper.v1.message_pb2 import ToolCall

_BACKGROUND_NOTE = "Runs in the background: the result comes later, in a message of its own."


def python_tools(settings: Settings, agent: str, security: Security) -> list[OfferedTool]:
    folder = str(settings.folder.resolve())
    tools = []
    for reference in settings.agents[agent].tools:
        if folder not in sys.path:
            sys.path.insert(0, folder)
        try:
            tools.append(_offered(_load(reference), settings, security))
        except (Exception, SystemExit) as error:
            raise SetupError(
                f"agents.{agent}.tools: cannot load {reference!r}: {_one_line(error, folder)}"
            ) from None
    return tools


def _load(reference: str) -> FunctionTool:
    if not all(reference.partition(":")):
        raise ValueError("write it as module:function")
    return FunctionTool(pkgutil.resolve_name(reference))


def _one_line(error: BaseException, folder: str) -> str:
    words = f"{type(error).__name__}: {error}".splitlines()[0]
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if frame.name == "<module>" and frame.filename.startswith(folder):
            return f"{words} ({frame.filename}, line {frame.lineno})"
    return words


def _offered(tool: FunctionTool, settings: Settings, security: Security) -> OfferedTool:
    options, limits = tool.options, settings.limits
    seconds = options.timeout or (
        limits.background_seconds if options.background else limits.tool_seconds
    )

    async def invoke(call: ToolCall, turn: TurnContext, traceparent: str) -> ToolFinished:
        context = _context(call, turn, traceparent, security) if tool.takes_context else None
        return await tool.invoke(call.input_json, context, seconds)

    definition = api_definition(tool.definition)
    if options.background:
        definition["description"] = f"{tool.definition.description}\n\n{_BACKGROUND_NOTE}".strip()
    plan = CallPlan(
        runner=RUNNER_AGENT,
        read_only=options.read_only,
        idempotent=options.idempotent,
        needs_approval=options.needs_approval,
        background=options.background,
        timeout_seconds=seconds,
    )
    return OfferedTool(definition, plan, invoke)


def _context(
    call: ToolCall, turn: TurnContext, traceparent: str, security: Security
) -> ToolContext:
    metadata = security.peer_metadata(turn.namespace)
    return ToolContext(
        session_id=turn.session_id,
        turn=turn.turn,
        call_id=call.call_id,
        namespace=turn.namespace,
        hops=turn.hops,
        traceparent=traceparent,
        deployment=Deployment(turn.session_service, security.tls, metadata),
    )
