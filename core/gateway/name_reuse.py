"""The invariant that a person who gets a name in `[identities]` inherits nothing from its previous holder."""

from ..boxes.box import Box
from ..boxes.guest_files import merge_notes
from ..config.schema import MuntinConfig
from ..paths import HomePaths
from ..routing.guest_renames import (
    build_retired_id,
    compute_retired_ids,
    group_named_senders,
    list_owner_guest_ids,
)
from ..routing.session_target import is_chat_key_of, rename_chat_key
from ..sessions.manager import SessionManager
from ..sessions.session import Session
from ..storage.session_store import SessionStore
from .chat_transfer import save_metadata, transfer_conversation_now
from .guest_data import move_scratch_directory, reassign_jobs

_KILL_REASON = "The config gave this chat's name to another person."


async def release_names(
    home: HomePaths,
    box: Box,
    sessions: SessionManager,
    config: MuntinConfig,
    previous_senders: dict[str, list[str]],
) -> dict[str, list[str]]:
    """Move all data out of each name that `config` reassigns or splits. Idempotent.

    Return `previous_senders` with a retired id in place of each such name. Renaming from those ids needs no
    ordering, even if two people swap names.
    """
    retired_ids = compute_retired_ids(config, previous_senders)
    new_names = group_named_senders(config).keys() - (previous_senders.keys() - retired_ids.keys())
    if not (retired_ids or new_names):
        return previous_senders
    owner_ids = list_owner_guest_ids(config)
    for session_key, guest_id in await SessionStore(box.db).list_peer_chats():
        new_name = next((name for name in new_names if is_chat_key_of(session_key, name)), None)
        new_guest_id = None if new_name in owner_ids else new_name
        # A chat of 0.1.0 has its name before any record does.
        is_reassigned = new_name is not None and (
            new_name in retired_ids or guest_id not in (new_name, new_guest_id)
        )
        if (is_reassigned or guest_id in retired_ids) and (
            session := await sessions.find_session(session_key)
        ):
            holder_id = guest_id and retired_ids.get(guest_id, guest_id)
            if new_name and is_reassigned:
                key_id = holder_id or retired_ids.get(new_name) or build_retired_id(new_name)
                target_key = rename_chat_key(config, session_key, key_id, is_owner=guest_id is None)
                target = await sessions.open_chat_session(target_key, "peer", key_id, holder_id)
                await _reassign_chat(home, box, session, target, new_guest_id)
            else:
                await save_metadata(session, box.db, guest=holder_id)
    for name, retired_id in retired_ids.items():
        merge_notes(box.get_memory_directory(name), box.get_memory_directory(retired_id), is_untrusted=False)
        await move_scratch_directory(home, box, name, retired_id)
    await reassign_jobs(box, guest_ids=retired_ids)
    return {retired_ids.get(name, name): senders for name, senders in previous_senders.items()}


async def _reassign_chat(
    home: HomePaths, box: Box, session: Session, target: Session, new_guest_id: str | None
) -> None:
    """Move the context, files and jobs of `session` to `target`, and give `session` to `new_guest_id`."""
    await transfer_conversation_now(session, target, box.db, _KILL_REASON)
    await move_scratch_directory(home, box, session.key, target.key)
    await reassign_jobs(box, session_keys={session.key: target.key})
    async with session.begin_transaction():
        await save_metadata(session, box.db, guest=new_guest_id, successor=None, model=None, thinking=None)
        await session.save_info(guest=new_guest_id is not None, updated_at=session.info.updated_at)
    await session.refresh_spec()
