"""The invariant that an import never loosens: a restriction with no exact counterpart closes its subject."""

from collections.abc import Iterator
from pathlib import Path

from ..boxes.workspace import read_confined_text
from .node import JsonNode
from .plan import AgentPlan, ImportPlan, get_first_not_none
from .policy import resolve_exec_policy
from .source import OpenclawState

# Maps a table of OpenClaw's config, at the top level or in an agent, to the tools that it controls.
_TOOLS_BY_TABLE = frozendict(
    {
        "tools.web": ("web_search", "web_fetch"),
        "tools.web.search": ("web_search",),
        "tools.web.fetch": ("web_fetch",),
        "tools.fs": ("read", "write", "edit"),
        "tools.exec": ("exec",),
        "tools.message": ("message",),
        "tools.message.crossContext": ("message",),
        "tools.message.actions": ("message",),
        "memorySearch": ("memory_search",),
        "memory.search": ("memory_search",),
        "cron": ("cron",),
    }
)
_RESTRICTION_KEY_PREFIXES = ("allow", "deny", "block", "exclude")
_RESTRICTION_KEY_SUFFIXES = ("allowlist", "policy", "only")
_CHAT_RESTRICTION_KEYS = ("allowFrom", "users", "tools", "toolsBySender", "skills")


def list_disabled_tools(source: OpenclawState, plan: ImportPlan, agent_plan: AgentPlan) -> list[str]:
    """Return and report the tools that a setting outside the allow and deny lists disables or limits."""
    disabled_tools: list[str] = []
    for table_name, tool_names in _TOOLS_BY_TABLE.items():
        key_path = table_name.split(".")
        global_layer = source.config
        for key in key_path:
            global_layer = global_layer[key]
        layers = [*agent_plan.get_layers(*key_path), global_layer]
        limiting_keys = [f"{layer}.{key}" for layer in layers for key in _iter_limiting_keys(layer)]
        if get_first_not_none(*(layer.get_bool("enabled") for layer in layers)) is False:
            reason = f"{table_name}.enabled is false"
        elif table_name == "tools.exec" and resolve_exec_policy(source, agent_plan) == "deny":
            reason = "OpenClaw denied commands that no allowlist has, and muntin has no such list"
        elif limiting_keys:
            reason = f"muntin has no counterpart for the limit in {limiting_keys[0]}"
        else:
            continue
        disabled_tools += tool_names
        plan.report.stricter.append(f"{agent_plan.id} does not get {' or '.join(tool_names)}: {reason}.")
    return disabled_tools


def _iter_limiting_keys(node: JsonNode) -> Iterator[str]:
    """Yield the keys of `node` that narrow its subject, such as `allowedDomains` or `allowX: false`."""
    for key in node.list_keys():
        if key.lower().startswith(_RESTRICTION_KEY_PREFIXES) or key.lower().endswith(
            _RESTRICTION_KEY_SUFFIXES
        ):
            value = node.get_raw(key)
            if isinstance(value, dict):
                yield from (f"{key}.{name}" for name in value if isinstance(value[name], list))
            elif isinstance(value, list) or value is (not key.lower().startswith("allow")):
                yield key


def is_chat_restricted(rule: JsonNode) -> bool:
    """Return whether `rule`, for a chat or topic, disables it or limits its senders or tools."""
    return (
        any(rule.get_raw(key) not in (None, {}) for key in _CHAT_RESTRICTION_KEYS)
        or False in (rule.get_bool("enabled"), rule.get_bool("allow"))
        or rule.get_lowercase_string("groupPolicy") not in (None, "open")
        or any(map(is_chat_restricted, rule["topics"].get_children().values()))
    )


def plan_skills(source: OpenclawState, agent_plan: AgentPlan) -> None:
    """Record the skills that OpenClaw disables, and the agent's own list of skills if it has one."""
    entries = source.config["skills"]["entries"].get_children()
    agent_plan.disabled_skills = {
        name.lower() for name, entry in entries.items() if entry.get_bool("enabled") is False
    }
    agent_plan.allowed_skills = get_first_not_none(
        *(layer.get_strings("skills") for layer in agent_plan.get_layers())
    )


def list_excluded_skills(agent_plan: AgentPlan, files: dict[Path, Path]) -> list[Path]:
    """Return the directory of each skill in `files`, by relative path, that `agent_plan` must not get."""
    allowed_names = (
        None if agent_plan.allowed_skills is None else set(map(str.lower, agent_plan.allowed_skills))
    )
    excluded_directories = []
    for relative_path, path in files.items():
        if "skills" not in relative_path.parts[:2]:
            continue
        if relative_path.name.lower() == "skill.md":
            directory, skill_file = relative_path.parent, path.resolve()
        elif (path / "SKILL.md").is_file():  # a link to a skill's directory
            directory, skill_file = relative_path, (path / "SKILL.md").resolve()
        else:
            continue
        header_lines = read_confined_text(skill_file.parent, skill_file.name, 4096).lower().splitlines()
        declared_names = [line[5:].strip(" \t\"'") for line in header_lines if line.startswith("name:")]
        names = {directory.name.lower(), *declared_names[:1]}
        if names & agent_plan.disabled_skills or (allowed_names is not None and not names & allowed_names):
            excluded_directories.append(directory)
    return excluded_directories
