"""The request to import OpenClaw's state."""

from .events import FrozenStruct
from .wire import GatewayRequest


class ImportReport(FrozenStruct, frozen=True):
    """One line for each item of an import. No line contains a secret."""

    imported: list[str]
    stricter: list[str]
    skipped: list[str]


class ImportOpenclaw(GatewayRequest[ImportReport], frozen=True):
    """Import from `path`, the absolute path of OpenClaw's state directory or of its config file."""

    path: str
    dry_run: bool = False
