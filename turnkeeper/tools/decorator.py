"""`@tool`, which marks a function and leaves it as it is."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar, overload

Function = TypeVar("Function", bound=Callable[..., Any])

_MARK = "__turnkeeper_tool__"


@dataclass(frozen=True)
class ToolOptions:
    read_only: bool = False
    idempotent: bool = False
    needs_approval: bool = False
    background: bool = False
    timeout: float | None = None


@overload
def tool(function: Function, /) -> Function: ...


@overload
def tool(
    *,
    read_only: bool = False,
    idempotent: bool = False,
    needs_approval: bool = False,
    background: bool = False,
    timeout: float | None = None,
) -> Callable[[Function], Function]: ...


def tool(function: Function | None = None, /, **options: Any) -> Any:
    """Make a function, async or plain, a tool. Its signature and docstring tell the model how.

    Args:
        read_only: It changes nothing, so it also runs in READ_ONLY mode.
        idempotent: Running it twice does no harm, so it runs again after a crash.
        needs_approval: In CONFIRM mode, each call waits for a client's approval.
        background: The model goes on at once, and gets the result later.
        timeout: Seconds that a call may take, in place of the configured limit.
    """
    chosen = ToolOptions(**options)
    if chosen.timeout is not None and not 0 < chosen.timeout < math.inf:
        raise ValueError("a tool's timeout must be a positive number of seconds")

    def mark(function: Function) -> Function:
        setattr(function, _MARK, chosen)
        return function

    return mark if function is None else mark(function)


def options_of(function: Callable[..., Any]) -> ToolOptions:
    return getattr(function, _MARK, ToolOptions())
