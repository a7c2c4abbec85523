"""Removal of a session at the owner's request: its text is erased, and each remaining copy is reported."""

import asyncio
from functools import partial
from pathlib import Path

from ..backup.replaced_boxes import list_replaced_boxes
from ..boxes.box import Box
from ..boxes.inbox_paths import delete_message_files, list_inbox_names
from ..boxes.workspace import open_confined_file
from ..paths import MAX_USER_FILE_BYTES, HomePaths
from ..protocol.events import NoticeEvent
from ..sessions.manager import SessionManager
from ..sessions.session import Session
from ..storage.database import StorageError
from ..storage.erasure import erase_deleted_rows
from ..storage.event_store import EventStore
from ..storage.retry import retry_on_storage_error
from ..tasks import BackgroundTasks


async def remove_and_erase_session(
    home: HomePaths, session: Session, box: Box, sessions: SessionManager, tasks: BackgroundTasks
) -> list[str]:
    """Delete `session` from `box`, and return a note for each place that still has text from it."""
    event_store = EventStore(box.db)
    summaries = await event_store.list_summaries(session.key)
    saved_file_names = await event_store.filter_mentioned_texts(
        session.key, filter(str.isprintable, list_inbox_names(box.workspace))
    )
    await sessions.remove_session(session)
    # The removal deletes these in the background, which a backup that starts next could precede.
    await asyncio.to_thread(delete_message_files, box, session.key)
    main_session, notes = await sessions.open_main_session(), []
    readers = dict.fromkeys((session.metadata.guest, session.key))
    for root in map(box.get_memory_directory, readers if summaries else ()):
        for path in await asyncio.to_thread(_list_notes_containing, root, summaries):
            notes.append(
                f"A summary of {session.key} is still in the agent's memory. To remove it, edit {path}"
            )
            await main_session.append_event(NoticeEvent(notes[-1], "warning"))
    remaining_names = set(list_inbox_names(box.workspace))
    notes += [
        f"A file that it received is still in {box.workspace / name}"
        for name in saved_file_names
        if name in remaining_names
    ]
    if children := await sessions.list_child_sessions(session.key):
        notes.append(f"Its sub-agents keep their transcripts: {', '.join(child.key for child in children)}")
    if session.info.parent and session.info.outcome:
        notes.append(f"Its task and its result stay in the transcript of {session.info.parent}.")
    if session.info.kind == "cron" and session.info.outcome:
        notes.append(f"Its result stays in the runs of the job {session.info.job}, and where it was sent.")
    for linked_key in session.metadata.linked_chats:
        if await sessions.find_session(linked_key):
            notes.append(f"{linked_key} shared a conversation with it, and keeps a copy of some messages.")
    notes += [
        f"A box that a restore replaced may have a copy of it. To remove that, delete {path}"
        for path in list_replaced_boxes(home, box.id)
    ]
    try:
        await erase_deleted_rows(box.db)
    except StorageError as error:
        notes.append(f"Its text is not yet overwritten on disk, which the gateway keeps retrying. {error}")
        tasks.start_task(retry_on_storage_error(box.db, partial(erase_deleted_rows, box.db)))
    return notes


def _list_notes_containing(root: Path, texts: list[str]) -> list[Path]:
    """Return the Markdown files under `root/memory` that contain one of `texts`."""
    matching_paths = []
    for path in sorted(root.glob("memory/**/*.md")):
        try:
            with open_confined_file(root, str(path.relative_to(root))) as file:
                content = file.read(MAX_USER_FILE_BYTES)
        except OSError:
            continue
        if any(text.strip().encode() in content for text in texts):
            matching_paths.append(path)
    return matching_paths
