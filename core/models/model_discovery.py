"""Fetch a server's model names and the capabilities that it reports for them."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import httpx2

from .failures import ProviderError, classify_failure, describe_root_cause, format_error_detail
from .headers import list_header_secrets
from .registry import OPENROUTER_MAX_OUTPUT_TOKENS, SUGGESTED_MODELS, ModelTarget, ProviderConfig
from .transport import create_http_client

_CONTEXT_WINDOW_FIELDS = ("n_ctx", "context_length", "max_model_len", "max_input_tokens", "inputTokenLimit")
_NON_CHAT_MODEL_PATTERN = re.compile(
    r"embed|rerank|moderation|whisper|transcribe|tts|realtime|dall-e|image|sora|veo-"
)


async def fetch_chat_models(
    provider_name: str, provider: ProviderConfig, api_key: str | None, timeout_seconds: float = 15
) -> dict[str, int | None]:
    """Return each chat model's context window, or None if unreported. The suggested model is first."""
    match provider.api:
        case "anthropic":
            url = f"{provider.unversioned_url}/v1/models?limit=1000"
            headers = {"x-api-key": api_key, "anthropic-version": "2023-06-01"}
        case "google":
            url, headers = (
                f"{provider.unversioned_url}/v1beta/models?pageSize=1000",
                {"x-goog-api-key": api_key},
            )
        case _:
            url, headers = f"{provider.base_url}/models", {"authorization": api_key and f"Bearer {api_key}"}
    entries = await _fetch_entries(provider_name, url, headers | provider.headers, api_key, timeout_seconds)
    context_windows = {name: _find_context_window(entry) for name, entry in entries.items()}
    chat_model_names = [
        model_name for model_name in context_windows if not _NON_CHAT_MODEL_PATTERN.search(model_name)
    ]
    return {
        model_name: context_windows[model_name]
        for model_name in sorted(
            chat_model_names, key=lambda model_name: model_name != SUGGESTED_MODELS.get(provider_name)
        )
    }


async def fetch_reported_capabilities(target: ModelTarget, api_key: str | None) -> dict[str, object]:
    """Return the `ModelCapabilities` values that the server of `target` currently reports for it."""
    settings = target.settings
    # Ollama's /api/ps has the window that it allocated, and its model list has none.
    url = (
        f"{settings.unversioned_url}/api/ps" if target.provider == "ollama" else f"{settings.base_url}/models"
    )
    entries = await _fetch_entries(
        target.provider, url, {"authorization": api_key and f"Bearer {api_key}"}, api_key, 5
    )
    names = [target.model, f"{target.model}:latest", *[target.model.partition(":")[0]] * target.is_openrouter]
    entry = next((entries[name] for name in names if name in entries), {})
    if not (context_window := _find_context_window(entry)):
        return {}
    capabilities: dict[str, object] = {"context_window": context_window}
    if target.is_openrouter:
        limits = [OPENROUTER_MAX_OUTPUT_TOKENS, context_window // 4]
        with suppress(LookupError, TypeError, ValueError):
            limits.append(int(entry["top_provider"]["max_completion_tokens"]))
        capabilities["max_output_tokens"] = min(limit for limit in limits if limit > 0)
        with suppress(LookupError, TypeError, ValueError):
            prices = [float(entry["pricing"][name]) * 1e6 for name in ("prompt", "completion")]
            if all(0 <= price < 1e6 for price in prices):  # A router's price is -1.
                capabilities["input_usd"], capabilities["output_usd"] = prices
    return capabilities


async def _fetch_entries(
    provider_name: str,
    url: str,
    headers: Mapping[str, str | None],
    api_key: str | None,
    timeout_seconds: float,
) -> dict[str, dict[str, Any]]:
    """Fetch the model list at `url`, and return its entries by model name."""
    try:
        async with create_http_client(url) as client:
            request_headers = {header: value for header, value in headers.items() if value}
            response = await client.get(url, headers=request_headers, timeout=timeout_seconds)
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise ProviderError(provider_name, "unreachable", f"{describe_root_cause(error)} at {url}") from None
    try:
        body = response.json()
        if response.is_success:
            entries = body if isinstance(body, list) else body.get("data", body.get("models")) or []
            return {(entry.get("id") or entry["name"]).removeprefix("models/"): entry for entry in entries}
    except ValueError, LookupError, TypeError, AttributeError, RecursionError:
        body = f"{url} is not a list of models"
    detail = format_error_detail(body, api_key, *list_header_secrets(headers.values()))
    raise ProviderError(
        provider_name, classify_failure(response.status_code, detail), f"{detail} ({response.status_code})"
    )


def _find_context_window(entry: dict[str, Any]) -> int | None:
    metadata = entry["meta"] | entry if isinstance(entry.get("meta"), dict) else entry
    return next(
        (
            metadata[field_name]
            for field_name in _CONTEXT_WINDOW_FIELDS
            if isinstance(metadata.get(field_name), int) and metadata[field_name] > 255
        ),
        None,
    )
