"""A function's parameters as a JSON Schema, and a call's JSON input as its arguments."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, get_args, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, create_model
from pydantic.json_schema import GenerateJsonSchema

from turnkeeper.tools.context import ToolContext


class _WithoutTitles(GenerateJsonSchema):
    """Titles only repeat the names, and cost tokens in every request."""

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


class Parameters:
    def __init__(self, function: Callable[..., Any], descriptions: dict[str, str]) -> None:
        self._signature = inspect.signature(function)
        self._context_names: list[str] = []
        # Fields get neutral names, so that a parameter may be called `json`, `copy` or `_id`.
        self._names: dict[str, str] = {}
        hints = get_type_hints(function, include_extras=True)
        fields: dict[str, Any] = {}
        config = ConfigDict(extra="forbid")
        for name, parameter in self._signature.parameters.items():
            hint = hints.get(name, Any)
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                raise TypeError(f"the model cannot fill in {parameter}: name each parameter")
            if ToolContext in (hint, *get_args(hint)):
                self._context_names.append(name)
                continue
            field = f"field_{len(fields)}"
            self._names[field] = name
            if name in descriptions:
                hint = Annotated[hint, Field(description=descriptions[name])]
            default = ... if parameter.default is parameter.empty else parameter.default
            fields[field] = (Annotated[hint, Field(alias=name)], default)
        self._model: type[BaseModel] = create_model("Input", __config__=config, **fields)

    @property
    def takes_context(self) -> bool:
        return bool(self._context_names)

    def schema(self) -> dict[str, Any]:
        schema = self._model.model_json_schema(schema_generator=_WithoutTitles)
        del schema["title"]
        return schema

    def bind(self, input_json: str, context: ToolContext | None) -> inspect.BoundArguments:
        """Raises pydantic's ValidationError if the input does not fit."""
        values = self._model.model_validate_json(input_json or "{}")
        bound = self._signature.bind_partial()
        bound.arguments.update({self._names[field]: value for field, value in values})
        bound.arguments.update(dict.fromkeys(self._context_names, context))
        return bound
