"""Plan an agent's models, its `models.toml` and its API keys."""

import re

from ..boxes.credentials import validate_api_key
from ..errors import MuntinError
from ..models.registry import BUILT_IN_PROVIDERS, LOCAL_PROVIDER, ModelRegistryConfig
from ..protocol.models import find_key_env_names
from .node import JsonNode
from .plan import AgentPlan, ImportPlan, SettingsTable, drop_none_values, normalize_id
from .source import OpenclawState

_API_FORMATS = {
    "openai": "openai-chat",
    "openai-completions": "openai-chat",
    "ollama": "openai-chat",
    "openai-responses": "openai-responses",
    "anthropic-messages": "anthropic",
    "google-generative-ai": "google",
}
_OAUTH_TOKEN_PREFIX = "sk-ant-oat"


def convert_provider_name(raw_name: str) -> str:
    """Normalize `raw_name`, adding the prefix `openclaw-` to the names that muntin reserves."""
    provider_id = normalize_id(raw_name)
    return f"openclaw-{provider_id}" if provider_id in (LOCAL_PROVIDER, "secret") else provider_id


def convert_model_name(raw_name: str) -> str:
    """Convert `raw_name` to muntin's provider/model form, or to an alias without spaces."""
    provider, separator, model = raw_name.partition("/")
    return (
        f"{convert_provider_name(provider)}/{model.strip()}"
        if separator
        else "-".join(raw_name.lower().split())
    )


def plan_models(source: OpenclawState, plan: ImportPlan, agent_plan: AgentPlan) -> None:
    """Plan the model, fallbacks, providers, aliases and API keys of `agent_plan`.

    A model that muntin cannot resolve stays configured, so that no other model silently replaces it.
    """
    aliases = {
        convert_model_name(alias): convert_model_name(name)
        for layer in reversed(agent_plan.get_layers("models"))
        for name, model in layer.get_children().items()
        for alias in model.get_strings("alias") or ()
    }
    agent_models, default_models = (_list_configured_models(node) for node in agent_plan.get_layers())
    model_names = [
        aliases.get(name := convert_model_name(source.expand_variables(raw_name) or raw_name), name)
        for raw_name in agent_models or default_models
    ]
    agent_plan.settings |= drop_none_values(
        {"model": next(iter(model_names), None), "fallbacks": model_names[1:] or None}
    )
    shared_keys = _plan_providers(source, plan, agent_plan)
    for alias, name in aliases.items():
        trial_registry = {"providers": agent_plan.registry.get("providers", {}), "aliases": {alias: name}}
        if plan.validate_or_skip(ModelRegistryConfig, trial_registry, f"The alias {alias}"):
            agent_plan.registry.setdefault("aliases", {})[alias] = name
    registry, used_providers = ModelRegistryConfig.model_validate(agent_plan.registry), set()
    for name in model_names:
        try:
            used_providers.add(registry.resolve_target(name).provider)
        except MuntinError as error:
            plan.report.skipped.append(
                f"{agent_plan.id} cannot use {name} until its models.toml has it. {error}"
            )
    _plan_keys(source, plan, agent_plan, shared_keys, used_providers)
    for provider in sorted(used_providers - {provider for provider, _ in agent_plan.keys}):
        if registry.all_providers[provider].auth == "key":
            hint = f"If it has none here, run: muntin auth add {provider} --agent {agent_plan.id}"
            plan.report.stricter.append(
                f"{agent_plan.id} had no {provider} key of its own, and agents share none. {hint}"
            )


def _list_configured_models(node: JsonNode) -> list[str]:
    """Return the primary model of `node`, followed by its fallbacks."""
    if not isinstance(node.get_raw("model"), dict):
        return [name] if (name := node.get_string("model")) else []
    primary, fallbacks = node["model"].get_string("primary"), node["model"].get_strings("fallbacks") or []
    return [primary, *fallbacks] if primary else []


def _plan_providers(
    source: OpenclawState, plan: ImportPlan, agent_plan: AgentPlan
) -> dict[tuple[str, str], str]:
    """Populate `agent_plan.registry`, and return the shared API keys from the config and its variables."""
    api_keys = {
        (provider_id, "default"): source.env[name]
        for provider_id, name in find_key_env_names(source.env).items()
    }
    source.config["models"].ignore_keys("mode")
    agent_providers = source.load_json_store(agent_plan.agent_directory / "models.json")[
        "providers"
    ].get_children()
    custom_providers = {
        name: node
        for name, node in agent_providers.items()
        if node.get_raw("baseUrl") and name not in BUILT_IN_PROVIDERS
    }
    for raw_name, node in (custom_providers | source.config["models"]["providers"].get_children()).items():
        provider_id, api, api_key = (
            convert_provider_name(raw_name),
            node.get_lowercase_string("api"),
            _resolve_provider_key(source, node),
        )
        if api and api not in _API_FORMATS:
            plan.report.skipped.append(f"{node}: muntin does not support the API format {api}.")
            node.ignore_keys()
            continue
        is_keyless = (
            not node.get_raw("apiKey")
            and provider_id not in BUILT_IN_PROVIDERS
            and not _has_auth_profile(source, agent_plan, provider_id)
        )
        provider = {
            "api": api and _API_FORMATS[api],
            "base_url": _resolve_base_url(source, node),
            "auth": "none" if is_keyless else None,
        }
        models = {
            f"{provider_id}/{model_node.get_string('id')}": drop_none_values(_build_capabilities(model_node))
            for model_node in node.get_node_list("models")
        }
        registry_fragment = {
            "providers": {provider_id: drop_none_values(provider)},
            "models": {name: capabilities for name, capabilities in models.items() if capabilities},
        }
        if plan.validate_or_skip(ModelRegistryConfig, registry_fragment, node):
            for section, table in registry_fragment.items():
                agent_plan.registry.setdefault(section, {}).update(table)
            if api_key:
                api_keys[provider_id, "default"] = api_key
            elif node.get_raw("apiKey"):
                plan.report.skipped.append(f"{node}.apiKey: it is not stored in the state directory.")
    return api_keys


def _resolve_provider_key(source: OpenclawState, node: JsonNode) -> str | None:
    """Return the `apiKey` of `node`. In this field, OpenClaw also accepts a bare variable name."""
    api_key = source.resolve_secret(node.get_raw("apiKey"))
    return source.env.get(api_key) if api_key and re.fullmatch(r"[A-Z_]+_(KEY|TOKEN)", api_key) else api_key


def _resolve_base_url(source: OpenclawState, node: JsonNode) -> str | None:
    url = (raw_url := node.get_string("baseUrl")) and (source.expand_variables(raw_url) or raw_url).rstrip(
        "/"
    )
    return f"{url.removesuffix('/v1')}/v1" if url and node.get_lowercase_string("api") == "ollama" else url


def _build_capabilities(model_node: JsonNode) -> SettingsTable:
    model_node.ignore_keys("name")
    cost, input_types = model_node["cost"], model_node.get_strings("input")
    cost.ignore_keys("cacheRead", "cacheWrite")
    context_window, max_output_tokens = (
        model_node.get_number("contextWindow"),
        model_node.get_number("maxTokens"),
    )
    input_usd, output_usd = cost.get_number("input"), cost.get_number("output")
    # OpenClaw's wizard writes zeros for an unknown price.
    has_price = input_usd is not None and output_usd
    return {
        "context_window": int(context_window) if context_window else None,
        "max_output_tokens": int(max_output_tokens) if max_output_tokens else None,
        "supports_thinking": model_node.get_bool("reasoning"),
        "supports_images": input_types and "image" in input_types,
        "input_usd": input_usd if has_price else None,
        "output_usd": output_usd if has_price else None,
    }


def _load_auth_profiles(
    source: OpenclawState, agent_plan: AgentPlan
) -> tuple[list[JsonNode], list[JsonNode]]:
    """Return the agent's own auth profiles, and the profiles that all agents share."""
    agent_stores = source.query_json_nodes(
        agent_plan.database_path, "auth_profile_store", "SELECT store_json FROM auth_profile_store"
    )
    shared_stores = source.query_json_nodes(
        source.database_path,
        "config_machine_state",
        "SELECT value_json FROM config_machine_state WHERE state_key = 'authProfiles.store'",
    )
    agent_stores = agent_stores or [source.load_json_store(agent_plan.agent_directory / "auth-profiles.json")]
    agent_profiles, shared_profiles = (
        [profile for store in stores for profile in store["profiles"].get_children().values()]
        for stores in (agent_stores, shared_stores)
    )
    return agent_profiles, shared_profiles


def _has_auth_profile(source: OpenclawState, agent_plan: AgentPlan, provider_id: str) -> bool:
    return any(
        _get_profile_provider(profile) == provider_id
        for profiles in _load_auth_profiles(source, agent_plan)
        for profile in profiles
    )


def _get_profile_provider(profile: JsonNode) -> str:
    return convert_provider_name(profile.get_string("provider") or profile.key_path[-1].partition(":")[0])


def _plan_keys(
    source: OpenclawState,
    plan: ImportPlan,
    agent_plan: AgentPlan,
    config_keys: dict[tuple[str, str], str],
    used_providers: set[str],
) -> None:
    """Populate `agent_plan.keys` with the agent's own API keys and the shared keys that it needs.

    A shared key is copied to the default agent, and to any other agent whose models use its provider.
    """
    agent_keys, shared_profile_keys = (
        _extract_api_keys(source, plan, profiles) for profiles in _load_auth_profiles(source, agent_plan)
    )
    agent_key_providers = {provider for provider, _ in agent_keys}
    for (provider, profile_name), api_key in (config_keys | shared_profile_keys).items():
        if provider not in agent_key_providers and (
            provider in used_providers or agent_plan.id == plan.default_agent_id
        ):
            agent_keys[provider, profile_name] = api_key
    for (provider, profile_name), api_key in agent_keys.items():
        try:
            if api_key.startswith(_OAUTH_TOKEN_PREFIX):
                raise MuntinError("It is an OAuth token.")
            ModelRegistryConfig.model_validate(agent_plan.registry).resolve_provider_name(provider)
            agent_plan.keys[provider, profile_name] = validate_api_key(api_key)
        except MuntinError as error:
            plan.report.skipped.append(f"{agent_plan.id}'s {provider} key {profile_name}. {error}")


def _extract_api_keys(
    source: OpenclawState, plan: ImportPlan, profiles: list[JsonNode]
) -> dict[tuple[str, str], str]:
    api_keys = {}
    for profile in profiles:
        profile_id = profile.key_path[-1]
        if profile.get_lowercase_string("type") != "api_key":
            plan.report.skipped.append(
                f"Auth profile {profile_id}: only API keys are copied, never OAuth or other tokens."
            )
        elif api_key := source.resolve_secret(profile.get_raw("key") or profile.get_raw("keyRef")):
            api_keys[
                _get_profile_provider(profile), normalize_id(profile_id.partition(":")[2] or "default")
            ] = api_key
        else:
            plan.report.skipped.append(
                f"Auth profile {profile_id}: its key is not stored in the state directory."
            )
    return api_keys
