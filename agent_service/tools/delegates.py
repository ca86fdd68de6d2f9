"""The ask_agent tool. The session service resolves its calls."""

import json

from agent_service.tools.toolbox import OfferedTool
from turnkeeper.agent.v1.agent_service_pb2 import RUNNER_DELEGATE, CallPlan
from turnkeeper.settings import Settings


def ask_agent(settings: Settings, agent: str) -> OfferedTool:
    names = sorted(set(settings.agents[agent].delegates))
    roster = [f"- {name}: {settings.agents[name].description}".rstrip(": ") for name in names]
    introduction = (
        "Hand a task to another agent and get its answer. Each call starts a new conversation "
        "that sees nothing of this one. Calls made together run in parallel. The agents:"
    )
    definition = {
        "name": "ask_agent",
        "description": "\n".join([introduction, *roster]),
        "input_schema": {
            "type": "object",
            "properties": {
                "agent": {"type": "string", "enum": names},
                "message": {"type": "string", "description": "The task, with all that it needs."},
            },
            "required": ["agent", "message"],
        },
    }

    def input_fault(input_json: str) -> str:
        try:
            given = json.loads(input_json)
        except (ValueError, RecursionError):
            given = None
        if not isinstance(given, dict) or given.get("agent") not in names:
            return f'"agent" must be one of: {", ".join(names)}.'
        message = given.get("message")
        if not isinstance(message, str) or not message.strip():
            return '"message" must be text that is not blank.'
        return ""

    # The child runs in its parent's tool mode, so asking it is allowed in READ_ONLY.
    plan = CallPlan(runner=RUNNER_DELEGATE, read_only=True)
    return OfferedTool(definition, plan, input_fault=input_fault)
