"""One Python function as a tool: its definition, and a call of it."""

import inspect
import json
from collections.abc import Callable
from functools import partial
from typing import Any

import docstring_parser
from pydantic import ValidationError

from turnkeeper.content import check_tool_definition, clean_text
from turnkeeper.settings import describe
from turnkeeper.tools.context import ToolContext
from turnkeeper.tools.decorator import options_of
from turnkeeper.tools.results import failed, returned
from turnkeeper.tools.running import in_thread, within
from turnkeeper.tools.signature import Parameters
from turnkeeper.v1.event_pb2 import ToolFinished
from turnkeeper.v1.session_pb2 import ToolDefinition


class FunctionTool:
    """A function, marked with `@tool` or not. One that cannot be a tool raises an error here."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if not inspect.isroutine(function):
            raise TypeError(f"a tool must be a function, not {type(function).__name__}")
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError("a tool must return its result, not yield it")
        description, described = _read_docstring(clean_text(inspect.getdoc(function) or ""))
        self._function = function
        self._parameters = Parameters(function, described)
        self.name = function.__name__
        self.options = options_of(function)
        self.takes_context = self._parameters.takes_context
        self.definition = ToolDefinition(
            name=self.name,
            description=description,
            input_schema_json=json.dumps(self._parameters.schema()),
        )
        check_tool_definition(self.definition)

    async def invoke(
        self, input_json: str, context: ToolContext | None = None, timeout: float | None = None
    ) -> ToolFinished:
        """Call it. Every failure is a result; `timeout` applies unless the tool has its own."""
        seconds = self.options.timeout or timeout
        return await within(seconds, partial(self._call, input_json, context))

    async def _call(self, input_json: str, context: ToolContext | None) -> ToolFinished:
        try:
            try:
                bound = self._parameters.bind(input_json, context)
            except ValidationError as error:
                return failed(f"The tool was not run, as its input is invalid: {describe(error)}")
            call = partial(self._function, *bound.args, **bound.kwargs)
            value = call() if inspect.iscoroutinefunction(call) else await in_thread(call)
            # A plain wrapper around an async function gives its coroutine too.
            return returned(await value if inspect.isawaitable(value) else value)
        finally:
            if context:
                await context.close()


def _read_docstring(docstring: str) -> tuple[str, dict[str, str]]:
    """The tool's description, and each parameter's."""
    parsed = docstring_parser.parse(docstring)
    described = {p.arg_name: p.description for p in parsed.params if p.description}
    if not described:
        return docstring, {}
    parts = [(parsed.description or "").strip()]
    for section in parsed.meta:
        if section not in parsed.params and section.description:
            parts.append(f"{section.args[0].capitalize()}: {section.description}")
    return "\n\n".join(parts).strip(), described
