"""The `tools` table, and the tool names and groups that it accepts."""

import json
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from .loader import ConfigSection, format_suggestion

ConfirmMode = Literal["always", "changes", "risky", "never"]

MCP_SEPARATOR = "__"
TOOL_GROUPS = {
    "group:fs": ("read", "write", "edit"),
    "group:sessions": ("sessions_spawn", "subagents"),
    "group:memory": ("memory_search", "memory_save"),
    "group:web": ("web_search", "web_fetch"),
    "group:mcp": (f"*{MCP_SEPARATOR}*",),
}
TOOL_NAMES = (
    *(name for group, names in TOOL_GROUPS.items() if group != "group:mcp" for name in names),
    "exec",
    "process",
    "cron",
    "message",
    "update_plan",
    "ask_user",
)


def find_matching_entry(tool_name: str, entries: Iterable[str]) -> str | None:
    """Return the first of `entries` that matches `tool_name`. An entry for `exec` also matches `process`."""
    tool_names = ("process", "exec") if tool_name == "process" else (tool_name.lower(),)
    for entry in entries:
        if any(
            fnmatchcase(name, pattern) for pattern in TOOL_GROUPS.get(entry, (entry,)) for name in tool_names
        ):
            return entry
    return None


def parse_tool_entry(raw_entry: str) -> str:
    """Normalize `raw_entry`, a tool name, group or glob.

    Raise `ValueError` if it matches no tool, because in a deny list it would silently deny nothing.
    """
    parts = raw_entry.replace(",", " ").split()
    if "," in raw_entry or (MCP_SEPARATOR in raw_entry and len(parts) > 1):
        raise ValueError(f"{raw_entry!r} is not one tool. Write several as a list: {json.dumps(parts)}")
    entry = "".join(parts).lower()
    if MCP_SEPARATOR not in entry:
        entry = entry.replace("-", "_")
        if entry not in TOOL_GROUPS and not any(
            find_matching_entry(tool_name, [entry]) for tool_name in TOOL_NAMES
        ):
            raise ValueError(
                f"there is no tool {raw_entry!r}. {format_suggestion(entry, [*TOOL_NAMES, *TOOL_GROUPS])}"
            )
    return entry


ToolEntries = tuple[Annotated[str, AfterValidator(parse_tool_entry)], ...]


class ToolFilterConfig(ConfigSection):
    allow: ToolEntries = Field(("*",), description="Tools, groups and globs to offer. Empty allows none.")
    deny: ToolEntries = Field((), description="Tools, groups and globs to refuse, even if allowed.")


class ToolsConfig(ToolFilterConfig):
    allow: ToolEntries = Field(
        (
            "group:fs",
            "exec",
            "group:sessions",
            "group:memory",
            "group:web",
            "group:mcp",
            "cron",
            "update_plan",
            "ask_user",
        ),
        description="Tools, groups and globs to offer. Empty allows none.",
    )
    elevated: ToolEntries = Field(
        ("exec",), description="Tools that may ask to run on the host, in the owner's main session only."
    )
    confirm: ConfirmMode = Field("changes", description="Which calls ask first.")


class GuestToolsConfig(ToolFilterConfig):
    allow: ToolEntries = Field(
        ("group:memory", "web_search"), description="The agent's tools that guests may use too."
    )
