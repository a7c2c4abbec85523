"""Detect local model servers, and verify a provider before saving its settings."""

import asyncio
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Self, get_args
from urllib.parse import urlsplit

from ..boxes.credentials import CredentialStore, validate_api_key
from ..config.agent import AgentConfig
from ..config.editor import edit_toml_file, set_nested_value
from ..config.loader import format_suggestion
from ..errors import MuntinError, UsageError
from ..protocol.models import DetectedServer, ModelSource
from .api_key_pool import load_api_keys
from .capability_probe import DYNAMIC_WINDOW_PROVIDERS
from .catalog import ModelCatalog
from .client import ModelClient
from .conversation import ModelError, ModelPrompt, ToolSchema, UserMessage
from .failures import ProviderError
from .headers import resolve_headers, validate_headers
from .model_discovery import fetch_chat_models
from .registry import (
    LOCAL_PROVIDER,
    SUGGESTED_MODELS,
    ApiFormat,
    ModelRegistryConfig,
    ModelTarget,
    ProviderConfig,
    parse_provider_name,
    parse_server_url,
)
from .retry import MAX_RETRIES_BY_KIND

_LOCAL_SERVER_LABELS = {"ollama": "Ollama", "llamacpp": "llama.cpp"}
_API_BY_ENDPOINT = {"responses": "openai-responses", "messages": "anthropic"}
_PROBE_TOOL = ToolSchema(
    "read",
    "Read a file.",
    {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]},
)


async def detect_running_servers(catalog: ModelCatalog) -> tuple[DetectedServer, ...]:
    """Probe the configured Ollama and llama.cpp URLs, and return the servers that list a chat model."""

    async def probe_server(provider_name: str) -> DetectedServer | None:
        provider = catalog.load_registry().all_providers[provider_name]
        with suppress(ProviderError):
            if context_windows := await fetch_chat_models(provider_name, provider, None, timeout_seconds=1):
                return DetectedServer(
                    provider_name,
                    _LOCAL_SERVER_LABELS[provider_name],
                    provider.base_url,
                    tuple(context_windows),
                )
        return None

    return tuple(
        server for server in await asyncio.gather(*map(probe_server, _LOCAL_SERVER_LABELS)) if server
    )


@dataclass(frozen=True, slots=True)
class ProviderCandidate:
    """A provider's settings before they are saved. `is_new_key` is True if `api_key` is not stored yet."""

    name: str
    provider: ProviderConfig
    api_key: str | None
    is_new_key: bool
    resolved_headers: dict[str, str]  # with secrets, so never saved

    @classmethod
    async def from_source(
        cls, source: ModelSource, catalog: ModelCatalog, credential_store: CredentialStore
    ) -> Self:
        """Build the candidate for `source`. A stored key is used only if the provider's URL is unchanged."""
        registry = catalog.load_registry()
        api_key = None if source.key is None else validate_api_key(source.key)
        try:
            name = (
                registry.resolve_provider_name(source.provider)
                if source.url is None
                else parse_provider_name(source.provider)
            )
            provider = registry.all_providers.get(name, ProviderConfig.model_construct())
            url = provider.base_url if source.url is None else _normalize_server_url(source.url)
            provider = _apply_source_options(provider, source, is_new_url=url != provider.base_url)
        except ValueError as error:
            raise UsageError(str(error)[0].upper() + str(error)[1:]) from None
        headers = await resolve_headers(provider.headers, catalog.agent_id, credential_store)
        if api_key or url != provider.base_url:  # A stored key is never sent to a different URL.
            changes = {"base_url": url, "auth": "key" if api_key else "none"}
            return cls(name, provider.model_copy(update=changes), api_key, bool(api_key), headers)
        stored_keys = await load_api_keys(ModelTarget(name, "", provider), catalog, credential_store)
        return cls(name, provider, stored_keys[0], False, headers)

    async def fetch_models(self) -> dict[str, int | None]:
        try:
            provider = self.provider.model_copy(update={"headers": self.resolved_headers})
            return await fetch_chat_models(self.name, provider, self.api_key)
        except ProviderError as error:
            if error.kind == "key" and not self.api_key:
                raise MuntinError(f"The server at {self.provider.base_url} needs a key.") from None
            raise

    async def verify_and_save(
        self,
        model_name: str | None,
        agent_config: AgentConfig,
        catalog: ModelCatalog,
        model_client: ModelClient,
        credential_store: CredentialStore,
    ) -> str:
        """Request a reply from `model_name`, and return its full name.

        The server's settings and the API key are saved only if the request succeeds.
        """
        if self._has_new_base_url(catalog) and any(
            profile.name != "default" for profile in credential_store.list_profiles(self.name)
        ):
            raise MuntinError(f"{self.name} has keys for its current URL. Give this server another name.")
        try:
            context_windows = {} if self.name == LOCAL_PROVIDER else await self.fetch_models()
        except ProviderError as error:
            if error.kind == "unreachable" or not (model_name or self.name in SUGGESTED_MODELS):
                raise
            context_windows = {}
        if not (
            model_name := (model_name or "").strip()
            or next(iter(context_windows), SUGGESTED_MODELS.get(self.name))
        ):
            raise MuntinError(f"{self.name} lists no models. Load a model on the server, or specify one.")
        registry = catalog.load_registry()
        trial_registry = ModelRegistryConfig.model_construct(
            providers=registry.providers | {self.name: self.provider}, models=registry.models
        )
        target = trial_registry.resolve_target(f"{self.name}/{model_name}")
        await self._send_probe(target, agent_config, model_client)
        has_fixed_window = not (
            self.name in (*SUGGESTED_MODELS, *DYNAMIC_WINDOW_PROVIDERS) or target.is_openrouter
        )
        self._save_settings(catalog, target, context_windows.get(target.model) if has_fixed_window else None)
        if self.api_key and self.is_new_key:
            await credential_store.add_credential(self.name, "default", self.api_key)
        return target.name

    async def _send_probe(
        self, target: ModelTarget, agent_config: AgentConfig, model_client: ModelClient
    ) -> None:
        """Send a request with the features of the agent's real ones: instructions, a tool and its level."""
        tools = (_PROBE_TOOL,) if agent_config.tools.allow else ()
        messages = (UserMessage("Reply with one word: ok"),)
        prompt = ModelPrompt(target.name, agent_config.thinking, "Be brief.", messages, tools)
        try:
            await model_client.complete_with_retries(
                target, prompt, lambda kind, text: None, self.api_key, max_retries_by_kind=MAX_RETRIES_BY_KIND
            )
        except ModelError as error:
            if tools and re.search(
                r"\btools?\b|tool.(use|call|choice)|function.call", str(error), re.IGNORECASE
            ):
                raise ModelError(f"{error} muntin needs a model and a server that can call tools.") from None
            raise

    def _has_new_base_url(self, catalog: ModelCatalog) -> bool:
        return (
            self.provider.base_url
            != catalog.load_registry().all_providers.get(self.name, self.provider).base_url
        )

    def _save_settings(self, catalog: ModelCatalog, target: ModelTarget, context_window: int | None) -> None:
        current_provider = catalog.load_registry().all_providers.get(
            self.name, ProviderConfig.model_construct()
        )
        changes: dict[tuple[str, ...], object] = {
            ("providers", self.name, field_name): getattr(self.provider, field_name)
            for field_name in ("base_url", "auth", "headers")
            if getattr(self.provider, field_name) != getattr(current_provider, field_name)
        }
        # A URL that is new has only this model, so the API that the probe fell back to can apply to all.
        is_new_url = current_provider.base_url != self.provider.base_url
        api = catalog.apply_learned_capabilities(target).settings.api if is_new_url else self.provider.api
        if api != current_provider.api:
            changes["providers", self.name, "api"] = api
        if context_window and not target.settings.context_window:
            changes["models", target.name, "context_window"] = context_window
        if changes:
            with edit_toml_file(catalog.registry_file.path, ModelRegistryConfig) as document:
                for key_path, value in changes.items():
                    set_nested_value(document, key_path, value)


def _apply_source_options(provider: ProviderConfig, source: ModelSource, is_new_url: bool) -> ProviderConfig:
    """Return `provider` with the API and the headers of `source`. A new URL inherits no headers."""
    changes: dict[str, object] = {}
    if source.headers or (is_new_url and provider.headers):
        changes["headers"] = ({} if is_new_url else provider.headers) | validate_headers(source.headers)
    endpoint = (source.url or "").strip().rstrip("/").rpartition("/")[2]
    if api := source.api or _API_BY_ENDPOINT.get(endpoint):
        if api not in get_args(ApiFormat):
            raise ValueError(f"there is no API {api}. {format_suggestion(api, get_args(ApiFormat))}")
        changes["api"] = api
    return provider.model_copy(update=changes)


def _normalize_server_url(raw_url: str) -> str:
    """Parse `raw_url`, adding the scheme and the /v1 path if they are omitted."""
    raw_url = raw_url.strip()
    is_local = ":" in raw_url or raw_url.startswith("localhost")
    url = parse_server_url(raw_url if "://" in raw_url else f"{'http' if is_local else 'https'}://{raw_url}")
    default_path = "/openai/v1" if url.endswith(".openai.azure.com") else "/v1"
    return url if urlsplit(url).path else f"{url}{default_path}"
