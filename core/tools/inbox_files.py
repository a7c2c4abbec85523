"""Files that arrive with a message, stored where the session's `read` tool reaches them."""

import asyncio
import os
from hashlib import sha256
from pathlib import Path

from ..boxes.box import Box
from ..boxes.inbox_paths import INBOX_DIRECTORY, UNTRUSTED_INBOX_DIRECTORY
from ..boxes.workspace import open_confined_file
from ..execution.mount_plan import SCRATCH_DIRECTORY, get_scratch_directory
from ..paths import HomePaths, ensure_private_directory
from ..policy.gate import Permissions, check_tool_access
from ..protocol.events import UserMessageEvent
from ..sessions.session import Session


def can_receive_files(session: Session, message: UserMessageEvent) -> bool:
    """Return whether `session` can read a stored file of `message`, and no other sender can."""
    # A main session that guests share changes directories each turn, so they may now be another sender's.
    if not session.metadata.guest and not session.is_run and (message.guest or session.info.guest):
        return False
    return check_tool_access(Permissions.from_spec(session.spec, session.info), "read").verdict == "run"


async def save_inbox_file(
    home: HomePaths, box: Box, session: Session, message: UserMessageEvent, file_name: str, data: bytes
) -> Path:
    """Write `data`, a file of `message`, to the inbox of `session`. Return the path that its tools use."""
    # The task that a marked parent writes has no flag of its own, since the child inherits the mark.
    is_untrusted = (
        message.untrusted
        or message.guest
        or message.has_untrusted_file
        or (message.sender != "owner" and session.info.untrusted)
    )
    directory = UNTRUSTED_INBOX_DIRECTORY if is_untrusted else INBOX_DIRECTORY
    spec = session.spec
    host_directory = visible_directory = box.workspace
    if spec.sandbox.workspace_access == "none":
        host_directory = get_scratch_directory(home, box.id, spec.guest or session.key)
        visible_directory = SCRATCH_DIRECTORY if spec.sandboxed else host_directory
    relative_path = f"{directory}{sha256(data).hexdigest()[:8]}-{file_name}"

    def write_file() -> None:
        ensure_private_directory(host_directory)
        with open_confined_file(host_directory, relative_path, append=True) as file:
            file.truncate(0)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())

    await asyncio.to_thread(write_file)
    return visible_directory / relative_path
