"""A private, reference-counted Podman API service.

Its runtime directory is not `XDG_RUNTIME_DIR`, which is deleted at logout. It is under /tmp, like tmux's,
because Podman rejects long paths and expects a reboot to clear the directory.
"""

import asyncio
import hashlib
import json
import os
import re
import resource
import secrets
import shutil
import signal
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

lazy import podman

from .errors import SandboxError
from .orphan_cleanup import kill_conmon_processes, kill_pause_process
from .runtime import find_podman, get_runtime_directory, select_oci_runtime
from .runtime_lock import lock_runtime_directory, release_runtime_directory

STORAGE_DRIVERS = ("overlay", "vfs")  # vfs is slow with images, but works on any file system
START_TIMEOUT_SECONDS = 60
IDLE_TIMEOUT_SECONDS = 10  # how long the service keeps running after the gateway is killed
_EXCLUDED_ENV_PREFIXES = (
    "CONTAINER_",
    "CONTAINERS_CONF",
    "CONTAINERS_STORAGE",
    "XDG_",
    "DBUS_",
    "LISTEN_",
    "NOTIFY_",
)
_MAX_ULIMIT = 1 << 15
_CONTAINERS_CONF_TEMPLATE = """\
[containers]
base_hosts_file = "none"
default_sysctls = []
default_ulimits = ["nofile={files}:{files}", "nproc={processes}:{processes}"]
[engine]
events_logger = "none"
lock_type = "file"
"""


def build_podman_error(response_text: str) -> SandboxError:
    """Build an error from the message in `response_text`, which is plain text or JSON."""
    message_match = re.search(r'"message":("(?:[^"\\]|\\.)*")', response_text)
    return SandboxError(f"Podman: {json.loads(message_match[1]) if message_match else response_text}")


class PodmanService:
    """Manages one `podman system service` process, which runs while `ensure_running` is entered."""

    def __init__(self, name: str, image_directory: Path | None = None) -> None:
        """Configure the service without starting it. Only one process at a time may use `name`.

        If `image_directory` is None, images are lost at reboot.
        """
        self.runtime_directory = (
            get_runtime_directory() / hashlib.sha256(os.fsencode(f"{name}{image_directory}")).hexdigest()[:12]
        )
        self.socket_path = self.runtime_directory / "api.sock"
        self.storage_driver = STORAGE_DRIVERS[0]
        self.supports_limits = True
        self.image_directory = image_directory
        # Creating a container reads /etc/subuid, and concurrent reads can crash Podman.
        self.create_lock = asyncio.Lock()
        self._process: asyncio.subprocess.Process | None = None
        self._lifecycle_lock = asyncio.Lock()
        self._reference_count = 0
        self._directory_lock_fd: int | None = None

    @asynccontextmanager
    async def ensure_running(self) -> AsyncIterator[None]:
        """Keep the service running within the context.

        A service that has exited is restarted, and its containers are removed.
        """
        self._reference_count += 1
        try:
            async with self._lifecycle_lock:
                if not await self._is_responsive():
                    await self._start_service()
            yield
        finally:
            self._reference_count -= 1
            if not self._reference_count:
                await _run_to_completion(self._stop_if_unused())

    async def _stop_if_unused(self) -> None:
        async with self._lifecycle_lock:
            if not self._reference_count:
                await self._stop_service()
                await asyncio.to_thread(self._release_runtime_directory)

    async def call_api[T](self, operation: Callable[[Any], T]) -> T:
        """Call `operation` with a podman-py client in a thread, and return its result."""
        # With no container attached, the service may have reached its idle timeout since the last call.
        async with self.ensure_running():
            return await self._call_in_thread(operation)

    async def call_api_uninterrupted[T](self, operation: Callable[[Any], T]) -> T:
        """Like `call_api`, but a cancellation takes effect only after Podman has finished `operation`.

        Otherwise a cleanup could run before the creation or start that it is meant to undo.
        """
        return await _run_to_completion(self.call_api(operation))

    async def _call_in_thread[T](self, operation: Callable[[Any], T]) -> T:
        def run_operation() -> T:
            try:
                with podman.PodmanClient(base_url=f"unix://{quote(str(self.socket_path))}") as client:
                    return operation(client)
            except (OSError, podman.errors.PodmanError, podman.errors.DockerException) as error:
                raise build_podman_error(str(getattr(error, "explanation", None) or error)) from None

        return await asyncio.to_thread(run_operation)

    async def _is_responsive(self) -> bool:
        if not self._process or self._process.returncode is not None:
            return False
        try:  # A successful connect is not enough: a killed service's socket can outlive its connections.
            reader, writer = await asyncio.open_unix_connection(self.socket_path)
            with closing(writer):
                writer.write(b"HEAD /_ping HTTP/1.0\r\n\r\n")
                return bool(await asyncio.wait_for(reader.read(), START_TIMEOUT_SECONDS))
        except OSError:
            return False

    async def _start_service(self) -> None:
        podman_path = find_podman()
        await self._stop_service()
        try:
            await _run_to_completion(asyncio.to_thread(self._prepare_runtime_directory))
            error_messages = []
            for self.storage_driver in STORAGE_DRIVERS:
                if not (error_message := await self._launch_process(podman_path)):
                    break
                error_messages.append(error_message)
            else:
                raise SandboxError(f"Podman does not start: {error_messages[0]} Run: muntin doctor")
        except OSError as error:
            raise SandboxError(f"Cannot start Podman: {error}.") from None
        kill_pause_process(self.runtime_directory)
        await self._call_in_thread(_remove_orphan_containers)
        await asyncio.to_thread(kill_conmon_processes, self.runtime_directory)
        for stale_directory_name in ("places", "proxies"):
            await asyncio.to_thread(
                shutil.rmtree, self.runtime_directory / stale_directory_name, ignore_errors=True
            )

    def _prepare_runtime_directory(self) -> None:
        self._release_runtime_directory()
        self._directory_lock_fd = lock_runtime_directory(self.runtime_directory)
        boot_marker = self.runtime_directory / Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        if not boot_marker.exists():  # Podman's state from before a reboot is invalid
            for subdirectory in self.runtime_directory.glob("*/"):
                shutil.rmtree(subdirectory, ignore_errors=True)
        boot_marker.touch()
        for stale_socket in self.runtime_directory.glob("*.sock"):
            stale_socket.unlink(missing_ok=True)
        (self.runtime_directory / "containers.conf").write_text(
            _CONTAINERS_CONF_TEMPLATE.format(
                files=_get_ulimit(resource.RLIMIT_NOFILE), processes=_get_ulimit(resource.RLIMIT_NPROC)
            )
        )
        if self.image_directory:
            self.image_directory.mkdir(mode=0o700, exist_ok=True)

    def _release_runtime_directory(self) -> None:
        if (directory_fd := self._directory_lock_fd) is not None:
            self._directory_lock_fd = None
            release_runtime_directory(self.runtime_directory, directory_fd)

    async def _launch_process(self, podman_path: str) -> str | None:
        """Start the service and wait until it responds. Return None on success, else the error message."""
        # Use a new name each time, because a service that is still exiting unlinks its socket.
        self.socket_path = self.runtime_directory / f"{secrets.token_hex(4)}.sock"
        options = {
            "root": (self.image_directory or self.runtime_directory) / self.storage_driver,
            "runroot": self.runtime_directory / "run",
            "tmpdir": self.runtime_directory / "libpod/tmp",
            "storage-driver": self.storage_driver,
            "storage-opt": "overlay.skip_mount_home=true" if self.storage_driver == "overlay" else None,
            "runtime": select_oci_runtime(),
        }
        log_path = self.runtime_directory / "service.log"
        with log_path.open("wb") as log_file:
            self._process = await asyncio.create_subprocess_exec(
                podman_path,
                *(f"--{name}={value}" for name, value in options.items() if value),
                "system",
                "service",
                f"--time={IDLE_TIMEOUT_SECONDS}",
                f"unix://{self.socket_path}",
                stdin=asyncio.subprocess.DEVNULL,
                stdout=log_file,
                stderr=log_file,
                env=self._build_env(),
                cwd="/",
                start_new_session=True,
            )
        await asyncio.to_thread(lambda: podman)  # resolves the slow lazy import while Podman starts
        with suppress(TimeoutError):
            async with asyncio.timeout(START_TIMEOUT_SECONDS):
                while self._process.returncode is None:
                    if await self._is_responsive():
                        return None
                    await asyncio.sleep(0.01)
        await self._stop_service()
        return log_path.read_text(errors="replace").strip().rpartition("\n")[2].rstrip(".") + "."

    def _build_env(self) -> dict[str, str]:
        env = {
            name: value for name, value in os.environ.items() if not name.startswith(_EXCLUDED_ENV_PREFIXES)
        }
        env["XDG_RUNTIME_DIR"] = str(self.runtime_directory)
        env["CONTAINERS_CONF"] = str(self.runtime_directory / "containers.conf")
        if not self.image_directory:  # pulling images needs the user's registry settings in HOME
            env["HOME"] = str(self.runtime_directory)
        # systemd delegates cgroups over D-Bus
        if os.access(bus_path := f"/run/user/{os.geteuid()}/bus", os.W_OK):
            env["DBUS_SESSION_BUS_ADDRESS"] = f"unix:path={bus_path}"
        return env

    async def _stop_service(self) -> None:
        if process := self._process:
            self._process = None
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            await process.wait()
            kill_pause_process(self.runtime_directory)


async def _run_to_completion[T](coroutine: Coroutine[Any, Any, T]) -> T:
    """Await `coroutine`. If the caller is cancelled, wait for it to finish before raising."""
    task = asyncio.create_task(coroutine)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        with suppress(SandboxError, OSError):
            await task
        raise


def _remove_orphan_containers(client: Any) -> None:
    for container in client.containers.list(all=True, sparse=True):
        with suppress(OSError):  # its removal was already in progress
            container.remove(force=True)


def _get_ulimit(resource_id: int) -> int:
    """Return the hard limit for `resource_id`, capped at `_MAX_ULIMIT`.

    Podman's defaults can exceed this process's hard limit, and then no container starts.
    """
    hard_limit = resource.getrlimit(resource_id)[1]
    return _MAX_ULIMIT if hard_limit == resource.RLIM_INFINITY else min(hard_limit, _MAX_ULIMIT)
