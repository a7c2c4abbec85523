"""Handlers that read, edit and validate `muntin.toml`."""

lazy import tomlkit

from ...config.editor import TomlTable, edit_toml_file, resolve_key_spelling, set_nested_value
from ...config.empty_file import mark_if_empty, reject_emptied_file
from ...config.key_paths import get_nested_value, iter_leaf_values, parse_key_path, parse_toml_value
from ...config.loader import ConfigSection, format_suggestion, normalize_key, parse_toml
from ...config.schema import MuntinConfig
from ...config.store import ConfigStore
from ...errors import MuntinError, UsageError
from ...execution.mount_check import list_mount_errors
from ...models.registry import ModelRegistryConfig, read_registry
from ...paths import HomePaths, read_user_file, write_private_file
from ...protocol.config import (
    CheckConfig,
    GetConfig,
    GetConfigSchema,
    ListConfigOverrides,
    ListConfigWarnings,
    ReplaceConfig,
    SetConfig,
)
from ..agent_registry import AgentRegistry
from .registry import register_handler


@register_handler
async def handle_get_config(request: GetConfig, config_store: ConfigStore) -> object:
    config = config_store.config
    effective_config = config.model_copy(
        update={"agents": config.resolved_agents, "default_agent": config.resolve_agent_id(None)}
    )
    agent_id = request.agent and config.resolve_agent_id(request.agent)
    return get_nested_value(effective_config.model_dump(mode="json"), parse_key_path(request.key, agent_id))


@register_handler
async def handle_set_config(request: SetConfig, agents: AgentRegistry, home: HomePaths) -> str:
    if not request.key:
        raise UsageError("The config key is empty. Give a key, such as defaults.thinking.")
    key_path = parse_key_path(request.key, request.agent)
    with edit_toml_file(home.config_file, MuntinConfig) as document:
        if normalize_key(key_path[0]) == "agents" and len(key_path) > 1:
            agents_table = document.get(resolve_key_spelling(document, "agents")) or {"main": {}}
            # A typo must not create an agent, or replace the implicit `main`.
            if resolve_key_spelling(agents_table, key_path[1]) not in agents_table:
                raise MuntinError(
                    f"There is no agent {key_path[1]}. {format_suggestion(key_path[1], agents_table)} "
                    f"To add it, run: muntin agents add {key_path[1]}"
                )
        if request.value is None:
            _unset_key(document, key_path)
        else:
            set_nested_value(document, key_path, parse_toml_value(request.value))
            if normalize_key(key_path[-1]) in ("model", "fallbacks"):
                _reject_unknown_models(home, document, key_path)
    await agents.reconcile_agents()
    return ".".join(key_path)


@register_handler
async def handle_list_config_overrides(request: ListConfigOverrides, config_store: ConfigStore) -> list[str]:
    table_name, *key_path = map(normalize_key, parse_key_path(request.key, None))
    if table_name != "defaults":
        return []
    config = config_store.config
    tables: dict[str, ConfigSection] = {
        **{f"agents.{agent_id}": table for agent_id, table in config.agents.items()},
        **{f'projects."{directory}"': table for directory, table in config.projects.items()},
    }
    return [
        ".".join((table_key, *leaf_path))
        for table_key, table in tables.items()
        for leaf_path, _ in iter_leaf_values(table.model_dump(exclude_unset=True))
        if [*map(normalize_key, leaf_path)][: len(key_path)] == key_path
    ]


@register_handler
async def handle_list_config_warnings(request: ListConfigWarnings, config_store: ConfigStore) -> list[str]:
    return [] if config_store.error else config_store.config.warnings


def _unset_key(document: TomlTable, key_path: list[str]) -> None:
    """Delete `key_path` from `document`, without removing an agent or changing the default agent.

    The key may be the only one that defines its agent, or the one that places it first in the file.
    """
    get_nested_value(document, key_path)
    first_agent_id = (
        _get_first_agent_id(document) if normalize_key(key_path[0]) == "agents" and key_path[2:] else None
    )
    if first_agent_id and _is_only_key(document, key_path):
        set_nested_value(document, key_path[:2], {})
    else:
        table: TomlTable = get_nested_value(document, key_path[:-1])
        del table[resolve_key_spelling(table, key_path[-1])]
    if (
        first_agent_id
        and _get_first_agent_id(document) != first_agent_id
        and resolve_key_spelling(document, "default_agent") not in document
    ):
        set_nested_value(document, ["default_agent"], first_agent_id)


def _get_first_agent_id(document: TomlTable) -> str:
    return str(next(iter(get_nested_value(tomlkit.parse(tomlkit.dumps(document)), ["agents"]))))


def _is_only_key(document: TomlTable, key_path: list[str]) -> bool:
    return all(len(get_nested_value(document, key_path[:depth])) == 1 for depth in range(2, len(key_path)))


def _reject_unknown_models(home: HomePaths, document: TomlTable, key_path: list[str]) -> None:
    config = parse_toml(home.config_file, tomlkit.dumps(document), MuntinConfig)
    is_agent_key = normalize_key(key_path[0]) == "agents"
    agent_ids = [config.resolve_agent_id(key_path[1])] if is_agent_key else list(config.resolved_agents)
    for agent_id in agent_ids:
        if validation_errors := _list_model_errors(home, config, agent_id):
            raise MuntinError(validation_errors[0])


@register_handler
async def handle_replace_config(request: ReplaceConfig, agents: AgentRegistry, home: HomePaths) -> None:
    config_path = home.config_file
    parse_toml(config_path, request.text, MuntinConfig)
    if read_user_file(config_path) != request.expected_text:
        raise MuntinError(f"{config_path} was changed by another process while you were editing it.")
    write_private_file(config_path.resolve(), mark_if_empty(request.text))
    await agents.reconcile_agents()


@register_handler
async def handle_check_config(request: CheckConfig, home: HomePaths) -> list[str]:
    try:
        text = read_user_file(home.config_file)
        reject_emptied_file(home.config_file, text)
        config = parse_toml(home.config_file, text, MuntinConfig)
    except MuntinError as error:
        return [str(error)]
    return [
        validation_error
        for agent_id in config.resolved_agents
        for validation_error in (
            *_list_model_errors(home, config, agent_id),
            *list_mount_errors(home, agent_id, config.resolved_agents[agent_id]),
        )
    ]


def _list_model_errors(home: HomePaths, config: MuntinConfig, agent_id: str) -> list[str]:
    agent_config = config.resolved_agents[agent_id]
    try:
        registry = read_registry(home, agent_id)
    except MuntinError as error:
        return [str(error)]
    validation_errors = []
    for model_name in filter(None, (agent_config.model, *agent_config.fallbacks)):
        try:
            registry.resolve_target(model_name)
        except MuntinError as error:
            validation_errors.append(
                f"{home.config_file}: {agent_id} cannot use the model {model_name}. {error}"
            )
    return validation_errors


@register_handler
async def handle_get_config_schema(request: GetConfigSchema) -> object:
    return (ModelRegistryConfig if request.models else MuntinConfig).model_json_schema()
