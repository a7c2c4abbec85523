"""`/export`: saving a session's transcript on the machine that runs the screen."""

import os
import re
import time
from pathlib import Path

from ...core.errors import MuntinError
from ...core.protocol.events import LogEntry
from ...core.protocol.sessions import ReadHistory
from ...core.protocol.views import SessionInfo
from ..client.connection import GatewayConnection
from ..text.export import to_json, to_markdown
from .notice_store import NoticeStore

PAGE_SIZE = 500


async def export_transcript(
    connection: GatewayConnection, notices: NoticeStore, session_info: SessionInfo, file_name: str, now: float
) -> None:
    """Write the transcript of `session_info` to `file_name`, as JSON for `.json` and otherwise as Markdown.

    An empty `file_name` is derived from the session's label and `now`. An existing file is never overwritten.
    """
    # Unlike `Path.expanduser`, this does not raise for an unknown `~user`.
    path = Path(os.path.expanduser(file_name or _build_file_name(session_info, now)))  # noqa: PTH111
    entries = await _fetch_all_entries(connection, session_info.key)
    format_transcript = to_json if path.suffix.lower() == ".json" else to_markdown
    text = format_transcript(session_info, entries)
    try:
        path.touch(mode=0o600, exist_ok=False)
        path.write_text(text, "utf-8")
    except OSError as error:
        raise MuntinError(f"Cannot save {path}: {error.strerror}. Name another file.") from None
    notices.show_notice(f"Saved {path.absolute()}")


def _build_file_name(session_info: SessionInfo, now: float) -> str:
    timestamp = time.strftime("%Y%m%d-%H%M%S", time.localtime(now))
    file_stem = re.sub(r"\W+", "-", session_info.label)[:40].strip("-") or session_info.kind
    return f"{file_stem}-{timestamp}.md"


async def _fetch_all_entries(connection: GatewayConnection, session_key: str) -> list[LogEntry]:
    entries: list[LogEntry] = []
    has_more = True
    while has_more:
        last_seq = entries[-1].seq if entries else 0
        page = await connection.send_request(ReadHistory(session_key, after=last_seq, limit=PAGE_SIZE))
        entries += page.entries
        has_more = page.has_more
    return entries
