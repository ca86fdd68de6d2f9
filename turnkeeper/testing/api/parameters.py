"""The rules for all of a request but its messages."""

import re
from collections.abc import Collection

from turnkeeper.testing.api.body import Json
from turnkeeper.testing.api.models import MAX_OUTPUT_TOKENS, Traits
from turnkeeper.testing.api.rejection import Rejection

BINDING_BETA = "thinking-binding-controls-2026-08-01"

_TOOL_NAME = re.compile(r"[a-zA-Z0-9_-]{1,128}")
_SCHEMA_MAPS = ("properties", "patternProperties", "$defs", "definitions", "dependentSchemas")
_SUBSCHEMAS = (
    "items prefixItems contains additionalProperties propertyNames unevaluatedItems "
    "unevaluatedProperties anyOf oneOf allOf not if then else contentSchema"
)
_PLAIN_KEYWORDS = (
    "$schema $id $ref $anchor $comment $dynamicRef $dynamicAnchor type enum const required title "
    "description default examples deprecated readOnly writeOnly format pattern minLength maxLength "
    "minimum maximum exclusiveMinimum exclusiveMaximum multipleOf minItems maxItems uniqueItems "
    "minContains maxContains minProperties maxProperties dependentRequired contentEncoding "
    "contentMediaType"
)


def check_parameters(body: Json, traits: Traits, betas: Collection[str]) -> None:
    for name in ("temperature", "top_p", "top_k"):
        if name in body:
            raise Rejection(f"{name}: Extra inputs are not permitted")
    if body["max_tokens"] > MAX_OUTPUT_TOKENS:
        raise Rejection(
            f"max_tokens: {body['max_tokens']} > {MAX_OUTPUT_TOKENS}, which is the maximum "
            f"allowed number of output tokens for {body['model']}"
        )
    choice = (body.get("tool_choice") or {}).get("type")
    if choice in ("any", "tool") and not traits.takes_forced_tools:
        raise Rejection(f'tool_choice: type "{choice}" is not supported for this model')
    if body.get("thinking"):
        _check_thinking(body["thinking"], body["max_tokens"], traits, betas)
    _check_tools(body.get("tools", []), traits)
    output_format = (body.get("output_config") or {}).get("format")
    if output_format and traits.limits_strict_schemas:
        _check_keywords(output_format.get("schema"), "output_config.format.schema")


def _check_thinking(setting: Json, max_tokens: int, traits: Traits, betas: Collection[str]) -> None:
    kind = setting["type"]
    if kind not in traits.thinking_types:
        raise Rejection(f'"thinking.type.{kind}" is not supported for this model')
    if kind == "enabled" and not 1024 <= setting.get("budget_tokens", 0) < max_tokens:
        raise Rejection("thinking.budget_tokens: must be at least 1024, and below `max_tokens`")
    if setting.get("block_binding") and (kind == "disabled" or BINDING_BETA not in betas):
        raise Rejection(f"thinking.block_binding: needs thinking, and the beta {BINDING_BETA}")


def _check_tools(tools: list[Json], traits: Traits) -> None:
    if len({tool["name"] for tool in tools}) < len(tools):
        raise Rejection("tools: Tool names must be unique.")
    for index, tool in enumerate(tools):
        if not _TOOL_NAME.fullmatch(tool["name"]):
            raise Rejection(
                f"tools.{index}.custom.name: String should match pattern '^{_TOOL_NAME.pattern}$'"
            )
        if tool.get("type") not in (None, "custom"):
            continue
        path = f"tools.{index}.custom.input_schema"
        schema = tool.get("input_schema", {})
        if schema.get("type") != "object":
            raise Rejection(f"{path}.type: Input should be 'object'")
        if schema.keys() & {"oneOf", "anyOf", "allOf"}:
            raise Rejection(f"{path}: does not support oneOf, allOf, or anyOf at the top level")
        if tool.get("strict") and traits.limits_strict_schemas:
            _check_keywords(schema, path)


def _check_keywords(schema: object, path: str) -> None:
    if isinstance(schema, list):
        for each in schema:
            _check_keywords(each, path)
    elif isinstance(schema, dict):
        for keyword, value in schema.items():
            if keyword in _SCHEMA_MAPS and isinstance(value, dict):
                _check_keywords(list(value.values()), path)
            elif keyword in _SUBSCHEMAS.split():
                _check_keywords(value, path)
            elif keyword not in _PLAIN_KEYWORDS.split():
                raise Rejection(f"{path}: the keyword {keyword!r} is not supported")
