"""Registration of an MCP server as an untrusted writer of prompt files, notes and skills.

`ContextGuard` covers the duration of a call. A server on this machine can also write between calls.
"""

import asyncio
import ipaddress
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from ...boxes.context_snapshot import ContextSnapshot
from ...config.mcp import McpServerConfig
from ...errors import MuntinError
from ...execution.mount_plan import parse_mount_spec


def runs_on_host(config: McpServerConfig) -> bool:
    """Return whether `config`, with its secrets substituted, describes an unconfined local process."""
    if not config.url:
        return not config.sandbox
    hostname = (urlsplit(config.url).hostname or "").rstrip(".")
    with suppress(ValueError):
        return (address := ipaddress.ip_address(hostname)).is_loopback or address.is_unspecified
    return hostname.rpartition(".")[2] == "localhost"


def has_writable_workspace_mount(mount_specs: tuple[str, ...], workspace: Path) -> bool:
    """Return whether one of `mount_specs` is writable, and contains `workspace` or is inside it."""
    workspace = workspace.resolve()
    paths = (
        Path(raw_path).expanduser().resolve()
        for raw_path, is_writable in map(parse_mount_spec, mount_specs)
        if is_writable
    )
    return any(path.is_relative_to(workspace) or workspace.is_relative_to(path) for path in paths)


class WorkspaceWriter:
    """One server's registration with `snapshot`, which holds every change until `unregister`."""

    def __init__(self, snapshot: ContextSnapshot) -> None:
        self._snapshot = snapshot
        self._registration: asyncio.Future[None] | None = None

    async def register(self) -> None:
        """Start the hold. Raise `MuntinError` if the snapshot cannot be updated."""
        if not self._registration:
            self._registration = asyncio.get_running_loop().run_in_executor(None, self._add_writer)
        try:
            await asyncio.shield(self._registration)
        except OSError as error:
            self._registration = None
            raise MuntinError(
                f"Cannot update the snapshot of the prompt files, notes and skills: {error}"
            ) from None

    async def unregister(self) -> None:
        if registration := self._registration:
            with suppress(OSError):  # the snapshot keeps holding
                await asyncio.wait([registration])
                self._registration = None
                await asyncio.to_thread(self._snapshot.remove_writer, self)

    def _add_writer(self) -> None:
        self._snapshot.refresh_files()
        self._snapshot.add_writer(self, lambda: True)
