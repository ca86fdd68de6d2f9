"""Python functions as tools, for the agent service and for clients alike."""

from turnkeeper.tools.commands import CommandResult, run_command
from turnkeeper.tools.context import ToolContext
from turnkeeper.tools.decorator import ToolOptions, tool
from turnkeeper.tools.function import FunctionTool

__all__ = ["CommandResult", "FunctionTool", "ToolContext", "ToolOptions", "run_command", "tool"]
