"""The invariant that a person's memory, files, jobs and history follow them when the config renames them."""

import msgspec

from ..boxes.box import Box
from ..boxes.guest_files import merge_notes
from ..config.schema import MuntinConfig
from ..errors import MuntinError, format_error
from ..paths import HomePaths, read_user_file, write_private_file
from ..routing.guest_renames import (
    compute_guest_renames,
    compute_sender_changes,
    group_named_senders,
    is_retired_id,
    list_owner_guest_ids,
)
from ..routing.session_target import is_chat_key_of, rename_chat_key
from ..sessions.manager import SessionManager
from ..sessions.session import Session
from ..storage.serialization import to_json
from ..storage.session_store import SessionStore
from ..tasks import BackgroundTasks
from .chat_transfer import save_metadata, transfer_conversation
from .guest_data import move_scratch_directory, reassign_jobs
from .name_reuse import release_names

_IDENTITIES_FILE_NAME = "identities.json"


async def migrate_guests(
    home: HomePaths, box: Box, sessions: SessionManager, config: MuntinConfig, tasks: BackgroundTasks
) -> None:
    """Move what `box` stores under outdated guest ids to the ids in `config`, or to the owner. Idempotent."""
    record_path = box.state_directory / _IDENTITIES_FILE_NAME
    try:
        stored_senders = msgspec.json.decode(read_user_file(record_path) or "{}", type=dict[str, list[str]])
    except msgspec.DecodeError as error:
        raise MuntinError(f"{record_path} is damaged ({error}). Delete it.") from None
    owner_ids = list_owner_guest_ids(config)
    session_store = SessionStore(box.db)
    try:
        previous_senders = await release_names(home, box, sessions, config, stored_senders)
        if previous_senders != stored_senders:
            write_private_file(record_path, to_json(previous_senders))
        renames = compute_guest_renames(config, previous_senders)
        renames |= {guest_id: guest_id for guest_id in owner_ids}
        sender_changes = compute_sender_changes(config, previous_senders)
        for old_id, new_id in renames.items():
            is_owner = new_id in owner_ids
            target_directory = box.get_memory_directory(None if is_owner else new_id)
            merge_notes(box.get_memory_directory(old_id), target_directory, is_untrusted=is_owner)
            if not is_owner:  # under dm_scope = "main", a guest has a scratch directory and no chat
                await move_scratch_directory(home, box, old_id, new_id)
        for session_key, guest_id in await session_store.list_peer_chats():
            successor_id = _find_successor_id(session_key, guest_id, renames, sender_changes)
            if successor_id and (session := await sessions.find_session(session_key)):
                await _migrate_chat(home, box, sessions, config, session, successor_id, renames)
        if renames:
            await reassign_jobs(box, guest_ids=renames)
        current_senders = group_named_senders(config) | {
            guest_id: senders
            for guest_id, senders in previous_senders.items()
            if is_retired_id(guest_id) and guest_id not in renames  # its senders may be linked again
        }
        if current_senders != previous_senders:
            write_private_file(record_path, to_json(current_senders))
    except OSError as error:
        raise MuntinError(f"Cannot move a guest's files to their new name. {format_error(error)}") from None
    for source_key, target_key in await session_store.list_pending_transfers():
        source, target = await sessions.find_session(source_key), await sessions.find_session(target_key)
        if source and target:
            await transfer_conversation(source, target, box.db, tasks)
        elif source:  # the owner has removed the successor
            await save_metadata(source, box.db, successor=None)


def _find_successor_id(
    session_key: str, guest_id: str | None, renames: dict[str, str], sender_changes: dict[str, str]
) -> str | None:
    """Return the new id of the person whose chat is `session_key`, or None if it is unchanged.

    The key takes precedence, since `guest_id` is None for the owner, and may be a name that the sender left.
    """
    for old_id, new_id in sender_changes.items():
        if is_chat_key_of(session_key, old_id):
            return new_id
    return renames.get(guest_id) if guest_id else None


async def _migrate_chat(
    home: HomePaths,
    box: Box,
    sessions: SessionManager,
    config: MuntinConfig,
    session: Session,
    new_id: str,
    renames: dict[str, str],
) -> None:
    """Give `session` to `new_id`, and record the chat that now gets that person's messages."""
    is_owner = new_id in list_owner_guest_ids(config)
    guest_id, scope = None if is_owner else new_id, config.resolved_agents[box.id].dm_scope
    successor_key = rename_chat_key(config, session.key, new_id, is_owner)
    if scope == "main" or (scope == "owner" and is_owner):
        successor = await sessions.open_main_session() if is_owner else session
    else:
        successor = await sessions.open_chat_session(successor_key, "peer", new_id, guest_id)
    if successor.metadata.guest != guest_id:  # it is another person's chat
        successor = session
    if is_owner and (session.metadata.guest is None or session.metadata.guest in renames):
        await move_scratch_directory(home, box, session.metadata.guest or session.key, successor.key)
    if successor is not session and successor.info.kind == "peer":
        await reassign_jobs(box, session_keys={session.key: successor.key})
    async with session.begin_transaction():
        await save_metadata(successor, box.db, successor=None)
        await save_metadata(
            session, box.db, guest=guest_id, successor=None if successor is session else successor.key
        )
        await session.save_info(guest=not is_owner, updated_at=session.info.updated_at)
    if not session.worker.is_busy:
        await session.refresh_spec()
