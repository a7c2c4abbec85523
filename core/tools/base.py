"""The interface of a tool. `ToolExecutor` calls `plan_action`, `prepare_environment` and `run` in order."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cache
from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator

from ..models.conversation import ToolSchema
from ..policy.action import ToolAction
from ..protocol.events import FileView, ImageAttachment
from ..sessions.session import Session

GATEWAY_LOCATION = "gateway"


class ToolArguments(BaseModel):
    """The base of argument models. An unknown argument is rejected, never ignored."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _drop_null_arguments(cls, raw_arguments: object) -> object:
        """Remove known arguments that are null, which some models send for each unused argument."""
        if not isinstance(raw_arguments, dict):
            return raw_arguments
        return {
            key: value
            for key, value in raw_arguments.items()
            if value is not None or key not in cls.model_fields
        }


@dataclass(frozen=True, slots=True)
class ToolOutput:
    """The result of `BaseTool.run`."""

    output: str
    failed: bool = False
    diff: str = ""  # a unified diff, for display only
    untrusted: bool = (
        False  # `output` contains text from the web, an MCP server or someone other than the owner
    )
    images: tuple[ImageAttachment, ...] = ()
    refusals: tuple[str, ...] = ()  # what muntin denied to the call, which clients always display
    file_view: FileView | None = None


@dataclass(frozen=True, slots=True)
class ToolContext:
    """Identifies one tool call. A tool receives its services through its constructor."""

    session: Session
    call_id: str


class BaseTool[ArgumentsT: ToolArguments](ABC):
    """A tool. A `MuntinError` from any step becomes the call's failed result, which the model reads."""

    name: str
    description: str  # sent with every request, so keep it short
    arguments_model: type[ArgumentsT]

    def build_schema(self, session: Session) -> ToolSchema:
        """Return the schema for the model. It must be constant within `session`, or prompt caches miss."""
        return ToolSchema(self.name, self.description, _build_parameters_schema(self.arguments_model))

    async def plan_action(self, context: ToolContext, arguments: ArgumentsT) -> ToolAction:
        """Describe what the call would do. This runs before the gate, so it must have no side effects."""
        return ToolAction(self.name)

    async def prepare_environment(self, context: ToolContext, arguments: ArgumentsT) -> str:
        """Start the environment of an authorized call, and return its label for `ToolStartedEvent`."""
        return GATEWAY_LOCATION

    @abstractmethod
    async def run(self, context: ToolContext, arguments: ArgumentsT) -> ToolOutput:
        """Execute the call, at most once per `context.call_id`. If cancelled, stop the work and re-raise."""


@cache
def _build_parameters_schema(arguments_model: type[ToolArguments]) -> dict[str, Any]:
    schema = arguments_model.model_json_schema()
    return _compact_schema({**schema, "description": None}, schema.get("$defs", {}))


def _compact_schema(schema: dict[str, Any], definitions: dict[str, Any]) -> dict[str, Any]:
    """Return `schema` without titles, references and null variants.

    They cost tokens, and some providers reject them. `definitions` resolves each `$ref`.
    """
    variants = [variant for variant in schema.get("anyOf", ()) if variant != {"type": "null"}]
    if len(variants) == 1:
        schema = variants[0] | schema | {"anyOf": None}
    elif variants:
        schema = schema | {"anyOf": [_compact_schema(variant, definitions) for variant in variants]}
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]] | schema
    compacted = {
        key: value for key, value in schema.items() if key not in _OMITTED_SCHEMA_KEYS and value is not None
    }
    if compacted.get("default") in (False, "", []):
        del compacted["default"]
    if compacted.get("minimum") == 0:  # every such argument is a count or a duration
        del compacted["minimum"]
    if "properties" in compacted:
        compacted["properties"] = {
            name: _compact_schema(property_schema, definitions)
            for name, property_schema in compacted["properties"].items()
        }
    if "items" in compacted:
        compacted["items"] = _compact_schema(compacted["items"], definitions)
    return compacted


_OMITTED_SCHEMA_KEYS = {
    "title",
    "$defs",
    "$ref",
    "additionalProperties",
    "minLength",
    "maxLength",
    "exclusiveMinimum",
}
