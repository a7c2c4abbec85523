"""Plan an agent's tools and MCP servers. OpenClaw's chain of filters is reduced to one allow list."""

import re
from fnmatch import fnmatchcase
from typing import NamedTuple, Self

from ..config.agent import AgentConfig
from ..config.tools import MCP_SEPARATOR, TOOL_NAMES
from ..protocol.models import SECRET_PROVIDER
from .node import JsonNode
from .plan import AgentPlan, ImportPlan, SettingsTable, drop_none_values, get_first_not_none, normalize_id
from .policy import get_sandbox_mode
from .restrictions import list_disabled_tools
from .source import OpenclawState

# The OpenClaw list entries that match each muntin tool, in addition to the tool's own name.
_OPENCLAW_ENTRIES_BY_TOOL = {
    "read": ("group:fs",),
    "write": ("group:fs",),
    "edit": ("group:fs",),
    "exec": ("group:runtime", "bash"),
    "sessions_spawn": ("group:sessions",),
    "subagents": ("group:sessions",),
    "memory_search": ("group:memory",),
    "memory_save": ("group:fs", "write"),  # OpenClaw saves a memory by writing a file.
    "web_search": ("group:web",),
    "web_fetch": ("group:web",),
    "cron": ("group:automation", "automations"),
    "message": ("group:messaging",),
}
_MCP_GROUP_ENTRIES = ("group:plugins", "bundle-mcp")
_TOOL_PROFILES = {
    "minimal": [],
    "messaging": ["group:messaging", *_MCP_GROUP_ENTRIES],
    "coding": [
        "group:fs",
        "group:runtime",
        "group:sessions",
        "group:memory",
        "group:web",
        "cron",
        *_MCP_GROUP_ENTRIES,
    ],
    "full": ["*"],
}
_DEFAULT_SANDBOX_TOOLS = ["group:fs", "exec", "group:sessions"]


class OpenclawToolFilter(NamedTuple):
    """One allow list and deny list in OpenClaw's chain. A tool must pass every filter."""

    allow: list[str]
    deny: list[str]

    @classmethod
    def from_node(cls, node: JsonNode, default_allow: list[str]) -> Self:
        allow = get_first_not_none(node.get_strings("allow"), default_allow) + (
            node.get_strings("alsoAllow") or []
        )
        deny = node.get_strings("deny") or []
        return cls([entry.lower() for entry in allow], [entry.lower() for entry in deny])

    def allows_tool(self, tool_name: str) -> bool:
        names = (
            (tool_name, *_MCP_GROUP_ENTRIES)
            if MCP_SEPARATOR in tool_name
            else (tool_name, "group:openclaw", *_OPENCLAW_ENTRIES_BY_TOOL[tool_name])
        )
        is_allowed, is_denied = (
            any(entry in names or fnmatchcase(tool_name, entry) for entry in entries) for entries in self
        )
        return is_allowed and not is_denied


def plan_tools(source: OpenclawState, plan: ImportPlan, agent_plan: AgentPlan) -> None:
    agent_tools, global_tools = agent_plan.entry["tools"], source.config["tools"]
    profile = get_first_not_none(
        agent_tools.get_lowercase_string("profile"), global_tools.get_lowercase_string("profile"), "full"
    )
    if profile not in _TOOL_PROFILES:
        plan.report.stricter.append(
            f"{agent_plan.id} has the tool profile {profile}, which is unknown and allows nothing."
        )
    extra_entries = [
        entry.lower()
        for layer in (agent_tools, global_tools)
        for entry in layer.get_strings("alsoAllow") or ()
    ]
    filters = [
        OpenclawToolFilter(_TOOL_PROFILES.get(profile, []) + extra_entries, []),
        OpenclawToolFilter.from_node(global_tools, ["*"]),
        OpenclawToolFilter.from_node(agent_tools, ["*"]),
    ]
    if any(not tool_filter.allow for tool_filter in filters[1:]):
        plan.report.stricter.append(
            f"{agent_plan.id} has an empty allow list, which in muntin allows nothing."
        )
    for provider_node in _list_scoped_tables(agent_tools, global_tools, "byProvider"):
        provider_profile = provider_node.get_lowercase_string("profile") or "full"
        filters.append(OpenclawToolFilter(_TOOL_PROFILES.get(provider_profile, []), []))
        filters.append(OpenclawToolFilter.from_node(provider_node, ["*"]))
        plan.report.stricter.append(f"{provider_node} applies to {agent_plan.id} with every model.")
    for sender_node in _list_scoped_tables(agent_tools, global_tools, "toolsBySender"):
        filters.append(OpenclawToolFilter.from_node(sender_node, ["*"]))
        plan.report.stricter.append(f"{sender_node} applies to {agent_plan.id} for every sender.")
    sandbox_filter = OpenclawToolFilter.from_node(
        agent_tools["sandbox"]["tools"] or global_tools["sandbox"]["tools"], _DEFAULT_SANDBOX_TOOLS
    )
    mode = get_sandbox_mode(agent_plan)
    enabled_tools = _OPENCLAW_ENTRIES_BY_TOOL.keys() - list_disabled_tools(source, plan, agent_plan)
    candidates = [tool_name for tool_name in TOOL_NAMES if tool_name in enabled_tools]
    if mode == "all":
        filters.append(sandbox_filter)
    subagent_filters = [
        OpenclawToolFilter.from_node(layer["subagents"]["tools"], ["*"])
        for layer in (global_tools, agent_tools, *agent_plan.get_layers())
    ]
    if mode == "non-main":
        subagent_filters.append(sandbox_filter)
    server_patterns, excluded_patterns = _plan_mcp_servers(source, plan, agent_plan)
    mcp_entries = [
        entry
        for tool_filter in filters + subagent_filters
        for entry in tool_filter.allow
        if MCP_SEPARATOR in entry
    ]
    candidates += server_patterns + [
        name for name in mcp_entries if any(fnmatchcase(name, pattern) for pattern in server_patterns)
    ]
    tool_settings = _apply_filters(candidates, filters, excluded_patterns)
    agent_plan.settings["tools"] = agent_plan.settings.get("tools", {}) | tool_settings
    if (
        subagent_tool_settings := _apply_filters(candidates, filters + subagent_filters, excluded_patterns)
    ) != tool_settings:
        agent_plan.settings.setdefault("subagents", {})["tools"] = subagent_tool_settings
    if mode == "non-main":  # guests' sessions were sandboxed
        guest_tools = list(filter(sandbox_filter.allows_tool, ("memory_search", "memory_save", "web_search")))
        agent_plan.sandboxed_tools = list(filter(sandbox_filter.allows_tool, tool_settings["allow"]))
        agent_plan.settings["guests"] = {"tools": {"allow": guest_tools}}
    docker_networks = [layer.get_string("network") for layer in agent_plan.get_layers("sandbox", "docker")]
    if mode == "all" and not any(docker_networks) and "web_fetch" not in tool_settings["allow"]:
        agent_plan.settings["sandbox"]["network"] = "none"  # the default of OpenClaw's containers
    plan.report.stricter.append(
        "Groups, and senders who are not the owner, get only the guests' tools and budget."
    )


def _list_scoped_tables(agent_tools: JsonNode, global_tools: JsonNode, key: str) -> list[JsonNode]:
    """Return the filters under `key`, each of which OpenClaw applies to one provider or sender only."""
    return [node for layer in (agent_tools, global_tools) for node in layer[key].get_children().values()]


def _apply_filters(
    candidates: list[str], filters: list[OpenclawToolFilter], excluded_patterns: list[str]
) -> SettingsTable:
    allow = [
        tool_name
        for tool_name in dict.fromkeys(candidates)
        if all(tool_filter.allows_tool(tool_name) for tool_filter in filters)
    ]
    # An MCP server's tools are not known yet, so every deny entry that could match one is kept.
    entries = [
        entry
        for tool_filter in filters
        for entry in tool_filter.deny
        if MCP_SEPARATOR in entry or "*" in entry
    ]
    denied = [
        entry if MCP_SEPARATOR in entry else f"*{MCP_SEPARATOR}{entry}" for entry in entries
    ] + excluded_patterns
    has_mcp_tools = any(MCP_SEPARATOR in tool_name for tool_name in allow)
    return drop_none_values({"allow": allow, "deny": denied if has_mcp_tools and denied else None})


def _plan_mcp_servers(
    source: OpenclawState, plan: ImportPlan, agent_plan: AgentPlan
) -> tuple[list[str], list[str]]:
    """Add the MCP servers to `agent_plan`. Return the globs of their included and excluded tools."""
    server_patterns, excluded_patterns = [], []
    for raw_name, node in source.config["mcp"]["servers"].get_children().items():
        server_name, timeout_ms = normalize_id(raw_name), node.get_number("requestTimeoutMs")
        include, exclude = (node["toolFilter"].get_strings(key) for key in ("include", "exclude"))
        secrets: dict[tuple[str, str], str] = {}
        server_settings = {
            "command": node.get_string("command"),
            "args": node.get_strings("args") or None,
            "url": node.get_string("url"),
            "env": _extract_secret_references(source, plan, server_name, node["env"], secrets),
            "headers": _extract_secret_references(source, plan, server_name, node["headers"], secrets),
            "timeout": timeout_ms / 1000 if timeout_ms else None,
            "enabled": node.get_bool("enabled"),
        }
        # muntin expands these variables from the agent's named secrets.
        url_variable_names = re.findall(r"\$\{(\w+)\}", str(server_settings["url"]))
        secrets |= {
            (SECRET_PROVIDER, variable_name): source.env[variable_name]
            for variable_name in url_variable_names
            if source.env.get(variable_name)
        }
        if "${" in str(server_settings["args"]):
            plan.report.skipped.append(f"{node}.args: variables are not expanded. Move them to env.")
        if "sse" in (node.get_lowercase_string("transport"), node.get_lowercase_string("type")):
            plan.report.skipped.append(f"{node}: muntin supports stdio and streamable HTTP, and not SSE.")
        elif plan.validate_or_skip(
            AgentConfig, {"mcp": {server_name: drop_none_values(server_settings)}}, node
        ):
            agent_plan.settings.setdefault("mcp", {})[server_name] = drop_none_values(server_settings)
            agent_plan.keys |= secrets
            server_patterns += [
                f"{server_name}{MCP_SEPARATOR}{tool_name.lower()}"
                for tool_name in get_first_not_none(include, ["*"])
            ]
            excluded_patterns += [
                f"{server_name}{MCP_SEPARATOR}{tool_name.lower()}" for tool_name in exclude or ()
            ]
            if server_settings["command"]:
                plan.report.stricter.append(
                    f"The MCP server {server_name} runs in a container, with only its own env."
                )
    return server_patterns, excluded_patterns


def _extract_secret_references(
    source: OpenclawState,
    plan: ImportPlan,
    server_name: str,
    values: JsonNode,
    secrets: dict[tuple[str, str], str],
) -> dict[str, str]:
    """Add each of `values` to `secrets`, since any may be secret, and return references for the config."""
    references = {}
    for key in values.list_keys():
        secret_name = re.sub(r"\W", "_", f"{server_name}_{key}", flags=re.ASCII).upper()
        if value := source.resolve_secret(values.get_raw(key)):
            secrets[SECRET_PROVIDER, secret_name] = value
            references[key] = f"${{{secret_name}}}"
        else:
            plan.report.skipped.append(f"{values}.{key}: its value is not stored in the state directory.")
    return references


def list_allowed_tools(allow: list[str]) -> tuple[str, ...]:
    """Return the muntin tool names that the OpenClaw list `allow` covers."""
    entries = [entry.lower() for entry in allow]
    return (
        *filter(OpenclawToolFilter(entries, []).allows_tool, _OPENCLAW_ENTRIES_BY_TOOL),
        *(entry for entry in entries if MCP_SEPARATOR in entry),
    )
