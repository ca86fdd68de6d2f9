"""A simulated Messages API, and both services as processes on it. See docs/testing.md."""

from importlib import import_module
from typing import TYPE_CHECKING

from turnkeeper.testing.replies import (
    Call,
    Drop,
    EndEarly,
    Gate,
    HttpError,
    RedactedThinking,
    Reply,
    Stall,
    StreamError,
    Text,
    Thinking,
)
from turnkeeper.testing.request import API_KEY, Request, ToolResult
from turnkeeper.testing.scripts import Script
from turnkeeper.testing.signal import Signal

if TYPE_CHECKING:
    from turnkeeper.testing.api.rejection import Rejection
    from turnkeeper.testing.api.rules import check_request
    from turnkeeper.testing.api.signatures import sign_reply
    from turnkeeper.testing.model import SimulatedModel
    from turnkeeper.testing.pair import Pair
    from turnkeeper.testing.service import Service

__all__ = [
    "API_KEY",
    "Call",
    "Drop",
    "EndEarly",
    "Gate",
    "HttpError",
    "Pair",
    "RedactedThinking",
    "Rejection",
    "Reply",
    "Request",
    "Script",
    "Service",
    "Signal",
    "SimulatedModel",
    "Stall",
    "StreamError",
    "Text",
    "Thinking",
    "ToolResult",
    "check_request",
    "sign_reply",
]

# pytest imports this package in every run, for the plugin, so the heavy parts load on first use.
_MODULES = {
    "Pair": "pair",
    "Rejection": "api.rejection",
    "Service": "service",
    "SimulatedModel": "model",
    "check_request": "api.rules",
    "sign_reply": "api.signatures",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
