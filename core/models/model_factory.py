"""Build the pydantic-ai model for a target. Each wire format's SDK is imported on first use."""

from collections.abc import Callable
from typing import Any, cast

from httpx2 import AsyncClient, Timeout
from pydantic_ai.models import Model
from pydantic_ai.settings import ModelSettings
lazy from anthropic import AsyncAnthropic
lazy from google.genai.types import HttpRetryOptions
lazy from openai import AsyncOpenAI
lazy from pydantic_ai.models.anthropic import AnthropicModel
lazy from pydantic_ai.models.google import GoogleModel
lazy from pydantic_ai.models.openai import OpenAIResponsesModel
lazy from pydantic_ai.models.openrouter import OpenRouterModel
lazy from pydantic_ai.providers import infer_provider_class
lazy from pydantic_ai.providers.anthropic import AnthropicProvider
lazy from pydantic_ai.providers.google import GoogleProvider
lazy from pydantic_ai.providers.openai_compatible import OpenAICompatibleProvider

from ..protocol.events import ThinkingLevel
from .parameter_fallbacks import select_thinking_level
from .pydantic_ai_patches import install_schema_cache
from .registry import SUGGESTED_MODELS, ApiFormat, ModelTarget
from .transport import CONNECT_TIMEOUT_SECONDS
lazy from .openai_compatible import CompatibleChatModel
lazy from .openai_sdk_patches import skip_request_transform

PLACEHOLDER_API_KEY = "none"  # Without a key, an SDK would read one from the environment.


def build_model(target: ModelTarget, api_key: str | None, http_client: AsyncClient) -> Model:
    # pydantic-ai knows which hosted models support thinking. For other models it silently drops the level.
    overrides_thinking_support = (
        target.provider not in SUGGESTED_MODELS or "supports_thinking" in target.settings.model_fields_set
    )
    profile = {"supports_thinking": target.settings.supports_thinking} if overrides_thinking_support else {}
    model = _MODEL_BUILDERS[target.settings.api](target, api_key or PLACEHOLDER_API_KEY, http_client, profile)
    install_schema_cache(model, target)
    return model


def build_model_settings(target: ModelTarget, thinking_level: ThinkingLevel) -> ModelSettings:
    settings: Any = (
        {"timeout": Timeout(None, connect=CONNECT_TIMEOUT_SECONDS)} if target.settings.api != "google" else {}
    )
    if target.provider in SUGGESTED_MODELS or target.settings.api == "anthropic":
        settings["cache"] = True
    if target.settings.api == "openai-responses":
        settings["openai_store"] = False
    if target.output_token_limit:
        settings["max_tokens"] = target.output_token_limit
    if target.settings.headers:
        settings["extra_headers"] = dict(target.settings.headers)
    selected_level = select_thinking_level(target, thinking_level)
    if selected_level not in (None, "off"):
        settings["thinking"] = selected_level
        if target.settings.supports_thinking_summary:
            settings["thinking_summary"] = True
    elif selected_level and target.provider in (*SUGGESTED_MODELS, "ollama"):
        settings["thinking"] = False  # Other servers have no common parameter that disables thinking.
    return cast(ModelSettings, settings)


def _build_openai_provider(target: ModelTarget, api_key: str, http_client: AsyncClient) -> Any:
    client = AsyncOpenAI(
        api_key=api_key, base_url=target.settings.base_url, http_client=http_client, max_retries=0
    )
    provider_name = "openrouter" if target.is_openrouter else target.provider
    if provider_name in ("openai", "openrouter", "deepseek", "ollama"):
        provider_class: Any = infer_provider_class(provider_name)
        return provider_class(openai_client=client)
    return OpenAICompatibleProvider("compatible", openai_client=client)


def _build_openai_chat_model(
    target: ModelTarget, api_key: str, http_client: AsyncClient, profile: Any
) -> Model:
    profile |= {
        # Otherwise a truncated stream is accepted as complete.
        "openai_chat_streaming_requires_finish_reason": True,
        # Some servers send cumulative token counts in every chunk.
        "openai_chat_streaming_repeats_usage_totals": True,
        "openai_supports_strict_tool_definition": False,
        "openai_chat_supports_max_completion_tokens": target.uses_max_completion_tokens,
    }
    provider = _build_openai_provider(target, api_key, http_client)
    skip_request_transform(provider.client)
    if target.is_openrouter:
        return OpenRouterModel(target.model, provider=provider, profile=profile)
    return CompatibleChatModel(target.model, provider=provider, profile=profile)


def _build_openai_responses_model(
    target: ModelTarget, api_key: str, http_client: AsyncClient, profile: Any
) -> Model:
    return OpenAIResponsesModel(
        target.model, provider=_build_openai_provider(target, api_key, http_client), profile=profile
    )


def _build_anthropic_model(
    target: ModelTarget, api_key: str, http_client: AsyncClient, profile: Any
) -> Model:
    client = AsyncAnthropic(
        api_key=api_key, base_url=target.settings.unversioned_url, http_client=http_client, max_retries=0
    )
    return AnthropicModel(target.model, provider=AnthropicProvider(anthropic_client=client), profile=profile)


def _build_google_model(target: ModelTarget, api_key: str, http_client: AsyncClient, profile: Any) -> Model:
    retry_options = HttpRetryOptions(attempts=1)
    provider = GoogleProvider(
        api_key=api_key,
        base_url=target.settings.unversioned_url,
        http_client=http_client,
        retry_options=retry_options,
    )
    return GoogleModel(target.model, provider=provider, profile=profile)


_MODEL_BUILDERS: dict[ApiFormat, Callable[[ModelTarget, str, AsyncClient, Any], Model]] = {
    "openai-chat": _build_openai_chat_model,
    "openai-responses": _build_openai_responses_model,
    "anthropic": _build_anthropic_model,
    "google": _build_google_model,
}
