"""Session options: checking, merging and undoing them."""

from collections.abc import Iterable

from session_service.core.state import State
from session_service.core.step import invalid
from turnkeeper.settings import DEFAULT_AGENT, Agent, Settings
from turnkeeper.v1 import session_pb2
from turnkeeper.v1.message_pb2 import ORIGIN_PARENT
from turnkeeper.v1.session_pb2 import SessionOptions, ToolMode

UNDOABLE = ("model", "system_prompt", "instructions", "client_tools")
# Stands in for an agent that has left the configuration. The agent service fails its turns.
UNKNOWN_AGENT = Agent()


def agent_of(state: State, settings: Settings) -> Agent:
    return settings.agents.get(state.agent, UNKNOWN_AGENT)


def merged(options: SessionOptions, *changes: SessionOptions) -> SessionOptions:
    result = SessionOptions()
    for change in (options, *changes):
        if change.HasField("client_tools"):
            result.ClearField("client_tools")
        result.MergeFrom(change)
    return result


def would_change(options: SessionOptions, change: SessionOptions | None) -> bool:
    return change is not None and _meaning(merged(options, change)) != _meaning(options)


def _meaning(options: SessionOptions) -> tuple[object, ...]:
    return (
        options.agent or DEFAULT_AGENT,
        options.model,
        options.system_prompt,
        options.instructions,
        options.tool_mode or session_pb2.TOOL_MODE_CONFIRM,
        options.client_tools,
    )


def check(state: State, settings: Settings, change: SessionOptions, *, inherited: bool) -> None:
    """Refuse options that would be wrong once those queued before them are in force."""
    earlier = [message.options for message in state.queue.values() if message.options is not None]
    options = merged(state.options, *earlier, change)
    name = options.agent or DEFAULT_AGENT
    agent = settings.agents.get(name)
    if agent is None:
        raise invalid(f"There is no agent {name!r}. Configured: {', '.join(settings.agents)}.")
    sets_mode = change.tool_mode or change.HasField("agent")
    is_auto = options.tool_mode == session_pb2.TOOL_MODE_AUTO
    if sets_mode and is_auto and not agent.allow_auto and not inherited:
        raise invalid(f"TOOL_MODE_AUTO needs allow_auto = true on the agent {name!r}.")
    taken = {path.rpartition(":")[2] for path in agent.tools}
    if agent.delegates:
        taken.add("ask_agent")
    for tool in options.client_tools.tools:
        if tool.name in taken:
            raise invalid(f"The agent {name!r} has a tool {tool.name!r}: rename the client tool.")


def tool_mode(state: State, settings: Settings) -> ToolMode.ValueType:
    """AUTO lapses when the agent no longer allows it, unless the turn has it from its parent."""
    mode = state.options.tool_mode
    if mode == session_pb2.TOOL_MODE_AUTO and not agent_of(state, settings).allow_auto:
        inherited = state.turn is not None and state.turn.messages[0].origin == ORIGIN_PARENT
        return mode if inherited else session_pb2.TOOL_MODE_CONFIRM
    return mode or session_pb2.TOOL_MODE_CONFIRM


def undone(state: State, rejected: Iterable[str]) -> SessionOptions:
    """Each rejected option goes back to its last value that worked, or else to the agent's own."""
    options = merged(state.options)
    proven = state.proven_options or state.options
    for field in SessionOptions.DESCRIPTOR.fields:
        if field.name in UNDOABLE and field.name in rejected:
            before = getattr(proven, field.name)
            changed = before != getattr(options, field.name)
            options.ClearField(field.name)  # type: ignore[arg-type]
            if changed:
                options.MergeFrom(SessionOptions(**{field.name: before}))
    return options
