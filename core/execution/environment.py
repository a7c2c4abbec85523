"""A running execution environment: its worker, mounts, proxy and secrets."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from secrets import token_hex
from typing import Self

from ...sandbox.container import BindMount, ContainerSpec, open_container_worker
from ...sandbox.errors import SandboxError
from ...sandbox.host import open_host_worker
from ...sandbox.podman_service import PodmanService
from ...sandbox.worker.env_files import SEARCH_LIMIT_TEXT, is_env_file_name
from ...sandbox.worker_client import OutputCallback, WorkerClient, WorkerProcess
from ..boxes.box import Box
from ..errors import MuntinError
from ..paths import HomePaths, ensure_private_directory
from ..policy.session_spec import SessionSpec
from .container_setup import ContainerSetup, build_container_setup
from .env_secrets import register_env_secrets
from .errors import translate_sandbox_errors
from .failure_hints import list_mount_hints
from .git.change_review import GitOwner
from .git.config import SettingsPolicy
from .git.guard import GitGuard
from .missing_programs import SYSTEM_PROGRAM_DIRECTORIES, list_missing_program_hints
from .mount_plan import SCRATCH_DIRECTORY, MountPlan
from .podman_services import get_podman_service
from .ports import PortTunnels
from .project_state import ProjectState
from .proxy import EgressProxy
from .secret_masks import Secret
from .secrets import read_required_secret
from .worker_env import build_container_env, build_host_env

type EnsureImage = Callable[[PodmanService, str], Awaitable[str]]  # from an image name to its id
type OpenProxy = Callable[[Path], Awaitable[EgressProxy]]  # takes the socket path

_MAX_SETTINGS_BYTES = 1 << 20


def _get_permission_key(spec: SessionSpec) -> tuple[object, ...]:
    sandbox_config = spec.sandbox.model_copy(update={"idle": 0})
    return dict(sandbox_config), spec.sandboxed, spec.project, spec.guest, spec.elevated


class ExecutionEnvironment:
    """A worker process, in a container or on the host, that runs commands and file operations."""

    worker: WorkerClient
    mount_plan: MountPlan
    git: GitGuard
    _mount_fingerprint: list[object]

    def __init__(self, box: Box, spec: SessionSpec, on_host: bool) -> None:
        self.spec = spec
        self.on_host = on_host
        self.secrets: dict[str, Secret] = {}  # the values to mask in output, by name
        self.proxy: EgressProxy | None = None
        self.tunnels: PortTunnels | None = None  # None on the host, for a guest and for an MCP server
        self.setup = ContainerSetup()
        self._toolchain_fingerprint: list[int | None] = []
        self._project_state: ProjectState | None = None  # None for a guest and for an MCP server
        self._is_reported_by_oversized_root: dict[Path, bool] = {}
        self._box = box
        self._exit_stack = AsyncExitStack()

    @classmethod
    async def open(
        cls,
        home: HomePaths,
        box: Box,
        spec: SessionSpec,
        *,
        on_host: bool,
        extra_mounts_only: bool,
        owner_key: str | None,
        ensure_image: EnsureImage,
        open_proxy: OpenProxy,
        git_owner: GitOwner | None,
    ) -> Self:
        """Start a worker under `spec`, on the host or in a container. A failure releases every resource.

        `extra_mounts_only` and `owner_key` are as in `MountPlan.from_spec`. A container calls `ensure_image`
        if `spec` names an image, and `open_proxy` if it allows any network access.
        """
        environment = cls(box, spec, on_host)
        if not (spec.guest or extra_mounts_only):
            environment._project_state = ProjectState(home, box.id, spec.project)
        async with environment._exit_stack:
            with translate_sandbox_errors():
                mount_plan = await asyncio.to_thread(
                    MountPlan.from_spec,
                    home,
                    box.id,
                    spec,
                    on_host=on_host,
                    extra_mounts_only=extra_mounts_only,
                    owner_key=owner_key,
                )
                environment.mount_plan = await asyncio.to_thread(
                    mount_plan.apply_write_protection, home, on_host
                )
                environment._mount_fingerprint = environment.mount_plan.compute_fingerprint()
                environment.git = GitGuard(spec, home.agents_directory / box.id / "git", git_owner)
                environment._exit_stack.push_async_callback(environment.git.close)
                environment.worker = await (
                    environment._open_host_worker()
                    if on_host
                    else environment._open_container_worker(home, ensure_image, open_proxy)
                )
            environment._exit_stack.push_async_callback(environment.worker.close)
            environment.git.worker = environment.worker
            await environment._write_home_settings()
            for secret_name in spec.sandbox.secrets:
                with suppress(MuntinError):  # reported when a command requests the secret
                    await environment.load_secret(secret_name)
            await environment.refresh_secrets()
            exit_stack = environment._exit_stack.pop_all()
        environment._exit_stack = exit_stack
        return environment

    @property
    def is_alive(self) -> bool:
        return self.worker.is_alive

    def is_compatible(self, spec: SessionSpec) -> bool:
        """Return True if a session with `spec` can reuse this environment and its mounts are intact."""
        is_usable = self.is_alive and self.worker.is_intact and self.has_same_permissions(spec)
        is_usable = is_usable and not self.git.is_outdated
        return is_usable and (
            self.on_host or self.mount_plan.compute_fingerprint() == self._mount_fingerprint
        )

    def has_outdated_toolchains(self) -> bool:
        """Return True if a client has since opened the project with another PATH, or its programs changed."""
        if not (self.spec.project and self._project_state and self.setup.shell_env):
            return False
        return (
            self._project_state.load_shell_env() != self.setup.shell_env
            or self.setup.compute_toolchain_fingerprint() != self._toolchain_fingerprint
        )

    def has_same_permissions(self, spec: SessionSpec) -> bool:
        return _get_permission_key(spec) == _get_permission_key(self.spec)

    @property
    def is_awaiting_confirm(self) -> bool:
        return self.git.is_awaiting_confirm or bool(self.proxy and self.proxy.is_awaiting_confirm)

    @property
    def connection_count(self) -> int:
        return self.git.connection_count + (self.proxy.connection_count if self.proxy else 0)

    def list_failure_hints(self, output: str) -> Iterator[str]:
        """Yield the sandbox restrictions that affected a command and are not evident from its `output`."""
        if self.proxy and self.proxy.denial_reason:
            yield f"network: {self.proxy.denial_reason}"
        if self.on_host:
            return
        if self.tunnels and self.tunnels.failure_reason:
            yield self.tunnels.failure_reason
            self.tunnels.failure_reason = ""
        if self._project_state and not self.spec.sandbox.image:
            directory = self.mount_plan.working_directory
            yield from list_missing_program_hints(output, directory, self._project_state, self.is_visible)
        yield from self.git.drain_notes()
        yield from list_mount_hints(output, self.mount_plan, self.spec.sandbox.workspace_access == "rw")

    def is_visible(self, path: Path) -> bool:
        """Return True if a container without an image has the host's `path`."""
        mount_targets = [*self.mount_plan.writable_by_path, *(mount.target for mount in self.setup.mounts)]
        return any(map(path.is_relative_to, [*mount_targets, *SYSTEM_PROGRAM_DIRECTORIES]))

    async def close(self) -> None:
        await self._exit_stack.aclose()

    async def load_secret(self, name: str) -> str:
        """Return the secret `name`, and mask its value in all later output of this environment."""
        value = await read_required_secret(self._box, name)
        if (previous_secret := self.secrets.get(name, value)) != value:
            self.secrets[f"{name}#{len(self.secrets) + 1}"] = previous_secret  # it stays masked
        self.secrets[name] = value
        return value

    async def refresh_secrets(self) -> None:
        """Mask the secrets in the project's and workspace's current `.env` files in all later output."""
        with suppress(SandboxError):  # the caller's own request reports a lost worker
            for root in filter(None, (self.mount_plan.project, self.mount_plan.workspace)):
                contents, is_complete = await self.worker.read_env_files(str(root))
                for data in contents:
                    register_env_secrets(data, self.secrets)
                if not is_complete:
                    self._is_reported_by_oversized_root.setdefault(root, False)

    def drain_secret_warnings(self) -> list[str]:
        """Return one warning for each directory in which the search for `.env` files first hit a limit."""
        roots = [root for root, is_reported in self._is_reported_by_oversized_root.items() if not is_reported]
        self._is_reported_by_oversized_root |= dict.fromkeys(roots, True)
        return [f"some .env secrets in {root} may not be masked: {SEARCH_LIMIT_TEXT}" for root in roots]

    def register_file_secrets(self, file_name: str, data: bytes) -> None:
        """Mask the secrets in `data` in all later output, if `file_name` is that of a `.env` file."""
        if is_env_file_name(file_name):
            register_env_secrets(data, self.secrets)

    def build_command_env(self, secrets: Mapping[str, str]) -> dict[str, str]:
        clean_env = self.setup.build_clean_env() if secrets and not self.on_host else {}
        return self.git.build_env(secrets) | clean_env | dict(secrets)

    def start_process(
        self,
        command: str | Sequence[str],
        on_output: OutputCallback,
        on_stderr: OutputCallback | None = None,
        env: Mapping[str, str] | None = None,
        stdin: bool = False,
    ) -> WorkerProcess:
        """Start `command`, a shell string or an argv. Its output is neither masked nor size-limited."""
        with translate_sandbox_errors():
            process = self.worker.start_process(
                command,
                self.mount_plan.working_directory,
                on_output,
                on_stderr=on_stderr,
                env=env,
                stdin=stdin,
            )
        self.git.watch_process(process)
        return process

    async def _open_host_worker(self) -> WorkerClient:
        writable_by_path = self.mount_plan.writable_by_path
        owner_path = self._project_state.load_shell_env().get("PATH") if self._project_state else None
        roots = [
            root
            for root in (self.mount_plan.project, self.mount_plan.workspace, self.mount_plan.scratch)
            if root
        ]
        return await open_host_worker(
            roots,
            [path for path in writable_by_path if not writable_by_path[path]],
            build_host_env(owner_path),
        )

    async def _open_container_worker(
        self, home: HomePaths, ensure_image: EnsureImage, open_proxy: OpenProxy
    ) -> WorkerClient:
        sandbox_config, mount_plan = self.spec.sandbox, self.mount_plan
        setup_task = asyncio.create_task(  # it runs while Podman's service and git are being prepared
            asyncio.to_thread(
                build_container_setup,
                home,
                self._box.id,
                self.spec,
                mount_plan,
                is_owner_session=bool(self._project_state),
            )
        )
        self._exit_stack.push_async_callback(lambda: asyncio.gather(setup_task, return_exceptions=True))
        service = get_podman_service(home, bool(sandbox_config.image))
        await self._exit_stack.enter_async_context(service.ensure_running())
        image_id = await ensure_image(service, sandbox_config.image) if sandbox_config.image else None
        git_policy = SettingsPolicy(mount_plan.list_writable_roots(), home.agents_directory)
        git_directory = mount_plan.project or mount_plan.workspace or Path("/")
        git_mounts = await self.git.open(
            git_policy, git_directory, mount_plan.main_repository, mount_plan.enclosing_repository
        )
        mounts = [
            BindMount(path, path, is_writable) for path, is_writable in mount_plan.writable_by_path.items()
        ]
        mounts = list({mount.target: mount for mount in (*mounts, *git_mounts)}.values())
        if mount_plan.scratch:
            mounts.append(BindMount(mount_plan.scratch, SCRATCH_DIRECTORY, writable=True))
        proxy_socket = None
        if sandbox_config.network not in ("none", ()):
            proxy_socket = ensure_private_directory(service.runtime_directory / "proxies") / token_hex(8)
            self._exit_stack.callback(proxy_socket.unlink, missing_ok=True)
            self.proxy = await open_proxy(proxy_socket)
            self._exit_stack.push_async_callback(self.proxy.close)
        tunnel_socket = None
        if self._project_state:
            tunnel_socket = ensure_private_directory(service.runtime_directory / "proxies") / token_hex(8)
            self._exit_stack.callback(tunnel_socket.unlink, missing_ok=True)
            self.tunnels = PortTunnels(sandbox_config.host_ports)
            await self.tunnels.start(tunnel_socket)
            self._exit_stack.push_async_callback(self.tunnels.close)
        self.setup = await setup_task
        self._toolchain_fingerprint = self.setup.compute_toolchain_fingerprint()
        container_spec = ContainerSpec(
            [*self.setup.mounts, *mounts],
            build_container_env(sandbox_config.network) | self.setup.env,
            self.setup.path_directories,
            image_id,
            int(sandbox_config.memory),
            sandbox_config.processes,
            proxy_socket,
            tunnel_socket,
            sandbox_config.host_ports if tunnel_socket else (),
            self.setup.files,
        )
        return await open_container_worker(service, container_spec)

    async def _write_home_settings(self) -> None:
        """Append the lines of `home_settings`, through the worker, since commands control the files."""
        for name, line in self.setup.home_settings.items():
            path, text = str(self.setup.home_directory / name), ""
            with suppress(SandboxError):  # it does not exist yet
                text = (await self.worker.read_file(path, _MAX_SETTINGS_BYTES)).decode(errors="replace")
            if not text.endswith(line):
                with suppress(SandboxError):  # an unwritable file must not prevent every command
                    await self.worker.write_file(path, f"{text.replace(line, '')}\n{line}".lstrip())
