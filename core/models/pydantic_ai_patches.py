"""Patches of pydantic-ai's internals. `test_library_patches.py` fails if an upgrade breaks one."""

from copy import replace
from functools import lru_cache
from typing import Any

import msgspec
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.tools import ToolDefinition

from .registry import SUGGESTED_MODELS, ModelTarget


def install_schema_cache(model: Model, target: ModelTarget) -> None:
    """Make `model` adapt each tool schema for `target` once, and cache the result.

    pydantic-ai rewrites every schema for every request, which takes a quarter of the time to send one.
    """
    original_customize = model.customize_request_parameters

    @lru_cache(maxsize=1000)
    def adapt_schema(schema_json: bytes, tool_name: str) -> dict[str, Any]:
        simplified_schema = _strip_unsupported_constraints(target, msgspec.json.decode(schema_json))
        tool = ToolDefinition(name=tool_name, parameters_json_schema=simplified_schema, strict=False)
        return (
            original_customize(ModelRequestParameters(function_tools=[tool]))
            .function_tools[0]
            .parameters_json_schema
        )

    def adapt_parameters(parameters: ModelRequestParameters) -> ModelRequestParameters:
        tools = [
            replace(
                tool,
                parameters_json_schema=adapt_schema(
                    msgspec.json.encode(tool.parameters_json_schema), tool.name
                ),
            )
            for tool in parameters.function_tools
        ]
        return replace(parameters, function_tools=tools)

    model.customize_request_parameters = adapt_parameters  # type: ignore[method-assign,assignment]


def _strip_unsupported_constraints(target: ModelTarget, schema: Any) -> Any:
    """Return `schema` without the constraints that llama.cpp and Ollama cannot convert to a grammar.

    A tool's arguments are validated against the full schema before the tool runs.
    """
    if target.provider in SUGGESTED_MODELS or not isinstance(schema, dict | list):
        return schema
    if isinstance(schema, list):
        return [_strip_unsupported_constraints(target, item) for item in schema]
    return {
        key: _strip_unsupported_constraints(target, value)
        for key, value in schema.items()
        # A dict value is the schema of a property with that name, not a constraint.
        if key not in ("pattern", "maxLength", "maxItems") or isinstance(value, dict)
    }
