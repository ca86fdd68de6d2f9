"""What the API demands of a tool's definition. One bad tool would fail every request."""

import re
from functools import lru_cache
from typing import Any

import orjson

from turnkeeper.content.text import cut_middle
from turnkeeper.errors import ContentError
from turnkeeper.v1.session_pb2 import ToolDefinition

# Some hosts of the API take 128; every one takes 64.
MAX_NAME_CHARS = 64
MAX_SCHEMA_CHARS = 100_000
ROOT_COMBINATORS = ("oneOf", "anyOf", "allOf")

_NAME = re.compile(rf"[a-zA-Z0-9_-]{{1,{MAX_NAME_CHARS}}}")
_PROPERTY = re.compile(r"[a-zA-Z0-9_.-]{1,64}")


def check_tool_definition(definition: ToolDefinition) -> None:
    """Raise ContentError unless the API takes it. A schema not seen before takes milliseconds."""
    name = definition.name
    if not _NAME.fullmatch(name):
        raise ContentError(
            f"tool name {name[:100]!r} must be 1 to {MAX_NAME_CHARS} ASCII letters, digits, _ or -"
        )
    if len(definition.input_schema_json) > MAX_SCHEMA_CHARS:
        fault = f"is longer than {MAX_SCHEMA_CHARS:,} characters"
    else:
        fault = _schema_fault(definition.input_schema_json)
    if fault:
        raise ContentError(f"the input schema of tool {name!r} {cut_middle(fault, 400)}")


def input_schema_of(schema_json: str) -> Any:
    """The parsed schema. A tool that declares none takes no input."""
    return orjson.loads(schema_json) if schema_json else {"type": "object", "properties": {}}


@lru_cache(maxsize=256)
def _schema_fault(schema_json: str) -> str:
    from jsonschema import Draft202012Validator, FormatChecker, SchemaError

    try:
        schema = input_schema_of(schema_json)
        if not isinstance(schema, dict) or schema.get("type") != "object":
            return 'must have "type": "object"'
        # A request holds the schema a few levels down, and must still be encodable.
        orjson.dumps([[[[[[[[schema]]]]]]]])
        # Patterns are in JavaScript's dialect, which Python's format check would misjudge.
        Draft202012Validator.check_schema(schema, format_checker=FormatChecker(()))
    except orjson.JSONDecodeError as error:
        return f"is not JSON: {error}"
    except SchemaError as error:
        return f"is not valid JSON Schema 2020-12 at {error.json_path}: {error.message}"
    except (RecursionError, orjson.JSONEncodeError):
        return "is nested too deeply"
    if any(key in schema for key in ROOT_COMBINATORS):
        return "may not have oneOf, anyOf or allOf at its top level"
    for key in schema.get("properties", ()):
        if not _PROPERTY.fullmatch(key):
            return f"has the property {key!r}: use 1 to 64 ASCII letters, digits, _, . or -"
    return ""
