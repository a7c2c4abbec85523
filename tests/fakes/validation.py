"""The rules by which the strictest real providers reject a request."""

import base64
import json
import re
from functools import cache
from io import BytesIO
from itertools import pairwise

from jsonschema import Draft202012Validator, SchemaError
from PIL import Image

MAX_TOOL_COUNT = 128  # OpenAI
MAX_REQUEST_BYTES = 20_000_000  # Gemini
MAX_IMAGE_BASE64_BYTES = 5 * 1024 * 1024  # Anthropic
PREFIX_BINDING_MODEL_PATTERN = re.compile(r"claude-(opus|sonnet)-5-[56]")


class RequestValidator:
    """Checks requests, including that replayed thinking was sent to the same model and prefix."""

    def __init__(self):
        self._origins_by_thinking: dict[str, set[tuple[str, str]]] = {}

    def record_thinking(self, request, thinking):
        if thinking:
            origin = _get_thinking_origin(request, len(request.wire_messages))
            self._origins_by_thinking.setdefault(thinking, set()).add(origin)

    def find_request_error(self, request):
        """Return the reason why a real provider would reject `request`, or None."""
        if len(request.raw) > MAX_REQUEST_BYTES:
            return f"the request has {len(request.raw)} bytes"
        return (
            _find_tool_error(request)
            or _find_role_error(request)
            or _find_call_error(request)
            or _find_image_error(request)
            or self._find_content_error(request)
        )

    def _find_content_error(self, request):
        for index, message in enumerate(request.wire_messages):
            if message.role != "tool" and not (message.text.strip() or message.calls or message.image_count):
                return f"empty {message.role} message"
            if message.role == "assistant" and re.match(r"\s*<think", message.text):
                return "thinking replayed as text"
            origins = self._origins_by_thinking.get(message.thinking, ())
            if message.thinking and _get_thinking_origin(request, index) not in origins:
                return f"thinking that {request.model} did not write after this prefix"
        return None


def _get_thinking_origin(request, message_index):
    """Return the model of `request` and, if it binds thinking, everything before `message_index`."""
    if not PREFIX_BINDING_MODEL_PATTERN.search(request.model):
        return request.model, ""
    tools = [tool | {"cache_control": None} for tool in request.get("tools", ())]
    return request.model, json.dumps([request.system_prompt, tools, request.wire_messages[:message_index]])


def _find_tool_error(request):
    names = request.tool_names
    if len(names) > MAX_TOOL_COUNT:
        return f"{len(names)} tools, and the maximum is {MAX_TOOL_COUNT}"
    if len(set(names)) < len(names):
        return "tool names must be unique"
    for name, tool in zip(names, request.get("tools", ()), strict=True):
        schema = tool["function"].get("parameters", {}) if "function" in tool else tool["input_schema"]
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
            return f"invalid tool name {name!r}"
        if schema.get("type") != "object" or schema.keys() & {"anyOf", "oneOf", "allOf", "enum", "not"}:
            return f"the schema of {name} must have type object and no combinator at its root"
        if error := _find_schema_error(json.dumps(schema)):
            return f"invalid schema for {name}: {error}"
    return None


@cache
def _find_schema_error(schema_json):
    root = json.loads(schema_json)
    if "properties" not in root:  # OpenAI
        return "object schema missing properties"
    if not all(re.fullmatch(r"[A-Za-z0-9_.-]{1,64}", name) for name in root["properties"]):  # Anthropic
        return "a property key does not match the pattern"
    try:
        Draft202012Validator.check_schema(root)  # Anthropic
    except SchemaError as error:
        return error.message
    return next(_iter_subschema_errors(root, root.get("$defs", {}), ()), None)


def _iter_subschema_errors(schema, definitions, open_names):
    if not isinstance(schema, dict):
        return
    if "array" in schema.get("type", "") and "items" not in schema:  # OpenAI
        yield "array schema missing items"
    if re.search(r"\(\?<?[=!]", schema.get("pattern", "")):
        yield "regex lookaround is not supported"
    if "$ref" in schema:  # A server that compiles a grammar needs local definitions without a cycle.
        name = schema["$ref"].removeprefix("#/$defs/")
        if name not in definitions or name in open_names:
            yield f"cannot resolve {schema['$ref']}"
        else:
            yield from _iter_subschema_errors(definitions[name], definitions, (*open_names, name))
    children = [
        *schema.get("properties", {}).values(),
        schema.get("items"),
        schema.get("additionalProperties"),
    ]
    for keyword in ("anyOf", "oneOf", "allOf", "prefixItems"):
        children += schema.get(keyword, ())
    for child in children:
        yield from _iter_subschema_errors(child, definitions, open_names)


def _find_role_error(request):
    """Apply the rules of Mistral and of strict chat templates to the roles as they were sent."""
    roles = [message["role"] for message in request["messages"]]
    roles = roles[1:] if roles[:1] in (["system"], ["developer"]) else roles
    if roles[:1] != ["user"]:
        return "the first message must be a user's"
    if roles[-1] == "assistant":
        return "the last message must be a user's or a tool's"
    allowed_roles = {"user": ("assistant",), "assistant": ("user", "tool"), "tool": ("tool", "assistant")}
    for previous_role, role in pairwise(roles):
        if role not in allowed_roles[previous_role]:
            return f"Unexpected role '{role}' after role '{previous_role}'"
    return None


def _find_call_error(request):
    pending_call_ids, known_call_ids = set(), set()
    id_pattern = r"[A-Za-z0-9]{9}" if "mistral" in request.model else r"[A-Za-z0-9_-]{1,40}"
    for message in request.wire_messages:
        if message.role == "tool":
            if message.tool_call_id not in pending_call_ids:
                return f"tool result {message.tool_call_id} answers no open call"
            pending_call_ids.remove(message.tool_call_id)
        elif pending_call_ids:
            break
        for tool_call in message.calls:
            if tool_call.id in known_call_ids:
                return f"duplicate call id {tool_call.id}"
            if not re.fullmatch(id_pattern, tool_call.id):
                return f"invalid call id {tool_call.id}"
            known_call_ids.add(tool_call.id)
            pending_call_ids.add(tool_call.id)
    return f"tool calls with no result: {sorted(pending_call_ids)}" if pending_call_ids else None


def list_request_images(request):
    """Return the media type and the base64 data of each image in `request`."""

    def iter_images(content):
        for block in content if isinstance(content, list) else ():
            if block["type"] == "image":
                yield block["source"]["media_type"], block["source"]["data"]
            elif block["type"] == "image_url":
                yield tuple(block["image_url"]["url"].removeprefix("data:").split(";base64,"))
            else:
                yield from iter_images(block.get("content"))

    return [*iter_images(message.get("content")) for message in request["messages"]]


def _find_image_error(request):
    images = list_request_images(request)
    max_side_pixels = 2000 if len(images) > 20 else 8000  # Anthropic
    for media_type, data in images:
        if len(data) > MAX_IMAGE_BASE64_BYTES:
            return "image exceeds 5 MB maximum"
        try:
            with Image.open(BytesIO(base64.b64decode(data))) as image:
                image.load()
        except OSError:
            return "Could not process image"
        if image.get_format_mimetype() != media_type:
            return f"image does not match the media type {media_type}"
        if max(image.size) > max_side_pixels:
            return f"image dimensions exceed max allowed size: {max_side_pixels} pixels"
    return None
