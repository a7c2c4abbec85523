"""One agent's execution environments, each started on first use and closed when idle or released."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakSet

from ..boxes.box import Box
from ..boxes.inbox_paths import delete_message_files
from ..config.store import AgentConfigView
from ..errors import MuntinError
from ..paths import HomePaths, delete_directory
from ..policy.errors import ExpiredError
from ..policy.grants import Grant
from ..policy.session_spec import SessionSpec
from ..protocol.events import NoticeEvent
from ..protocol.views import BackgroundCommandInfo
from ..storage.session_store import SessionStore
from ..tasks import BackgroundTasks
from .mount_plan import get_scratch_directory
from .owner import EnvironmentOwner, RequestConfirm
lazy from ...sandbox.images import find_image, pull_image
lazy from ...sandbox.podman_service import PodmanService
lazy from .command import ShellCommand
lazy from .environment import ExecutionEnvironment
lazy from .git.change_review import GitOwner
lazy from .git.guard import CONFIRM_TOOL_NAME
lazy from .proxy import EgressProxy

_MAX_DISPLAYED_COMMAND_CHARS = 200


class _SessionResources:
    """One session's environments and background commands."""

    # Not a dataclass, which would evaluate the annotations and so resolve the lazy imports.
    def __init__(self) -> None:
        self.environments: dict[bool, ExecutionEnvironment] = {}  # keyed by `on_host`
        self.background_commands: dict[int, ShellCommand] = {}
        self.environment_by_holder: dict[tuple[object, bool], ExecutionEnvironment] = {}  # by task, `on_host`
        self.lock = asyncio.Lock()
        self.reference_count = 0
        self.idle_timer: asyncio.TimerHandle | None = None

    async def retain_environments(self, should_retain: Callable[[ExecutionEnvironment], bool]) -> None:
        """Close each environment for which `should_retain` is false. The caller must hold `lock`."""
        for on_host, environment in list(self.environments.items()):
            if not should_retain(environment):
                await self.environments.pop(on_host).close()

    async def close_environments(self, only_if_idle: bool = False) -> None:
        async with self.lock:
            while self.environments and not (only_if_idle and self.reference_count):
                await self.environments.popitem()[1].close()


def _publish_background_commands(session: EnvironmentOwner, resources: _SessionResources) -> None:
    session.update_transient_info(
        background_commands=tuple(
            BackgroundCommandInfo(process_id, " ".join(command.text[:_MAX_DISPLAYED_COMMAND_CHARS].split()))
            for process_id, command in resources.background_commands.items()
            if not command.is_finished
        )
    )


class EnvironmentPool[OwnerT: EnvironmentOwner = Any]:
    """Starts, shares and closes the environments in which one agent's tools run.

    The three callables are those of `ConfirmService` and `GrantStore`, which this layer cannot import.
    """

    def __init__(
        self,
        home: HomePaths,
        box: Box,
        config_view: AgentConfigView,
        tasks: BackgroundTasks,
        session_store: SessionStore,
        *,
        request_confirm: RequestConfirm[OwnerT],
        authorize_host: Callable[[OwnerT, str, str, str], Awaitable[None]],
        load_grants: Callable[[OwnerT | None], Awaitable[list[Grant]]],
    ) -> None:
        self._home = home
        self._box = box
        self._config_view = config_view
        self._tasks = tasks
        self._session_store = session_store
        self._authorize_host = authorize_host
        self._request_confirm = request_confirm
        self._load_grants = load_grants
        self._resources_by_session: dict[str, _SessionResources] = {}
        self._standalone_environments: WeakSet[ExecutionEnvironment] = WeakSet()

    @asynccontextmanager
    async def acquire_environment(
        self, session: OwnerT, elevated: bool = False
    ) -> AsyncIterator[ExecutionEnvironment]:
        """Yield the environment of `session`, replacing one that has died or no longer matches its spec.

        A nested block gets the environment of the outer one, whose mounts are not checked a second time.
        """
        spec = session.spec
        on_host = elevated or not spec.sandboxed
        resources = self._get_resources(session)
        holder = asyncio.current_task(), on_host
        held_environment = resources.environment_by_holder.get(holder)
        if held_environment and held_environment.is_alive and held_environment.has_same_permissions(spec):
            yield held_environment
            return
        resources.reference_count += 1
        try:
            async with resources.lock:
                await resources.retain_environments(lambda environment: environment.is_compatible(spec))
                if resources.reference_count == 1 and not session.info.ports:  # no server would be lost
                    await resources.retain_environments(
                        lambda environment: not environment.has_outdated_toolchains()
                    )
                if on_host not in resources.environments:
                    resources.environments[on_host] = await self._start_environment(spec, session, on_host)
            resources.environment_by_holder[holder] = resources.environments[on_host]
            yield resources.environments[on_host]
        finally:
            resources.environment_by_holder.pop(holder, None)
            self._release_reference(resources, spec.sandbox.idle)

    def get_background_commands(self, session: OwnerT) -> dict[int, ShellCommand]:
        """Return the mutable map of the background commands of `session`, by process id."""
        return self._get_resources(session).background_commands

    def track_background_command(
        self, session: OwnerT, command: ShellCommand, timeout_seconds: float | None
    ) -> None:
        """Keep the environment of `session` open until `command` ends or reaches `timeout_seconds`."""
        resources = self._get_resources(session)
        resources.reference_count += 1
        task = self._tasks.start_task(command.run_to_completion(timeout_seconds))
        task.add_done_callback(lambda _: self._release_reference(resources, session.spec.sandbox.idle))
        task.add_done_callback(lambda _: _publish_background_commands(session, resources))
        _publish_background_commands(session, resources)

    async def open_standalone_environment(
        self, spec: SessionSpec, extra_mounts_only: bool = False
    ) -> ExecutionEnvironment:
        """Open an environment that belongs to no session. The caller must close it.

        With `extra_mounts_only`, it is a container in every sandbox mode and has no workspace or project.
        """
        on_host = not (spec.sandboxed or extra_mounts_only)
        environment = await self._start_environment(spec, None, on_host, extra_mounts_only)
        self._standalone_environments.add(environment)
        await environment.git.begin_call()
        return environment

    async def open_proxy(
        self, session: OwnerT | None, network: str | tuple[str, ...], socket_path: Path
    ) -> EgressProxy:
        """Start a proxy on `socket_path`, for the caller to close. With no `session`, deny new hosts."""
        proxy = EgressProxy(
            network,
            self._config_view,
            self._tasks,
            load_grants=partial(self._load_grants, session),
            authorize_host=partial(self._authorize_proxy_host, session) if session else None,
        )
        await proxy.start(socket_path)
        return proxy

    async def close_outdated_environments(
        self, find_next_spec: Callable[[str], Awaitable[SessionSpec | None]]
    ) -> None:
        """Close each environment, with its commands, whose session now has different permissions.

        `find_next_spec` maps a session key to the spec of its next call, or None if the session is gone.
        """
        for session_key, resources in list(self._resources_by_session.items()):
            async with resources.lock:
                if next_spec := await find_next_spec(session_key):
                    await resources.retain_environments(
                        lambda environment: environment.has_same_permissions(next_spec)
                    )

    async def release_session(self, session: OwnerT) -> None:
        """Close the environments of `session`, and return once its commands have terminated."""
        if resources := self._resources_by_session.pop(session.info.key, None):
            for command in resources.background_commands.values():
                command.is_released = command.process.is_running
            await self._close_resources(resources)

    async def discard_session(self, session: OwnerT) -> None:
        """Release a removed `session`, and delete its message files and any unshared scratch directory."""
        await asyncio.to_thread(delete_message_files, self._box, session.info.key)
        await self.release_session(session)
        session_key, guest = session.info.key, session.metadata.guest
        owner_key = guest if guest and not session.is_run else session_key
        if owner_key != session_key and await self._session_store.has_guest_chat(owner_key):
            return
        scratch_directory = get_scratch_directory(self._home, self._box.id, owner_key)
        with suppress(FileNotFoundError):
            await asyncio.to_thread(delete_directory, scratch_directory)

    async def close(self) -> None:
        resources, self._resources_by_session = self._resources_by_session, {}
        await asyncio.gather(
            *map(self._close_resources, resources.values()),
            *(environment.close() for environment in self._standalone_environments),
        )

    def _get_resources(self, session: OwnerT) -> _SessionResources:
        return self._resources_by_session.setdefault(session.info.key, _SessionResources())

    async def _start_environment(
        self, spec: SessionSpec, session: OwnerT | None, on_host: bool, extra_mounts_only: bool = False
    ) -> ExecutionEnvironment:
        environment = await ExecutionEnvironment.open(
            self._home,
            self._box,
            spec,
            on_host=on_host,
            extra_mounts_only=extra_mounts_only,
            owner_key=spec.guest or (session.info.key if session else None),
            ensure_image=partial(self._ensure_image, session),
            open_proxy=partial(self.open_proxy, session, spec.sandbox.network),
            git_owner=self._build_git_owner(session) if session else None,
        )
        if session and environment.tunnels:
            environment.tunnels.forward_listening_ports(
                environment.worker, lambda ports: session.update_transient_info(ports=ports)
            )
        return environment

    def _build_git_owner(self, session: OwnerT) -> GitOwner:
        return GitOwner(
            lambda text: session.append_event(NoticeEvent(text, "warning")),
            lambda subject, reason, details: self._request_confirm(
                session, CONFIRM_TOOL_NAME, subject, reason, details=details
            ),
            lambda host: self._authorize_host(
                session, host, "Git asks for it, to fetch with your SSH keys.", ""
            ),
        )

    async def _authorize_proxy_host(self, session: OwnerT, host: str, private_address: str) -> None:
        """Authorize `host` for a command. An expiry stops the run here, since no tool call receives it."""
        try:
            await self._authorize_host(
                session, host, "A command asks for it through the proxy.", private_address
            )
        except ExpiredError as error:
            self._tasks.start_task(session.stop("failed", str(error)))
            raise

    async def _ensure_image(self, session: OwnerT | None, service: PodmanService, image_name: str) -> str:
        """Return the id of `image_name`. Pulling a missing image requires a confirm in `session`."""
        if image_id := await find_image(service, image_name):
            return image_id
        reason = "Asked because sandbox.image names an image that has to be downloaded."
        if not session or not await self._request_confirm(session, "image", f"pull {image_name}", reason):
            raise MuntinError(
                f"The image {image_name} has not been pulled, so nothing was run. "
                f"Run: podman pull {image_name}"
            )
        try:
            return await pull_image(
                service, image_name, lambda line: session.update_transient_info(status=line)
            )
        finally:
            session.update_transient_info(status="")

    def _release_reference(self, resources: _SessionResources, idle_timeout_seconds: float) -> None:
        resources.reference_count -= 1
        if resources.idle_timer:
            resources.idle_timer.cancel()
        if resources.environments and not resources.reference_count:
            resources.idle_timer = asyncio.get_running_loop().call_later(
                idle_timeout_seconds,
                lambda: self._tasks.start_task(resources.close_environments(only_if_idle=True)),
            )

    @staticmethod
    async def _close_resources(resources: _SessionResources) -> None:
        await asyncio.shield(resources.close_environments())
        if resources.idle_timer:
            resources.idle_timer.cancel()
