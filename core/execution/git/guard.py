"""When a container's git changes are carried to the host."""

import asyncio
import os
import shlex
import shutil
import time
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from secrets import token_hex

from ....sandbox.container import BindMount
from ....sandbox.errors import SandboxError
from ....sandbox.worker_client import WorkerClient, WorkerProcess
from ...config.hosts import normalize_host
from ...errors import MuntinError
from ...paths import ensure_private_directory
from ...policy.errors import DeniedError
from ...policy.gate import check_host_access
from ...policy.session_spec import SessionSpec
from . import host_settings
from .change_review import ChangeReview, GitOwner, apply_changes, escape_surrogates
from .config import SettingsPolicy
from .directories import GuardedDirectories
from .file_tree import FileTree
from .host_settings import CONTAINER_DIRECTORY
from .report import GitReport, WithheldChange
from .ssh_relay import SOCKET_NAME, GitSshRelay, SshAuthorizer

CONFIRM_TOOL_NAME = "git"
MONITOR_INTERVAL_SECONDS = 1.0
_MAX_MONITOR_CPU_SHARE = 0.03
_EXIT_GRACE_SECONDS = 0.25  # a command's supervisor exits just after it reports the exit code
_SSH_SCRIPT = (
    "import sys; sys.path.append('/run/muntin'); from worker.git_ssh import relay_connection; "
    f"relay_connection('{CONTAINER_DIRECTORY / SOCKET_NAME}', sys.argv[1:])"
)


class GitGuard:
    """Keeps one container from changing anything that git would run on the host, unless the owner confirms.

    The repository at the top of each writable mount is shadowed, so such a change never reaches the host.
    Every other repository is audited after each command, and periodically while a process is running.
    """

    def __init__(self, spec: SessionSpec, storage_directory: Path, owner: GitOwner | None) -> None:
        self.worker: WorkerClient | None = None  # set once the container has started
        self._spec = spec
        self._storage_directory = storage_directory
        self._owner = owner
        self._directories: GuardedDirectories | None = None
        self._enclosing_repository: Path | None = None
        self._relay: GitSshRelay | None = None
        self._lock = asyncio.Lock()
        self._exit_stack = AsyncExitStack()
        self._monitor_task: asyncio.Task[None] | None = None
        self._processes: list[WorkerProcess] = []
        self._call_count = 0
        self._has_lease = self._has_orphan_process = False
        self._review = ChangeReview(owner, storage_directory / "quarantine", self._apply_changes)

    async def open(
        self,
        policy: SettingsPolicy,
        working_directory: Path,
        main_repository: Path | None,
        enclosing_repository: Path | None,
    ) -> list[BindMount]:
        """Return the mounts that replace or extend the container's. Call `close` even if this fails."""
        self._enclosing_repository = enclosing_repository
        settings_tree, mounts = None, []
        if not self._spec.guest:
            path = ensure_private_directory(
                self._storage_directory / "settings" / f"{os.getpid()}-{token_hex(4)}"
            ).resolve()
            self._exit_stack.callback(shutil.rmtree, path, ignore_errors=True)
            settings_tree, mounts = FileTree(path), [BindMount(path, CONTAINER_DIRECTORY)]
        directories = self._directories = GuardedDirectories(
            policy,
            working_directory,
            main_repository,
            enclosing_repository,
            self._storage_directory,
            settings_tree,
        )
        if settings_tree and self._owner:
            authorizer = SshAuthorizer(self._check_host, self._authorize_host, self._require_confirm)
            self._relay = GitSshRelay(authorizer, directories.load_ssh_context)
            await self._exit_stack.enter_async_context(self._relay.serve_socket(settings_tree.root))
        return mounts + await self._run_step(directories.open_directories)

    async def close(self) -> None:
        """Carry over and audit what the container left. Call it after its processes have ended."""
        if self._monitor_task:
            self._monitor_task.cancel()
        async with self._exit_stack:
            self._exit_stack.push_async_callback(self._review.close)
            await self._synchronize(is_closed=True)

    @property
    def is_outdated(self) -> bool:
        """True if a new container would be better protected. A running process defers that if it can."""
        directories = self._directories
        return directories is not None and (
            directories.has_lost_git_directory
            or (not self._has_lease and directories.has_unshadowed_directory)
        )

    @property
    def is_awaiting_confirm(self) -> bool:
        return bool(self._relay and self._relay.pending_confirm_count)

    @property
    def connection_count(self) -> int:
        return self._relay.connection_count if self._relay else 0

    def build_env(self, secret_names: Iterable[str]) -> dict[str, str]:
        directories = self._directories
        settings, env = dict(directories.pattern_settings) if directories else {}, {}
        if self._enclosing_repository:  # its work tree is only a mount point's parent
            settings["safe.directory"] = str(self._enclosing_repository.parent)
            env["GIT_DISCOVERY_ACROSS_FILESYSTEM"] = "1"
        env |= host_settings.build_git_env(settings, secret_names)
        if directories and not self._spec.guest:
            env["GIT_CONFIG_SYSTEM"] = str(CONTAINER_DIRECTORY / "config")
        if self._relay:
            env |= {
                "GIT_SSH_COMMAND": shlex.join(["python3", "-ISBc", _SSH_SCRIPT]),
                "GIT_SSH_VARIANT": "ssh",
            }
        return env

    def drain_notes(self) -> list[str]:
        """Return what the model has not yet been told about its git changes."""
        return self._review.drain_notes()

    def watch_process(self, process: WorkerProcess) -> None:
        """Keep auditing until `process`, which may outlive its `track_changes` block, has ended."""
        self._processes = [*(other for other in self._processes if other.is_running), process]

    async def begin_call(self) -> None:
        """Import the host's changes, and start auditing. Outside `track_changes`, it lasts until `close`."""
        self._call_count += 1
        if (directories := self._directories) is None:
            return
        async with self._lock:
            if directories.has_roots:
                self._has_lease = True
                if not self._monitor_task or self._monitor_task.done():
                    self._monitor_task = asyncio.create_task(self._monitor_processes())
            await self._run_step(directories.synchronize_shadows, directories.acquire_leases)

    @asynccontextmanager
    async def track_changes(self) -> AsyncIterator[None]:
        """Enclose each start of a process and each write. The block sees the host's current repository.

        On a normal exit, the owner is asked about each withheld change to the project's repository.
        """
        try:
            await self.begin_call()
            yield
        finally:
            self._call_count -= 1
            await self._synchronize(is_call_end=True)
        await self._review.confirm_pending_changes()

    async def synchronize_outside_call(self) -> None:
        """Carry over a background command's changes, unless a `track_changes` block is about to."""
        if not self._call_count:
            await self._synchronize()

    async def _monitor_processes(self) -> None:
        duration_seconds = 0.0
        while self._has_lease or (self._directories and self._directories.has_blocked_shadow):
            await asyncio.sleep(max(MONITOR_INTERVAL_SECONDS, duration_seconds / _MAX_MONITOR_CPU_SHARE))
            started_at = time.monotonic()
            await self._synchronize()
            duration_seconds = time.monotonic() - started_at
            if not self._call_count:
                self._review.confirm_in_background()

    async def _synchronize(self, is_closed: bool = False, is_call_end: bool = False) -> None:
        async with self._lock:
            if (directories := self._directories) is None:
                return
            if not self._has_lease:
                if directories.has_blocked_shadow:
                    await self._run_step(directories.synchronize_shadows)
                return
            if self._call_count and not is_closed:  # the shadows must not change under a foreground command
                await self._run_step(directories.audit_repositories)
                return
            is_idle = is_closed or await self._wait_until_idle()
            is_only_writer = is_call_end and is_idle and not directories.has_other_lease
            try:
                await self._run_step(
                    directories.synchronize_shadows,
                    directories.audit_repositories,
                    may_be_owner_change=not (is_closed or is_only_writer),
                )
            finally:
                if is_idle and self._relay:
                    await self._relay.cancel_connections()
            if is_idle:
                await self._run_step(lambda _: directories.release_leases())
                self._has_lease = False

    async def _wait_until_idle(self) -> bool:
        """Return whether the container has no process left, not even a detached one."""
        if not (self.worker and self.worker.is_alive):
            return True
        if any(process.is_running for process in self._processes):
            return False
        with suppress(SandboxError):
            is_idle = await self.worker.wait_until_idle(
                0 if self._has_orphan_process else _EXIT_GRACE_SECONDS
            )
            self._has_orphan_process = not is_idle
            return is_idle
        return False

    async def _run_step[T](
        self,
        step: Callable[[GitReport], T],
        *more_steps: Callable[[GitReport], object],
        may_be_owner_change: bool = True,
    ) -> T:
        """Run the blocking steps in one thread, and publish their report even if the caller is cancelled."""
        report = GitReport()

        def run_steps() -> T:
            result = step(report)
            for next_step in more_steps:
                next_step(report)
            return result

        future = asyncio.ensure_future(asyncio.to_thread(run_steps))
        try:
            return await asyncio.shield(future)
        except OSError as error:
            raise MuntinError(f"Cannot guard the git files at {error.filename}: {error.strerror}.") from None
        finally:
            await asyncio.wait([future])
            await self._review.publish_report(report, may_be_owner_change)

    async def _apply_changes(self, changes: list[WithheldChange]) -> None:
        if directories := self._directories:
            await self._run_step(partial(apply_changes, changes), directories.synchronize_shadows)

    def _check_host(self, host: str) -> None:
        decision = check_host_access(self._spec.sandbox.network, normalize_host(host), ())
        if decision.verdict == "deny":
            raise DeniedError(decision.reason)

    async def _authorize_host(self, host: str) -> None:
        assert self._owner
        await self._owner.authorize_host(normalize_host(host))

    async def _require_confirm(self, subject: str, reason: str, details: str) -> None:
        if not (
            self._owner and await self._owner.request_confirm(subject, reason, escape_surrogates(details))
        ):
            raise DeniedError(f"The owner did not confirm this: {subject}. Do not work around it.")
