"""Inbound messages that their service will not deliver again, and that no session has stored yet."""

import os
import time
from pathlib import Path

import msgspec

from ..paths import write_private_file
from .adapter import InboundMessage


class MessageSpool:
    """One file for each message, in `directory`, until a session stores it."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._last_sequence_number = max((int(path.stem) for path in self._list_paths()), default=0)

    def append_message(self, message: InboundMessage) -> None:
        """Write `message` durably. Raise `OSError` if that fails."""
        self._last_sequence_number = max(self._last_sequence_number + 1, time.time_ns())
        path = self._directory / f"{self._last_sequence_number:020}.json"
        write_private_file(path, msgspec.json.encode(message).decode())
        directory_fd = os.open(self._directory, os.O_DIRECTORY)
        try:
            os.fsync(directory_fd)
        finally:
            os.close(directory_fd)

    def load_messages(self) -> list[tuple[Path, InboundMessage]]:
        """Return each message, oldest first, with the file to delete once it is stored."""
        return [
            (path, msgspec.json.decode(path.read_bytes(), type=InboundMessage)) for path in self._list_paths()
        ]

    def _list_paths(self) -> list[Path]:
        return sorted(self._directory.glob("[0-9]*.json"))
