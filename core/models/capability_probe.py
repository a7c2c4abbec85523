"""Keeps the windows and prices that a server reports about itself up to date."""

import asyncio
from contextlib import suppress

from ..clock import WallClock
from ..errors import MuntinError
from .catalog import ModelCatalog
from .registry import ModelTarget
lazy from .model_discovery import fetch_reported_capabilities

HOSTED_REFRESH_SECONDS = 3600
LOCAL_REFRESH_SECONDS = 15
# These servers choose a window each time that they load a model.
DYNAMIC_WINDOW_PROVIDERS = ("ollama", "llamacpp")
_OLLAMA_DEFAULT_WINDOW = 4096  # Version 0.1.0 stored this in models.toml during setup.


class CapabilityProbe:
    """Records what OpenRouter, Ollama and llama.cpp report. A value in `models.toml` takes precedence."""

    def __init__(self, catalog: ModelCatalog, clock: WallClock) -> None:
        self._catalog, self._clock = catalog, clock
        self._refreshed_at: dict[ModelTarget, float] = {}
        self._lock = asyncio.Lock()

    async def refresh_before_request(self, target: ModelTarget) -> None:
        if target.is_openrouter:
            await self._refresh_capabilities(target, None, HOSTED_REFRESH_SECONDS)

    async def refresh_after_reply(self, target: ModelTarget, api_key: str | None) -> None:
        """Refresh a local server's window, which exists only while the model is loaded."""
        if target.provider in DYNAMIC_WINDOW_PROVIDERS:
            await self._refresh_capabilities(target, api_key, LOCAL_REFRESH_SECONDS)

    async def _refresh_capabilities(
        self, target: ModelTarget, api_key: str | None, interval_seconds: float
    ) -> None:
        async with self._lock:
            now = self._clock.get_time()
            if abs(now - self._refreshed_at.get(target, -interval_seconds)) < interval_seconds:
                return
            with suppress(MuntinError):  # The bundled table applies, and the request reports any outage.
                for name, value in (await fetch_reported_capabilities(target, api_key)).items():
                    configured_value = getattr(target.settings, name)
                    is_stale = target.provider == "ollama" and configured_value == _OLLAMA_DEFAULT_WINDOW
                    if configured_value is None or is_stale:
                        self._catalog.record_capability(target, name, value)
            self._refreshed_at[target] = now
