"""Backup requests. `path` is absolute, and without `agent` a request covers every agent."""

from .events import FrozenStruct
from .wire import GatewayRequest


class ArchiveInfo(FrozenStruct, frozen=True):
    """The location and contents of a backup archive."""

    path: str
    agents: tuple[str, ...]
    secrets: bool
    notes: tuple[str, ...] = ()


class CreateBackup(GatewayRequest[ArchiveInfo], frozen=True):
    """Write a new archive. Sessions keep running during the backup."""

    path: str
    agent: str | None = None
    secrets: bool = False


class RestoreBackup(GatewayRequest[ArchiveInfo], frozen=True):
    """Restore boxes. An existing box that is in use requires `replace`, and is moved aside, never deleted."""

    path: str
    agent: str | None = None
    replace: bool = False
