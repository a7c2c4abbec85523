"""Handlers that list, add and remove agents."""

import asyncio

from ...backup.replaced_boxes import list_replaced_boxes
from ...boxes.credentials import CredentialStore
from ...boxes.roster import add_agent_to_config
from ...commands.skill_commands import load_session_skills
from ...config.agent import parse_agent_id
from ...config.editor import edit_toml_file, resolve_key_spelling
from ...config.key_paths import get_nested_value
from ...config.schema import MuntinConfig
from ...config.store import ConfigStore
from ...errors import MuntinError, UsageError
from ...models.registry import read_registry
from ...paths import HomePaths, delete_directory
from ...protocol.agents import AddAgent, AgentInfo, ListAgents, ListSkills, RemoveAgent, RemovedAgent
from ..agent_registry import AgentRegistry
from .registry import register_handler


def _build_agent_info(home: HomePaths, config: MuntinConfig, agent_id: str) -> AgentInfo:
    agent_config = config.resolved_agents[agent_id]
    workspace = home.agents_directory / agent_id / "workspace"
    return AgentInfo(
        agent_id,
        agent_id == config.resolve_agent_id(None),
        agent_config.model,
        agent_config.sandbox.mode,
        agent_config.tools.confirm,
        str(workspace),
    )


_COMPLETION_TIMEOUT_SECONDS = 2


@register_handler
async def handle_list_agents(
    request: ListAgents, config_store: ConfigStore, home: HomePaths
) -> list[AgentInfo]:
    return [
        _build_agent_info(home, config_store.config, agent_id)
        for agent_id in config_store.config.resolved_agents
    ]


@register_handler
async def handle_list_skills(request: ListSkills, agents: AgentRegistry) -> list[str]:
    agent = await agents.get_agent(request.agent)
    skills = load_session_skills(agent.box, request.project).skills
    prompts = await agent.mcp_servers.list_prompt_commands(request.project, _COMPLETION_TIMEOUT_SECONDS)
    return [skill.name for skill in skills if skill.is_user_invocable] + [prompt.name for prompt in prompts]


@register_handler
async def handle_add_agent(
    request: AddAgent, agents: AgentRegistry, config_store: ConfigStore, home: HomePaths
) -> AgentInfo:
    try:
        new_agent_id = parse_agent_id(request.id)
    except ValueError as error:
        raise UsageError(str(error)) from None
    if new_agent_id in config_store.config.resolved_agents:
        raise MuntinError(f"There is an agent {new_agent_id} already.")
    if request.model is not None:
        read_registry(home, new_agent_id).resolve_target(request.model)
    with edit_toml_file(home.config_file, MuntinConfig) as document:
        add_agent_to_config(document, new_agent_id, {} if request.model is None else {"model": request.model})
    await agents.get_agent(new_agent_id)
    return _build_agent_info(home, config_store.config, new_agent_id)


@register_handler
async def handle_remove_agent(
    request: RemoveAgent, agents: AgentRegistry, config_store: ConfigStore, home: HomePaths
) -> RemovedAgent:
    config = config_store.config
    agent_id = config.resolve_agent_id(request.id)
    result = RemovedAgent(agent_id, tuple(map(str, list_replaced_boxes(home, agent_id))))
    if config_store.error:
        raise MuntinError(config_store.error)
    if len(config.resolved_agents) == 1:
        raise MuntinError(f"{agent_id} is the only agent. Add another first, with: muntin agents add ID")
    # Deleting these references automatically would silently route the agent's messages to another agent.
    if config_keys := [
        key
        for key, referenced_id in config.iter_agent_references()
        if referenced_id == agent_id and not key.startswith(f"agents.{agent_id}.")
    ]:
        raise MuntinError(
            f"{agent_id} is still named by {', '.join(config_keys)}. Change that first: muntin config edit"
        )
    if request.dry_run:
        return result
    await CredentialStore(home, agent_id).clear_credentials()
    with edit_toml_file(home.config_file, MuntinConfig) as document:
        agents_table = get_nested_value(document, ["agents"])
        del agents_table[resolve_key_spelling(agents_table, agent_id)]
    if detached_directory := await agents.detach_box(agent_id):
        try:
            await asyncio.to_thread(delete_directory, detached_directory)
        except OSError as error:
            raise MuntinError(
                f"{agent_id} is removed, but files remain in {detached_directory}: {error.strerror}."
            ) from None
    return result
