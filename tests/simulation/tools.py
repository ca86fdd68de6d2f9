"""The simulated deployment's agents and tools."""

from agent_service.tools.delegates import ask_agent
from agent_service.tools.toolbox import OfferedTool, Toolbox, api_definition
from turnkeeper.agent.v1.agent_service_pb2 import RUNNER_CLIENT, CallPlan
from turnkeeper.settings import Agent
from turnkeeper.v1.session_pb2 import ToolDefinition

AGENTS = {
    "default": Agent(system="Help.", allow_auto=True, delegates=["helper"]),
    "helper": Agent(when_busy="steer", delegates=["helper"]),
    "strict": Agent(when_busy="reject"),
}
PLANS = {
    "write": CallPlan(),
    "read": CallPlan(read_only=True, idempotent=True),
    "pay": CallPlan(needs_approval=True),
    "build": CallPlan(background=True),
    "index": CallPlan(background=True, idempotent=True, needs_approval=True),
}
CLIENT_TOOL = ToolDefinition(name="locate")


def toolbox_for(settings, options):
    agent = options.agent or "default"
    tools = [OfferedTool(api_definition(ToolDefinition(name=n)), p) for n, p in PLANS.items()]
    for tool in options.client_tools.tools:
        tools.append(OfferedTool(api_definition(tool), CallPlan(runner=RUNNER_CLIENT)))
    if settings.agents[agent].delegates:
        tools.append(ask_agent(settings, agent))
    return Toolbox(tools, settings.limits)
