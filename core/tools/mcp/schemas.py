"""Conversion of a server's tool definitions to a form that the SDK and every provider accept."""

import json
import re
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

from jsonschema import Draft202012Validator, SchemaError

type JsonObject = dict[str, Any]

MAX_INLINED_SCHEMA_COUNT = 10_000  # For some models, pydantic-ai replaces each $ref with its target.

_COMBINATORS = ("allOf", "anyOf", "oneOf")
_ROOT_KEYWORDS = ("description", "additionalProperties", "patternProperties")
# Omitting one of these only widens a schema. Some provider rejects each, or cannot follow a $ref inside it.
_OMITTED_KEYWORDS = frozenset(
    {"$schema", "$id", "$defs", "definitions", "$dynamicRef", "$recursiveRef", "$ref", "not", "if", "then"}
    | {"else", "contains", "propertyNames", "patternProperties", "dependencies", "dependentSchemas"}
    | {"additionalItems", "unevaluatedItems", "unevaluatedProperties", "contentSchema", "pattern"}
)
_JSON_TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")


def normalize_tool_definition(definition: object) -> JsonObject:
    """Return the fields of `definition` that muntin uses, or raise `ValueError` with the reason.

    The returned input schema is valid JSON Schema 2020-12 with a plain object at its root. It may accept more
    than the original, since the server validates the arguments. No definition that passes through here can
    make the SDK reject the tool list or a provider reject a request.
    """
    if not (isinstance(definition, dict) and isinstance(definition.get("name"), str) and definition["name"]):
        raise ValueError("it has no name")
    description, hints = definition.get("description"), definition.get("annotations")
    try:
        input_schema = _normalize_input_schema(json.dumps(definition.get("inputSchema") or {}))
    except RecursionError:
        raise ValueError("its input schema is nested too deeply") from None
    except (SchemaError, TypeError, AttributeError) as error:
        raise ValueError(f"its input schema is invalid: {getattr(error, 'message', error)}"[:200]) from None
    return {
        "name": definition["name"],
        "description": description if isinstance(description, str) else "",
        "inputSchema": input_schema,
        "annotations": {
            name: hints.get(name) is True
            for name in ("destructiveHint", "readOnlyHint")
            if isinstance(hints, dict)
        },
    }


@lru_cache(maxsize=1000)
def _normalize_input_schema(schema_json: str) -> JsonObject:
    root = json.loads(schema_json)
    if not isinstance(root, dict) or "object" not in _list_types(root.get("type") or "object"):
        raise ValueError("its input schema does not describe an object")
    properties, required_names = _fold_variants(root, root)
    folded_schema = {key: root[key] for key in _ROOT_KEYWORDS if key in root} | {"properties": properties}
    if required_names:
        folded_schema["required"] = required_names
    converter = _SchemaConverter(root)
    schema = converter.convert_schema(folded_schema) | {"type": "object"}
    if converter.definitions:
        schema["$defs"] = converter.definitions
    Draft202012Validator.check_schema(schema)
    return schema


def _fold_variants(schema: JsonObject, root: JsonObject) -> tuple[JsonObject, list[str]]:
    """Return the properties of `schema` and of all its variants, and the names that are always required."""
    properties = dict(schema.get("properties") or {})
    required = schema.get("required")
    required_names = list(required) if isinstance(required, list) else []
    variants_by_keyword = {keyword: list(schema.get(keyword) or ()) for keyword in _COMBINATORS}
    variants_by_keyword["allOf"].append(_find_reference_target(schema.get("$ref"), root))
    for keyword, variants in variants_by_keyword.items():
        folded_variants = [_fold_variants(variant, root) for variant in variants if isinstance(variant, dict)]
        for variant_properties, variant_required in folded_variants:
            for name, property_schema in variant_properties.items():
                properties[name] = _merge_alternatives(properties.get(name), property_schema)
            required_names += (
                name
                for name in variant_required
                if keyword == "allOf" or all(name in names for _, names in folded_variants)
            )
    return properties, [name for name in dict.fromkeys(required_names) if name in properties]


def _merge_alternatives(existing: Any, addition: Any) -> Any:
    if existing is None or existing == addition:
        return addition
    alternatives = (
        existing["anyOf"] if isinstance(existing, dict) and [*existing] == ["anyOf"] else [existing]
    )
    return {"anyOf": alternatives if addition in alternatives else [*alternatives, addition]}


class _SchemaConverter:
    """Converts the subschemas of `root`. Each remaining $ref names one of `definitions`, without a cycle."""

    def __init__(self, root: JsonObject) -> None:
        self.definitions: JsonObject = {}
        self._root = root
        self._open_references = {"#"}
        self._name_and_size_by_reference: dict[str, tuple[str, int]] = {}
        self._inlined_schema_count = 0

    def convert_schema(self, schema: Any) -> JsonObject:
        """Return `schema` without the constructs of older drafts and those that providers reject."""
        self._add_inlined_size(1)
        if not isinstance(schema, dict):
            return {}
        converted: JsonObject = {}
        for keyword, value in schema.items():
            if _is_unusable_keyword(keyword, value):
                continue
            if keyword == "properties":
                converted[keyword] = {name: self.convert_schema(item) for name, item in value.items()}
            elif keyword in (*_COMBINATORS, "prefixItems"):
                converted[keyword] = [self.convert_schema(item) for item in value]
            elif keyword == "items":
                converted[keyword] = self.convert_schema(
                    {"anyOf": value} if isinstance(value, list) else value
                )
            elif keyword == "additionalProperties" and isinstance(value, dict):
                converted[keyword] = self.convert_schema(value)
            else:
                converted[keyword] = value
        if schema.get("patternProperties"):
            converted.pop("additionalProperties", None)
        if "array" in _list_types(converted.get("type")):
            converted.setdefault("items", {})
        if pattern := schema.get("pattern"):  # Each provider accepts another dialect of regular expressions.
            _extend_description(converted, f"Must match {pattern}")
        if isinstance(reference := schema.get("$ref"), str):
            if reference in self._open_references:
                _extend_description(converted, f"Recursive: has the schema of the enclosing {reference}")
            elif (target := _find_reference_target(reference, self._root)) is not None:
                converted["$ref"] = f"#/$defs/{self._add_definition(reference, target)}"
        return converted

    def _add_definition(self, reference: str, target: Any) -> str:
        """Add `target` to `definitions` unless `reference` is already there, and return its name."""
        if reference in self._name_and_size_by_reference:
            name, size = self._name_and_size_by_reference[reference]
            self._add_inlined_size(size)
            return name
        previous_count = self._inlined_schema_count
        self._open_references.add(reference)
        definition = self.convert_schema(target)
        self._open_references.remove(reference)
        name = re.sub(r"\W", "_", reference.rpartition("/")[2], flags=re.ASCII)
        while not name or name in self.definitions:
            name += "_"
        self.definitions[name] = definition
        self._name_and_size_by_reference[reference] = name, self._inlined_schema_count - previous_count
        return name

    def _add_inlined_size(self, schema_count: int) -> None:
        self._inlined_schema_count += schema_count
        if self._inlined_schema_count > MAX_INLINED_SCHEMA_COUNT:
            raise ValueError(f"its input schema expands to over {MAX_INLINED_SCHEMA_COUNT:,} subschemas")


def _extend_description(schema: JsonObject, remark: str) -> None:
    schema["description"] = f"{schema.get('description', '')} ({remark})".strip()


def _is_unusable_keyword(keyword: str, value: object) -> bool:
    match keyword:
        case "type":
            return any(type_name not in _JSON_TYPES for type_name in _list_types(value))
        case "required" | "exclusiveMinimum" | "exclusiveMaximum":
            return value is None or isinstance(value, bool)
        case "allOf" | "anyOf" | "oneOf" | "prefixItems" | "enum":
            return not value
    return keyword in _OMITTED_KEYWORDS or (value is None and keyword not in ("default", "const"))


def _list_types(type_value: object) -> list[object]:
    return type_value if isinstance(type_value, list) else [type_value]


def _find_reference_target(reference: object, root: JsonObject) -> Any:
    """Return the schema that the JSON pointer `reference` names inside `root`, or None."""
    if not (isinstance(reference, str) and reference.startswith("#/")):
        return None
    target: Any = root
    for segment in unquote(reference).split("/")[1:]:
        key = segment.replace("~1", "/").replace("~0", "~")
        if isinstance(target, list):
            target = {str(index): item for index, item in enumerate(target)}
        target = target.get(key) if isinstance(target, dict) else None
    return target
