"""Plan an agent's thinking level, session scope, sandbox, confirms and sub-agents."""

from typing import Literal

from pydantic import ValidationError

from ..config.agent import AgentConfig
from ..config.loader import format_validation_error
from ..errors import MuntinError
from .node import JsonNode
from .plan import AgentPlan, ImportPlan, SettingsTable, drop_none_values, get_first_not_none, normalize_id
from .source import OpenclawState

_THINKING_LEVEL_ALIASES = {"xhigh": "max", "ultra": "max", "adaptive": "medium"}


def convert_thinking_level(raw_level: str | None) -> str | None:
    return raw_level and _THINKING_LEVEL_ALIASES.get(raw_level, raw_level)


def get_sandbox_mode(agent_plan: AgentPlan) -> str | None:
    mode: str | None = get_first_not_none(
        *(layer.get_lowercase_string("mode") for layer in agent_plan.get_layers("sandbox"))
    )
    return "off" if mode == "false" else mode


def _load_exec_layers(source: OpenclawState, agent_plan: AgentPlan) -> list[JsonNode]:
    """Return every table that configures whether commands may run and whether they need a confirm."""
    stored_approvals = source.query_json_nodes(
        source.database_path, "exec_approvals_config", "SELECT raw_json FROM exec_approvals_config"
    )
    approvals = (
        stored_approvals[0]
        if stored_approvals
        else source.load_json_store(source.directory / "exec-approvals.json")
    )
    return [
        agent_plan.entry["tools"]["exec"],
        source.config["tools"]["exec"],
        approvals["agents"][agent_plan.id],
        approvals["agents"]["*"],
        approvals["defaults"],
    ]


def resolve_exec_policy(source: OpenclawState, agent_plan: AgentPlan) -> Literal["deny", "ask", "allow"]:
    """Return what OpenClaw's strictest layer does with a command that no allowlist has."""
    layers = _load_exec_layers(source, agent_plan)
    modes = {layer.get_lowercase_string(key) for layer in layers for key in ("security", "mode")}
    ask_modes = {layer.get_lowercase_string("ask") for layer in layers} - {None}
    modes -= {None, "full"}
    is_miss_confirmed = ask_modes and ask_modes <= {"on-miss", "always"}
    if is_miss_confirmed and all(layer.get_lowercase_string("mode") != "allowlist" for layer in layers):
        modes.discard("allowlist")
    if modes - {"ask", "auto"}:
        return "deny"
    has_allowlist = any(layer.get_raw("allowlist") for layer in layers)
    return "ask" if modes or ask_modes - {"off", "false"} or has_allowlist else "allow"


def plan_policy(source: OpenclawState, plan: ImportPlan, agent_plan: AgentPlan) -> None:
    """Copy OpenClaw's explicit settings. Where its default is more permissive, use muntin's default."""
    stricter_notes, mode = plan.report.stricter, get_sandbox_mode(agent_plan)
    dm_scope = source.config["session"].get_lowercase_string("dmScope")
    if mode is None:
        stricter_notes.append(
            f"{agent_plan.id} runs its tools in a container, where it ran them on the host."
        )
    if dm_scope is None:
        stricter_notes.append(
            "Only the owner's direct messages go to the main session. Other senders each get their own."
        )
    # In the mode "changes", a read-only command would run without a confirm.
    should_always_confirm = resolve_exec_policy(source, agent_plan) == "ask"
    stricter_notes.append(
        f"Every call of {agent_plan.id} asks first, since OpenClaw asked about commands. "
        "Exec allowlists are not imported: allow each command at its confirm."
        if should_always_confirm
        else "Calls that change anything ask first."
    )
    elevated_flags = [
        layer["tools"]["elevated"].get_bool("enabled") for layer in (agent_plan.entry, source.config)
    ]
    elevated_default = get_first_not_none(
        *(layer.get_lowercase_string("elevatedDefault") for layer in agent_plan.get_layers())
    )
    if elevated_default in ("off", "false"):
        elevated_flags.append(False)
        stricter_notes.append(f"{agent_plan.id} cannot ask to run on the host: elevatedDefault is off.")
    workspace_access = get_first_not_none(
        *(layer.get_lowercase_string("workspaceAccess") for layer in agent_plan.get_layers("sandbox"))
    )
    if mode == "non-main" and workspace_access != "rw":
        stricter_notes.append(
            f"sandbox.workspace_access, which is {workspace_access or 'none'}, "
            f"also applies to {agent_plan.id}'s main session."
        )
    network = get_first_not_none(
        *(layer.get_lowercase_string("network") for layer in agent_plan.get_layers("sandbox", "docker"))
    )
    settings: SettingsTable = {
        "thinking": convert_thinking_level(
            get_first_not_none(
                *(layer.get_lowercase_string("thinkingDefault") for layer in agent_plan.get_layers())
            )
        ),
        "dm_scope": dm_scope or "owner",
        "sandbox": {
            "mode": mode or "all",
            "workspace_access": "rw" if mode in (None, "off") else workspace_access or "none",
            "network": "none" if network == "none" else "ask",
        },
        "tools": {
            "confirm": "always" if should_always_confirm else "changes",
            "elevated": [] if False in elevated_flags else None,
        },
        "subagents": _build_subagent_settings(plan, agent_plan),
    }
    try:
        AgentConfig.model_validate(drop_none_values(settings))
    except ValidationError as error:
        # Not skipped, because muntin's default may be more permissive than the intended value.
        raise MuntinError(
            f"{source.config.source_name}, for {agent_plan.id}: {format_validation_error(error)}"
        ) from None
    agent_plan.settings |= drop_none_values(settings)


def _build_subagent_settings(plan: ImportPlan, agent_plan: AgentPlan) -> SettingsTable:
    layers = agent_plan.get_layers("subagents")
    max_concurrent, max_children, max_depth, timeout_seconds = (
        get_first_not_none(*(layer.get_number(key) for layer in layers))
        for key in ("maxConcurrent", "maxChildrenPerAgent", "maxSpawnDepth", "runTimeoutSeconds")
    )
    configured_ids = get_first_not_none(*(layer.get_strings("allowAgents") for layer in layers)) or []
    allowed_ids = [
        agent_id
        for agent_id in plan.agents
        if agent_id != agent_plan.id
        and ("*" in configured_ids or agent_id in map(normalize_id, set(configured_ids) - {"*"}))
    ]
    return {
        "max_concurrent": min(map(int, filter(None, (max_concurrent, max_children))), default=None),
        "max_depth": None if max_depth is None else int(max_depth),
        "timeout": timeout_seconds or None,
        "allow_agents": allowed_ids or None,
    }
