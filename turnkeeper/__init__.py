"""Talk to an agent while it works, without breaking the conversation."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from turnkeeper.client import BlockingClient as BlockingClient
    from turnkeeper.client import Client as Client
    from turnkeeper.tools import ToolContext as ToolContext
    from turnkeeper.tools import tool as tool
    from turnkeeper.v1.message_pb2 import Attachment as Attachment
    from turnkeeper.v1.message_pb2 import ToolOutput as ToolOutput

# Loaded on first use, so that a command pays only for what it needs.
_EXPORTS = {
    "Attachment": "turnkeeper.v1.message_pb2",
    "BlockingClient": "turnkeeper.client",
    "Client": "turnkeeper.client",
    "ToolContext": "turnkeeper.tools",
    "ToolOutput": "turnkeeper.v1.message_pb2",
    "tool": "turnkeeper.tools",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _EXPORTS:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_EXPORTS[name]), name)
