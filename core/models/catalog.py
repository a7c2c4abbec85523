"""One agent's model names, and the capabilities and prices of the models that they resolve to."""

from contextlib import suppress

from msgspec.structs import replace

from ..boxes.credentials import CredentialStore
from ..config.loader import ReloadingConfigFile
from ..errors import MuntinError
from ..paths import HomePaths
from ..protocol.events import TokenUsage
from .conversation import ModelError, ResolvedModel
from .prices import add_usage_cost, get_context_window
from .registry import BUILT_IN_ALIASES, SUGGESTED_MODELS, ModelRegistryConfig, ModelTarget, get_registry_path


class ModelCatalog:
    """Resolves model names for one agent, from its `models.toml` and the built-in providers.

    It makes no network request. Capabilities that `ModelClient` learns from a server's responses override
    the configured ones until the agent closes.
    """

    def __init__(self, home: HomePaths, agent_id: str, credential_store: CredentialStore) -> None:
        self.agent_id = agent_id
        self.registry_file = ReloadingConfigFile(get_registry_path(home, agent_id), ModelRegistryConfig)
        # Holds the weights and llama.cpp, which all agents share.
        self.local_model_directory = home.data_directory / "local"
        self._credential_store = credential_store
        self._learned_capabilities: dict[ModelTarget, dict[str, object]] = {}

    def load_registry(self) -> ModelRegistryConfig:
        """Reload `models.toml` if it has changed, and return its last valid version."""
        return self.registry_file.get_config()

    def load_registry_error(self) -> str | None:
        """Reload `models.toml` if it has changed, and return its error message, or None if it is valid."""
        with suppress(MuntinError):
            self.load_registry()
        return self.registry_file.error

    def resolve_target(self, model_name: str) -> ModelTarget:
        """Return the configured target of `model_name`, without learned capabilities."""
        if not model_name.strip():
            raise ModelError(f"{self.agent_id} has no model yet. Run: muntin setup --agent {self.agent_id}")
        return self.load_registry().resolve_target(model_name)

    def resolve_model(self, model_name: str) -> ResolvedModel:
        """Return the full name and the effective capabilities of `model_name`, which may be an alias."""
        target = self.apply_learned_capabilities(self.resolve_target(model_name))
        settings = target.settings
        return ResolvedModel(
            target.name, get_context_window(target), settings.supports_images, settings.supports_thinking
        )

    def add_cost(self, model_name: str, usage: TokenUsage) -> TokenUsage:
        """Return `usage` with its cost on `model_name`, or as unpriced if that name does not resolve."""
        try:
            return add_usage_cost(self.apply_learned_capabilities(self.resolve_target(model_name)), usage)
        except MuntinError:
            return replace(usage, unpriced_tokens=usage.total_tokens)

    def list_model_names(self) -> list[str]:
        """List the known aliases and models whose provider has a stored API key or needs none."""
        registry, usable_providers = self.load_registry(), self._list_usable_providers()
        known_names = [
            *registry.aliases,
            *BUILT_IN_ALIASES,
            *registry.models,
            *(f"{provider_name}/{model}" for provider_name, model in SUGGESTED_MODELS.items()),
        ]
        usable_names = [
            name for name in known_names if registry.resolve_target(name).provider in usable_providers
        ]
        full_names = [registry.resolve_target(name).name for name in usable_names]
        return list(dict.fromkeys(usable_names + full_names))

    def get_default_model(self) -> str:
        """Return the suggested model of the first provider that has a stored API key, or ""."""
        for profile in self._credential_store.list_profiles():
            if profile.provider in SUGGESTED_MODELS:
                return f"{profile.provider}/{SUGGESTED_MODELS[profile.provider]}"
        return ""

    def apply_learned_capabilities(self, target: ModelTarget) -> ModelTarget:
        if learned_capabilities := self._learned_capabilities.get(target):
            return target.with_capabilities(**learned_capabilities)
        return target

    def record_capability(self, target: ModelTarget, setting_name: str, value: object) -> None:
        """Override the `ModelCapabilities` field `setting_name` for the configured `target`."""
        self._learned_capabilities.setdefault(target, {})[setting_name] = value

    def clear_capability(self, target: ModelTarget, setting_name: str) -> None:
        """Remove the override that `record_capability` stored, if there is one."""
        self._learned_capabilities.get(target, {}).pop(setting_name, None)

    def format_api_key_hint(self, target: ModelTarget) -> str:
        """Format the fix for a missing or rejected API key of the provider of `target`."""
        if target.settings.auth == "none":
            return (
                f'The server requires a key: in {self.registry_file.path}, set auth = "key" '
                f"for {target.provider}."
            )
        return f"Run: muntin auth add {target.provider} --agent {self.agent_id}"

    def _list_usable_providers(self) -> set[str]:
        providers = self.load_registry().all_providers
        keyless_providers = {name for name, provider in providers.items() if provider.auth == "none"}
        return keyless_providers | {profile.provider for profile in self._credential_store.list_profiles()}
