"""The llama.cpp subprocess that serves one agent's local models."""

import asyncio
import os
import secrets
import shutil
import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import httpx2

from ...clock import WallClock
from ...tasks import BackgroundTasks
from ..conversation import ModelError, ProgressCallback
from ..registry import ModelTarget
from ..transport import create_http_client
from .catalog import get_server_path, get_weights_path, is_server_installed

IDLE_TIMEOUT_SECONDS = 600
_POLL_INTERVAL_SECONDS = 0.05
_SERVER_OPTIONS = (
    "--parallel",
    "1",
    "--cache-ram",
    "1024",
    "--jinja",
    "--no-webui",
    "--no-slots",
    "--offline",
)
# If the gateway is killed, stdin closes. The script then removes the socket's directory ($0) and kills the
# process group.
_WATCHDOG_SCRIPT = 'exec 3<&0; (read _ <&3; rm -r "$0"; kill -9 0) & exec "$@"'


class LocalModelServer:
    """Starts llama.cpp on a private Unix socket at the first request, and stops it when it is idle."""

    def __init__(self, local_model_directory: Path, clock: WallClock) -> None:
        # The length of a Unix socket path is limited, so it is not under the data directory.
        self.socket_path = Path("/tmp", f"muntin-llama-{secrets.token_hex(8)}", "llama.sock")
        self._local_model_directory, self._clock = local_model_directory, clock
        self._log_path = self.socket_path.with_name("llama.log")
        self._process: asyncio.subprocess.Process | None = None
        self._loaded_model: tuple[str, int | None] | None = None
        self._request_lock = asyncio.Lock()
        self._idle_tasks = BackgroundTasks()

    @asynccontextmanager
    async def acquire_model(self, target: ModelTarget, on_progress: ProgressCallback) -> AsyncIterator[None]:
        """Load `target` and hold the server exclusively. Concurrent requests would be no faster."""
        async with self._request_lock:
            await self._idle_tasks.close()
            try:
                requested_model = target.model, target.settings.context_window
                if (
                    self._loaded_model != requested_model
                    or not self._process
                    or self._process.returncode is not None
                ):
                    on_progress("status", f"loading {target.model}")
                    try:
                        await self._start_process(target)
                    finally:
                        on_progress("status", "")
                    self._loaded_model = requested_model
                yield
            finally:
                self._idle_tasks.start_task(
                    self._stop_when_idle(self._clock.get_time() + IDLE_TIMEOUT_SECONDS)
                )

    async def close(self) -> None:
        await self._idle_tasks.close()
        await self._stop_process()

    async def _start_process(self, target: ModelTarget) -> None:
        weights_file = get_weights_path(self._local_model_directory, target.model)
        if not (is_server_installed(self._local_model_directory) and weights_file.exists()):
            raise ModelError(f"{target.name} is not installed. Run: muntin setup --local {target.model}")
        await self._stop_process()
        self.socket_path.parent.mkdir(mode=0o700)
        server_argv = [
            str(get_server_path(self._local_model_directory)),
            "--model",
            str(weights_file),
            "--host",
            str(self.socket_path),
            "--ctx-size",
            str(target.settings.context_window),
            *_SERVER_OPTIONS,
        ]
        with self._log_path.open("wb") as log_file:
            self._process = await asyncio.create_subprocess_exec(
                "/bin/sh",
                "-c",
                _WATCHDOG_SCRIPT,
                self.socket_path.parent,
                *server_argv,
                stdin=asyncio.subprocess.PIPE,
                start_new_session=True,
                stdout=log_file,
                stderr=log_file,
                # Busy-waiting OpenMP threads are many times slower on a loaded machine.
                env={"PATH": os.defpath, "HOME": str(self.socket_path.parent), "OMP_WAIT_POLICY": "PASSIVE"},
            )
        async with create_http_client(target.settings.base_url, self.socket_path) as client:
            while not await _is_server_ready(client):
                if self._process.returncode is not None:
                    last_log_line = self._log_path.read_text("utf-8", "replace").strip().rpartition("\n")[2]
                    raise ModelError(f"llama.cpp could not load {weights_file}: {last_log_line}")
                await asyncio.sleep(_POLL_INTERVAL_SECONDS)

    async def _stop_when_idle(self, deadline: float) -> None:
        await self._clock.sleep_until(deadline)
        await self._stop_process()

    async def _stop_process(self) -> None:
        self._loaded_model = None
        if self._process and self._process.stdin:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            await self._process.wait()
            self._process.stdin.close()
            self._process = None
        shutil.rmtree(self.socket_path.parent, ignore_errors=True)


async def _is_server_ready(client: httpx2.AsyncClient) -> bool:
    try:
        return (await client.get("http://localhost/health")).is_success
    except httpx2.TransportError:
        return False
