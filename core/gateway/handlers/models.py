"""Handlers for API keys, model lists and first-run setup."""

import os
import shutil
from pathlib import Path

from ....sandbox.runtime import INSTALL_INSTRUCTIONS
from ...config.editor import edit_toml_file, set_nested_value
from ...config.loader import format_suggestion
from ...config.schema import MuntinConfig
from ...config.store import ConfigStore
from ...errors import MuntinError
from ...event_bus import EventBus
from ...models.local import catalog
from ...models.registry import LOCAL_PROVIDER
from ...paths import HomePaths
from ...protocol import models as protocol
from ...protocol.models import DOWNLOAD_BANNER_ID, SECRET_PROVIDER, CredentialProfile, DetectedProviders
from ..agent_registry import AgentRegistry
from .registry import register_handler
lazy from ...models.local.installer import install_local_model
lazy from ...models.provider_setup import ProviderCandidate, detect_running_servers


@register_handler
async def handle_add_key(request: protocol.AddKey, agents: AgentRegistry) -> CredentialProfile:
    agent = await agents.get_agent(request.agent)
    if request.provider == SECRET_PROVIDER:
        return await agent.box.credentials.add_credential(SECRET_PROVIDER, request.name.strip(), request.key)
    registry = agent.model_catalog.registry_file.get_config()
    try:
        provider = registry.resolve_provider_name(request.provider)
    except MuntinError as error:
        raise MuntinError(f"{error} For a secret that is not a model API key, add --secret.") from None
    if registry.all_providers[provider].auth == "none":
        raise MuntinError(
            f'{provider} takes no key. If it should, set auth = "key" for it '
            f"in {agent.model_catalog.registry_file.path}."
        )
    profile = await agent.box.credentials.add_credential(provider, request.name.strip().lower(), request.key)
    await agents.reconcile_agents()
    return profile


@register_handler
async def handle_list_keys(request: protocol.ListKeys, agents: AgentRegistry) -> list[CredentialProfile]:
    selected_agents = await agents.list_agents(request.agent)
    return [profile for agent in selected_agents for profile in agent.box.credentials.list_profiles()]


@register_handler
async def handle_remove_key(request: protocol.RemoveKey, agents: AgentRegistry) -> list[CredentialProfile]:
    agent = await agents.get_agent(request.agent)
    credentials, provider = agent.box.credentials, request.provider.strip().lower()
    name = request.name and (
        request.name.strip() if provider == SECRET_PROVIDER else request.name.strip().lower()
    )
    if not (stored_profiles := credentials.list_profiles(provider)):
        providers = {profile.provider: None for profile in credentials.list_profiles()}
        raise MuntinError(f"{agent.id} has no key for {provider}. {format_suggestion(provider, providers)}")
    if not (matching_profiles := [profile for profile in stored_profiles if name in (None, profile.name)]):
        hint = format_suggestion(name or "", [profile.name for profile in stored_profiles])
        raise MuntinError(f"{agent.id} has no {provider} key named {name}. {hint}")
    for profile in matching_profiles:
        await credentials.remove_credential(provider, profile.name)
    await agents.reconcile_agents()
    return matching_profiles


@register_handler
async def handle_list_model_names(request: protocol.ListModelNames, agents: AgentRegistry) -> list[str]:
    agent = await agents.get_agent(request.agent)
    active_models = (session.info.model for session in agent.sessions.loaded_sessions if session.info.model)
    return list(
        dict.fromkeys(
            [*agent.model_catalog.list_model_names(), *active_models, *agent.config.config.fallbacks]
        )
    )


@register_handler
async def handle_resolve_model(request: protocol.ResolveModel, agents: AgentRegistry) -> str:
    return (await agents.get_agent(request.agent)).model_catalog.resolve_model(request.name).name


@register_handler
async def handle_get_download_size(request: protocol.GetDownloadSize, agents: AgentRegistry) -> int:
    agent = await agents.get_agent(request.agent)
    return catalog.get_download_megabytes(agent.model_catalog.local_model_directory, request.model)


@register_handler
async def handle_detect_providers(
    request: protocol.DetectProviders, agents: AgentRegistry
) -> DetectedProviders:
    agent = await agents.get_agent(request.agent)
    openclaw_directory = Path(os.environ.get("OPENCLAW_STATE_DIR") or "~/.openclaw").expanduser()
    is_podman_missing = agent.config.config.sandbox.mode == "all" and not shutil.which("podman")
    return DetectedProviders(
        model=agent.config.config.model or agent.model_catalog.get_default_model(),
        servers=await detect_running_servers(agent.model_catalog),
        local_models=catalog.list_local_models(agent.model_catalog.local_model_directory),
        openclaw=str(openclaw_directory)
        if os.access(openclaw_directory / "openclaw.json", os.R_OK)
        else None,
        podman_hint=INSTALL_INSTRUCTIONS if is_podman_missing else None,
    )


@register_handler
async def handle_list_models(request: protocol.ListModels, agents: AgentRegistry) -> list[str]:
    agent = await agents.get_agent(request.agent)
    candidate = await ProviderCandidate.from_source(
        request.source, agent.model_catalog, agent.box.credentials
    )
    if candidate.name == LOCAL_PROVIDER:
        return list(catalog.LOCAL_MODEL_CATALOG)
    return list(await candidate.fetch_models())


@register_handler
async def handle_choose_model(
    request: protocol.ChooseModel,
    agents: AgentRegistry,
    config_store: ConfigStore,
    home: HomePaths,
    event_bus: EventBus,
) -> str:
    model = request.model
    agent = await agents.get_agent(request.agent)
    candidate = await ProviderCandidate.from_source(
        request.source, agent.model_catalog, agent.box.credentials
    )
    if candidate.name == LOCAL_PROVIDER:
        previous_model = agent.config.config.model
        try:
            model = await install_local_model(
                agent.model_catalog.local_model_directory,
                model,
                lambda text: event_bus.set_banner(DOWNLOAD_BANNER_ID, text),
            )
        finally:
            event_bus.set_banner(DOWNLOAD_BANNER_ID, "")
        current_model = agent.config.reload_config().model
        if current_model not in (previous_model, f"{LOCAL_PROVIDER}/{model}"):
            raise MuntinError(
                f"{LOCAL_PROVIDER}/{model} is ready, but {current_model} was chosen meanwhile, and stays."
            )
    model_name = await candidate.verify_and_save(
        model, agent.config.config, agent.model_catalog, agent.model_client, agent.box.credentials
    )
    _set_agent_config(home, config_store, agent.id, ("model",), model_name)
    await agents.reconcile_agents()
    return model_name


@register_handler
async def handle_enable_host_execution(
    request: protocol.EnableHostExecution, agents: AgentRegistry, config_store: ConfigStore, home: HomePaths
) -> None:
    _set_agent_config(
        home,
        config_store,
        config_store.config.resolve_agent_id(request.agent),
        ("sandbox", "mode"),
        "non-main",
    )
    await agents.reconcile_agents()


def _set_agent_config(
    home: HomePaths, config_store: ConfigStore, agent_id: str, key_path: tuple[str, ...], value: str
) -> None:
    table_path = ("agents", agent_id) if config_store.reload_config().agents else ("defaults",)
    with edit_toml_file(home.config_file, MuntinConfig) as document:
        set_nested_value(document, (*table_path, *key_path), value)
