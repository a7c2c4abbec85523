"""Merge an `ImportPlan` into `muntin.toml` and each `models.toml`. No existing setting is changed."""

from collections.abc import Collection

from ..boxes.credentials import CredentialStore
from ..boxes.roster import add_agent_to_config
from ..config.agent import AgentConfig
from ..config.editor import TomlTable, edit_toml_file, resolve_key_spelling, set_nested_value
from ..config.key_paths import iter_leaf_values
from ..config.loader import parse_toml
from ..config.routing import Route
from ..config.schema import MuntinConfig
from ..models.registry import ModelRegistryConfig, get_registry_path, read_registry
from ..paths import HomePaths, read_user_file
from .plan import AgentPlan, ImportPlan, SettingsTable, drop_none_values


def merge_config(home: HomePaths, plan: ImportPlan, in_use_agent_ids: Collection[str], save: bool) -> None:
    """Add the agents, routes, owners and identities of `plan` to the config, writing it only if `save`.

    An agent in `in_use_agent_ids` gets no new settings, because one could widen its permissions.
    """
    config_path = home.config_file
    current_config = parse_toml(config_path, read_user_file(config_path), MuntinConfig)
    with edit_toml_file(config_path, MuntinConfig, save=save) as document:
        if not (
            in_use_agent_ids
            or current_config.agents
            or "main" in plan.agents
            or CredentialStore(home, "main").list_profiles()
        ):
            # Naming an agent first prevents `add_agent_to_config` from keeping an unused `main`.
            set_nested_value(document, ["agents", plan.default_agent_id], {})
        for agent_plan in plan.agents.values():
            _add_agent(document, current_config, plan, agent_plan, agent_plan.id in in_use_agent_ids)
        if current_config.default_agent is None and not in_use_agent_ids:
            set_nested_value(document, ["default_agent"], plan.default_agent_id)
        elif (default_agent_id := current_config.resolve_agent_id(None)) != plan.default_agent_id:
            plan.report.skipped.append(
                f"{plan.default_agent_id} was the default agent. Here it stays {default_agent_id}."
            )
        _add_routes(document, current_config, plan)
        # With an existing owner or an agent in use, the sender would gain access that they never had.
        if not (plan.owner_ids or current_config.owner or in_use_agent_ids):
            plan.owner_ids = plan.sole_sender_ids
        _add_owners_and_identities(document, current_config, plan)


def _add_agent(
    document: TomlTable,
    current_config: MuntinConfig,
    plan: ImportPlan,
    agent_plan: AgentPlan,
    is_in_use: bool,
) -> None:
    existing_agent = current_config.resolved_agents.get(agent_plan.id)
    new_settings, conflicts = _split_new_and_conflicting(
        agent_plan.settings,
        existing_agent.model_dump(mode="json", exclude_unset=True) if existing_agent else {},
        is_in_use,
    )
    add_agent_to_config(document, agent_plan.id, _drop_inherited(new_settings, current_config.defaults))
    if conflicts:
        plan.report.skipped.append(
            f"{agent_plan.id} exists already, and keeps its own {', '.join(conflicts)}."
        )
    if new_settings:
        summary_fields = drop_none_values(
            {"model": new_settings.get("model"), "sandbox": new_settings.get("sandbox", {}).get("mode")}
        )
        plan.report.imported.append(
            ", ".join([f"Agent {agent_plan.id}", *map(" ".join, summary_fields.items())])
        )
    plan.report.imported.extend(
        f"MCP server {server_name}, for {agent_plan.id}" for server_name in new_settings.get("mcp", ())
    )


def _drop_inherited(settings: SettingsTable, defaults: AgentConfig) -> SettingsTable:
    """Return the `settings` that differ from `defaults`, so that the others follow `[defaults]`."""
    inherited_values = dict(iter_leaf_values(defaults.model_dump(mode="json", exclude={"mcp"})))
    normalized_values = dict(iter_leaf_values(AgentConfig.model_validate(settings).model_dump(mode="json")))
    differing_settings: SettingsTable = {}
    for key_path, value in iter_leaf_values(settings):
        if key_path not in inherited_values or inherited_values[key_path] != normalized_values[key_path]:
            table = differing_settings
            for key in key_path[:-1]:
                table = table.setdefault(key, {})
            table[key_path[-1]] = value
    return differing_settings


def _split_new_and_conflicting(
    imported_settings: SettingsTable, existing_settings: SettingsTable, is_in_use: bool
) -> tuple[SettingsTable, list[str]]:
    """Return the imported settings that can be added, and the keys of those that conflict."""
    new_settings: SettingsTable = {}
    conflicts = []
    for key, value in imported_settings.items():
        if key in existing_settings and isinstance(value, dict) and key != "mcp":
            new_settings[key], nested_conflicts = _split_new_and_conflicting(
                value, existing_settings[key], is_in_use
            )
            conflicts += [f"{key}.{name}" for name in nested_conflicts]
        elif key not in existing_settings and not is_in_use:
            new_settings[key] = value
        elif existing_settings.get(key) != value:
            conflicts.append(key)
    return drop_none_values(new_settings), conflicts


def _add_routes(document: TomlTable, current_config: MuntinConfig, plan: ImportPlan) -> None:
    new_routes = []
    for route in plan.routes:
        fields = Route.model_validate(route).get_match_fields(route["channel"])
        description = " ".join(f"{key}={value}" for key, value in fields.items())
        existing_agent_ids = [
            rule.agent for rule in current_config.routes if rule.get_match_fields(route["channel"]) == fields
        ]
        if not existing_agent_ids:
            new_routes.append(route)
            plan.report.imported.append(f"Route {description} to {route['agent']}")
        elif existing_agent_ids[0] != route["agent"]:
            plan.report.skipped.append(f"The route {description} already targets {existing_agent_ids[0]}.")
    if current_config.routes:
        document[resolve_key_spelling(document, "routes")].extend(new_routes)
    elif new_routes:
        set_nested_value(document, ["routes"], new_routes)


def _add_owners_and_identities(document: TomlTable, current_config: MuntinConfig, plan: ImportPlan) -> None:
    if new_owners := [sender for sender in plan.owner_ids if sender not in current_config.owner]:
        set_nested_value(document, ["owner"], [*current_config.owner, *new_owners])
        plan.report.imported.append(f"Owner {', '.join(new_owners)}")
    elif plan.accounts and not current_config.owner:
        fix_command = "muntin config set owner CHANNEL:ID"
        plan.report.stricter.append(f"No sender is the owner yet, so all are guests. Run: {fix_command}")
    known_senders = {sender for senders in current_config.identities.values() for sender in senders}
    for name, senders in plan.identities.items():
        if name not in current_config.identities and not known_senders.intersection(senders):
            set_nested_value(document, ["identities", name], senders)
            plan.report.imported.append(f"Identity {name}")
        elif current_config.identities.get(name) != tuple(senders):
            plan.report.skipped.append(f"The identity {name}: its name or one of its ids is already in use.")


def merge_registry(home: HomePaths, plan: ImportPlan, agent_plan: AgentPlan, save: bool) -> None:
    """Add the providers, models and aliases of `agent_plan` to its `models.toml`, writing it only if `save`.

    A provider whose URL differs from the existing one is skipped along with its keys, so that no key is sent
    to a server that it was not issued for.
    """
    current_registry, imported_registry = (
        read_registry(home, agent_plan.id),
        ModelRegistryConfig.model_validate(agent_plan.registry),
    )
    used_provider_names = {
        *current_registry.providers,
        *(profile.provider for profile in CredentialStore(home, agent_plan.id).list_profiles()),
    }
    conflicts = [
        name
        for name, provider in imported_registry.all_providers.items()
        if name in used_provider_names
        and name in current_registry.all_providers
        and current_registry.all_providers[name].base_url != provider.base_url
    ]
    for name in conflicts:
        plan.report.skipped.append(
            f"{agent_plan.id}'s provider {name}, and its keys: it is already configured with a different URL."
        )
    agent_plan.keys = {
        (name, profile): api_key
        for (name, profile), api_key in agent_plan.keys.items()
        if name not in conflicts
    }
    new_entries = {
        section: {
            name: value
            for name, value in table.items()
            if name not in (*getattr(current_registry, section), *conflicts)
        }
        for section, table in agent_plan.registry.items()
    }
    if any(new_entries.values()):
        with edit_toml_file(
            get_registry_path(home, agent_plan.id), ModelRegistryConfig, save=save
        ) as document:
            for section in filter(new_entries.get, new_entries):
                if getattr(current_registry, section):
                    for name, value in new_entries[section].items():
                        set_nested_value(document, [section, name], value)
                else:
                    set_nested_value(document, [section], new_entries[section])
    for section, label in (("providers", "Provider"), ("aliases", "Alias")):
        plan.report.imported.extend(
            f"{label} {name}, for {agent_plan.id}" for name in new_entries.get(section, ())
        )
