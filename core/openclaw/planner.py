"""Build an `ImportPlan` from an OpenClaw state directory."""

from ..errors import MuntinError
from .channels import plan_channels
from .jobs import plan_jobs
from .node import JsonNode
from .plan import AgentPlan, ImportPlan, normalize_id
from .policy import plan_policy
from .providers import plan_models
from .restrictions import plan_skills
from .routes import plan_owners_and_identities, plan_routes
from .source import OpenclawState
from .tools import plan_tools


def build_import_plan(source: OpenclawState) -> ImportPlan:
    config = source.config
    plan = _plan_agents(source)
    for agent_plan in plan.agents.values():
        plan_models(source, plan, agent_plan)
        plan_policy(source, plan, agent_plan)
        plan_tools(source, plan, agent_plan)
        plan_skills(source, agent_plan)
    plan_channels(source, plan)
    plan_routes(source, plan)
    plan_owners_and_identities(source, plan)
    plan_jobs(source, plan)
    # These keys are metadata, or are not read through `config`.
    config.ignore_keys("$schema", "meta", "wizard", "env", "auth")
    if unread_keys := list(config.iter_unread_keys()):
        plan.report.skipped.append(f"Settings that muntin has no counterpart for: {', '.join(unread_keys)}")
    return plan


def _plan_agents(source: OpenclawState) -> ImportPlan:
    """Create the plan with one `AgentPlan` for each agent.

    The early layout has `agents.list`, and the current layout has `agents.entries`. With neither, the only
    agent is `main`.
    """
    agents_node = source.config["agents"]
    defaults = agents_node["defaults"] or source.config["agent"]
    named_entries = [
        (agent_node.get_string("id") or "main", agent_node)
        for agent_node in agents_node.get_node_list("list")
    ] + [*agents_node["entries"].get_children().items()]
    entries: dict[str, JsonNode] = {}
    for raw_id, entry in named_entries or [("main", agents_node["entries"]["main"])]:
        if entries.setdefault(normalize_id(raw_id), entry) is not entry:
            raise MuntinError(
                f"{agents_node.source_name}: two agents have the id {normalize_id(raw_id)}. Rename one."
            )
    agents_node.ignore_keys("ownership")
    default_flagged_ids = [agent_id for agent_id, entry in entries.items() if entry.get_bool("default")]
    system_agent_id = defaults["systemAgent"].get_string("agentId")
    default_agent_id = next(
        agent_id
        for agent_id in (system_agent_id and normalize_id(system_agent_id), *default_flagged_ids, *entries)
        if agent_id in entries
    )
    agent_plans = {}
    for agent_id, entry in entries.items():
        agent_directory = entry.get_string("agentDir") or f"agents/{agent_id}/agent"
        agent_workspace, default_workspace = entry.get_string("workspace"), defaults.get_string("workspace")
        candidates = [f"workspace-{agent_id}"]
        if agent_id == default_agent_id:
            candidates.insert(0, default_workspace or "workspace")
        if default_workspace and agents_node["entries"] and len(entries) > 1:
            candidates.insert(0, f"{default_workspace}/{agent_id}")
        candidate_paths = [
            source.resolve_path(candidate)
            for candidate in ([agent_workspace] if agent_workspace else candidates)
        ]
        workspace = next(
            (candidate_path for candidate_path in candidate_paths if candidate_path.is_dir()),
            candidate_paths[0],
        )
        agent_plans[agent_id] = AgentPlan(
            agent_id, entry, defaults, source.resolve_path(agent_directory), workspace
        )
    return ImportPlan(agent_plans, default_agent_id)
