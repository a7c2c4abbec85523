"""One agent's provider connections. The SDKs are imported on a worker thread, on first use."""

import asyncio
import gc
import sys
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

lazy from httpx2 import AsyncClient
lazy from pydantic_ai.models import Model

from ..clock import WallClock
from .conversation import ModelPrompt, ModelReply, ProgressCallback
from .registry import LOCAL_PROVIDER, ModelTarget
lazy from .local.server import LocalModelServer
lazy from .model_factory import build_model
lazy from .streaming import stream_completion
lazy from .transport import create_http_client

_import_lock = threading.Lock()  # Two threads cannot concurrently import a package with import cycles.


@cache
def _import_libraries() -> None:
    """Import the libraries that all providers need. The caller must hold `_import_lock`."""
    # httpx imports its CLI, with 5 MB of dependencies, unless that import fails.
    modules: dict[str, Any] = sys.modules
    modules.setdefault("httpx._main", None)
    import_module("genai_prices.data")  # First, so that later imports reuse the memory that it frees.
    import_module(".streaming", __package__)
    gc.freeze()  # Otherwise each full collection traverses these modules and delays every stream.


class ProviderConnectionPool:
    """Caches an HTTP client per server, a pydantic-ai model per target and key, and the local server."""

    def __init__(self, local_model_directory: Path, clock: WallClock) -> None:
        self._local_model_directory, self._clock = local_model_directory, clock
        self._local_server: LocalModelServer | None = None
        self._http_clients: dict[str, AsyncClient] = {}
        self._models: dict[tuple[ModelTarget, str | None], Model] = {}
        self._build_lock = asyncio.Lock()

    async def request_completion(
        self,
        target: ModelTarget,
        api_key: str | None,
        prompt: ModelPrompt,
        replay_thinking: bool,
        on_progress: ProgressCallback,
    ) -> ModelReply:
        """Make one attempt at `prompt`, with no retry. Raise `ProviderError` if the provider fails."""
        model = await self.get_model(target, api_key)
        async with self._acquire_server(target, on_progress):
            return await stream_completion(model, target, api_key, prompt, replay_thinking, on_progress)

    async def get_model(self, target: ModelTarget, api_key: str | None) -> Model:
        """Return the cached model for `target` and `api_key`, building it on a worker thread if needed."""
        if (target, api_key) not in self._models:
            async with self._build_lock:
                if (target, api_key) not in self._models:
                    self._models[target, api_key] = await asyncio.to_thread(
                        self._build_model, target, api_key
                    )
        return self._models[target, api_key]

    def _build_model(self, target: ModelTarget, api_key: str | None) -> Model:
        with _import_lock:
            _import_libraries()
            socket_path = self._get_local_server().socket_path if target.provider == LOCAL_PROVIDER else None
            address = str(socket_path or target.settings.base_url)
            if address not in self._http_clients:
                self._http_clients[address] = create_http_client(target.settings.base_url, socket_path)
            return build_model(target, api_key, self._http_clients[address])

    def _get_local_server(self) -> LocalModelServer:
        self._local_server = self._local_server or LocalModelServer(self._local_model_directory, self._clock)
        return self._local_server

    @asynccontextmanager
    async def _acquire_server(
        self, target: ModelTarget, on_progress: ProgressCallback
    ) -> AsyncIterator[None]:
        if target.provider != LOCAL_PROVIDER:
            yield
            return
        async with self._get_local_server().acquire_model(target, on_progress):
            yield

    async def close(self) -> None:
        for client in list(self._http_clients.values()):
            await client.aclose()
        if self._local_server:
            await self._local_server.close()
