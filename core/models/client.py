"""Model requests with retries, API key rotation and fallback models."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from itertools import pairwise

from ..boxes.credentials import CredentialStore
from ..clock import WallClock
from ..errors import MuntinError
from ..protocol.number_format import format_count, format_duration
from .api_key_pool import ApiKey, ApiKeyPool, load_api_keys
from .capability_probe import CapabilityProbe
from .catalog import ModelCatalog
from .connection_pool import ProviderConnectionPool
from .conversation import (
    ContextOverflowError,
    ModelError,
    ModelPrompt,
    ModelReply,
    ProgressCallback,
    UsageCallback,
)
from .failures import FailureKind, ProviderError, find_unsupported_capability, is_thinking_replay_error
from .headers import resolve_headers
from .images import ImageCache
from .parameter_fallbacks import find_input_limit, find_setting_change
from .registry import ModelTarget
from .retry import (
    LAST_MODEL_MAX_RETRIES_BY_KIND,
    MAX_RETRIES_BY_KIND,
    MAX_RETRY_DELAY_SECONDS,
    get_retry_delay,
)
from .token_estimate import estimate_prompt_tokens, was_prompt_truncated


class ModelClient:
    """Sends one agent's model requests. Each returns a complete reply or raises `MuntinError`."""

    def __init__(self, catalog: ModelCatalog, credential_store: CredentialStore, clock: WallClock) -> None:
        self._catalog, self._credential_store, self._clock = catalog, credential_store, clock
        self._api_key_pool = ApiKeyPool(clock)
        self._image_cache = ImageCache()
        self._capability_probe = CapabilityProbe(catalog, clock)
        self._connection_pool = ProviderConnectionPool(catalog.local_model_directory, clock)

    async def preload_model(self, model_name: str) -> None:
        """Import the SDK of `model_name`, so that its first request is not delayed. Send no request."""
        with suppress(MuntinError):  # The turn that uses the model reports the error.
            await self._connection_pool.get_model(self._catalog.resolve_target(model_name), None)

    async def close(self) -> None:
        await self._connection_pool.close()

    async def complete_with_fallbacks(
        self,
        prompt: ModelPrompt,
        on_progress: ProgressCallback,
        on_failed_attempt: UsageCallback | None = None,
    ) -> ModelReply:
        """Return a reply from `prompt.model`, or else from the first of `prompt.fallbacks` that succeeds.

        `ContextOverflowError` is raised without trying a fallback. Cancellation closes the stream.
        """
        model_names = list(dict.fromkeys((prompt.model, *prompt.fallbacks)))
        for model_name, fallback_name in pairwise(model_names):
            try:
                target = self._catalog.resolve_target(model_name)
                return await self.complete_with_retries(
                    target, prompt, on_progress, None, on_failed_attempt, MAX_RETRIES_BY_KIND
                )
            except ContextOverflowError:
                raise
            except MuntinError as error:
                on_progress("discard", "")
                on_progress("warning", f"{error} Falling back to {fallback_name}.")
        target = self._catalog.resolve_target(model_names[-1])
        return await self.complete_with_retries(target, prompt, on_progress, None, on_failed_attempt)

    async def complete_with_retries(
        self,
        target: ModelTarget,
        prompt: ModelPrompt,
        on_progress: ProgressCallback,
        api_key: str | None = None,
        on_failed_attempt: UsageCallback | None = None,
        max_retries_by_kind: Mapping[FailureKind, int] = LAST_MODEL_MAX_RETRIES_BY_KIND,
    ) -> ModelReply:
        """Return a reply from `target`, using `api_key` or else the agent's stored keys.

        A failed attempt is repeated immediately if it can omit a feature that the server rejected or use
        another key, and otherwise after the delay from `get_retry_delay`. `on_failed_attempt` receives the
        usage of each failed attempt that the server bills.
        """
        api_keys: list[ApiKey] = (
            [api_key] if api_key else await load_api_keys(target, self._catalog, self._credential_store)
        )
        retry_counts: Counter[FailureKind] = Counter()
        replay_thinking, round_started_at = True, self._clock.get_time()
        image_request = await self._image_cache.prepare_request(prompt, target.name, on_progress)
        await self._capability_probe.refresh_before_request(target)
        request_settings: dict[str, object] = {}  # overrides for this request only
        if headers := target.settings.headers:
            request_settings["headers"] = await resolve_headers(
                headers, self._catalog.agent_id, self._credential_store
            )
        while True:
            prompt = image_request.build_prompt()
            selected_key = self._api_key_pool.select_key(api_keys, round_started_at)
            effective_target = self._catalog.apply_learned_capabilities(target)
            if request_settings:
                effective_target = effective_target.with_capabilities(**request_settings)
            try:
                reply = await self._connection_pool.request_completion(
                    effective_target, selected_key, prompt, replay_thinking, on_progress
                )
            except ProviderError as error:
                if error.usage and on_failed_attempt:
                    on_failed_attempt(target.name, error.usage)
                if replay_thinking and is_thinking_replay_error(error):
                    replay_thinking = False
                elif change := find_setting_change(error, effective_target, prompt.thinking):
                    if change.is_temporary:
                        request_settings[change.name] = change.value
                    else:
                        request_settings.pop(change.name, None)  # it would override the new value
                        self._catalog.record_capability(target, change.name, change.value)
                    if change.notice:
                        on_progress("warning", f"{error} Continuing with {change.notice} for {target.name}.")
                elif capability := find_unsupported_capability(error, effective_target, prompt):
                    self._catalog.record_capability(target, capability.setting_name, False)
                    on_progress(
                        "warning", f"{error} Continuing with no {capability.label} for {target.name}."
                    )
                elif not (
                    image_request.omit_next_candidate(error)
                    or self._api_key_pool.rotate_key(api_keys, selected_key, error, round_started_at)
                ):
                    retry_counts[error.kind] += 1
                    max_retries = max_retries_by_kind.get(error.kind, 0)
                    if input_limit := find_input_limit(error):
                        self._catalog.record_capability(target, "context_window", input_limit)
                    await self._wait_before_retry(
                        target, error, retry_counts[error.kind], max_retries, on_progress
                    )
                    round_started_at = self._clock.get_time()
                on_progress("discard", "")
            else:
                self._api_key_pool.clear_cooldown(selected_key)
                image_request.record_success(on_progress)
                await self._capability_probe.refresh_after_reply(target, selected_key)
                self._detect_prompt_truncation(target, prompt, reply, on_progress)
                return reply

    async def _wait_before_retry(
        self,
        target: ModelTarget,
        error: ProviderError,
        retry_number: int,
        max_retries: int,
        on_progress: ProgressCallback,
    ) -> None:
        """Sleep for the delay of retry `retry_number`, or raise `ModelError` if `error` is not retried."""
        delay_seconds = get_retry_delay(retry_number, max_retries, error.retry_after_seconds)
        if delay_seconds is None:
            raise self._build_final_error(target, error) from None
        delay_text = format_duration(delay_seconds)
        on_progress("status", f"{error.summary}, retry {retry_number} of {max_retries} in {delay_text}")
        try:
            await self._clock.sleep_until(self._clock.get_time() + delay_seconds)
        finally:
            on_progress("status", "")

    def _build_final_error(self, target: ModelTarget, error: ProviderError) -> ModelError:
        """Build the error that ends the request: the message of `error`, followed by its fix."""
        if error.kind == "overflow":
            return ContextOverflowError(str(error))
        if error.kind == "key":
            return ModelError(f"{error} {self._catalog.format_api_key_hint(target)}")
        if error.kind == "refused" and "anthropic-workspace-id" in error.detail:
            return ModelError(
                f"{error} Give it with: muntin setup --provider {target.provider} --key-stdin "
                f"--header 'anthropic-workspace-id: ID' --agent {self._catalog.agent_id}"
            )
        if error.kind == "unknown":
            return ModelError(f"{error} To list its models, run: muntin models {target.provider}")
        if error.retry_after_seconds and error.retry_after_seconds > MAX_RETRY_DELAY_SECONDS:
            return ModelError(
                f"{error} The server requests a wait of {format_duration(error.retry_after_seconds)}."
            )
        return ModelError(str(error))

    def _detect_prompt_truncation(
        self, target: ModelTarget, prompt: ModelPrompt, reply: ModelReply, on_progress: ProgressCallback
    ) -> None:
        """Warn, and record a smaller context window for `target`, if the server truncated `prompt`.

        Some servers silently drop the start of a long prompt. Their input token count, rounded up to a power
        of two, is taken as the window until a later reply reports a larger count.
        """
        usage = reply.event.usage
        if not usage.estimated and was_prompt_truncated(prompt, usage.input):
            self._catalog.record_capability(target, "context_window", 1 << (usage.input - 1).bit_length())
            on_progress(
                "warning",
                f"{target.name} read {format_count(usage.input)} tokens of about "
                f"{format_count(estimate_prompt_tokens(prompt))}, so the prompt was truncated. "
                "Give the server a larger context window (for Ollama, OLLAMA_CONTEXT_LENGTH), "
                "or set context_window in models.toml.",
            )
        elif usage.input > (self._catalog.apply_learned_capabilities(target).settings.context_window or 0):
            self._catalog.clear_capability(target, "context_window")
