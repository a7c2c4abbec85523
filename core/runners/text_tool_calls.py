"""Detection of a tool call that a model wrote as text, because its server did not parse the call."""

import re

_CODE_PATTERN = re.compile(r"```.*?```|`[^`\n]*`", re.DOTALL)
_CALL_MARKUP_PATTERN = re.compile(
    r"<(?:tool_call|function_calls?|tool_use)>\s*(?:[{\[<]|[\w.-]+\s*[<({])"
    r"|<function=[\w.-]+>|<invoke name=\"|\[TOOL_CALLS\]\s*(?:\[|\w+[\[{])"
    r"|<\|python_tag\|>|<.tool.calls?.(?:section.)?begin.>"
)
_JSON_CALL_PATTERN = re.compile(
    r'\s*(?:```\w*\s*)?\[?\s*\{\s*"name"\s*:\s*"([\w-]+)"\s*,\s*"(?:arguments|parameters)"\s*:'
)


def contains_call_markup(text: str) -> bool:
    """Return whether `text` has a chat template's tool call markup outside Markdown code."""
    return bool(
        _CALL_MARKUP_PATTERN.search(text) and _CALL_MARKUP_PATTERN.search(_CODE_PATTERN.sub("", text))
    )


def find_json_call_name(text: str) -> str | None:
    """Return the tool's name if `text` starts with a JSON object that has the shape of a tool call."""
    return call_match[1] if (call_match := _JSON_CALL_PATTERN.match(text)) else None
