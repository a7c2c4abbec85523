"""`/notes`: approve or reject what marked sessions wrote for later prompts."""

import asyncio
import hmac
from collections.abc import Callable
from secrets import token_hex

from ..boxes.box import Box
from ..boxes.context_snapshot import ContextChange
from ..errors import MuntinError, UsageError
from ..paths import write_private_file
from ..tools.context_guard import format_change_diff
from ..tools.memory.pending_notes import PendingNote, list_pending_notes, resolve_pending_note
from .registry import CommandContext
from .session_commands import log_notice

_ID_LENGTH = 8


async def handle_notes(box: Box, on_pending_changed: Callable[[], None], context: CommandContext) -> str:
    try:
        match context.argument.lower().split():
            case []:
                return await asyncio.to_thread(_format_items, box)
            case ["approve" | "reject" as verb, *item_ids] if item_ids:
                summary = await asyncio.to_thread(_resolve_items, box, item_ids, verb == "approve")
                on_pending_changed()
                return await log_notice(context.session, summary)
    except OSError as error:
        raise MuntinError(f"Cannot update {error.filename}: {error.strerror}.") from None
    raise UsageError("Use /notes, /notes approve ID… or /notes reject ID….")


def _load_items(box: Box) -> dict[str, PendingNote | ContextChange]:
    """Return the items by id. An id is a keyed hash, so it names only the content that was listed with it."""
    key_path = box.state_directory / "context" / "id-key"
    if not key_path.exists():
        write_private_file(key_path, token_hex(16))
    key = key_path.read_bytes()
    items: list[PendingNote | ContextChange] = [*list_pending_notes(box), *box.context.list_changes()]
    return {hmac.digest(key, repr(item).encode(), "sha256").hex()[:_ID_LENGTH]: item for item in items}


def _format_items(box: Box) -> str:
    rows = [
        f"{item_id} · {item.text.strip().removeprefix('- ')}"
        if isinstance(item, PendingNote)
        else f"{item_id} · {item.name}\n{format_change_diff(item).rstrip()}"
        for item_id, item in _load_items(box).items()
    ]
    if not rows:
        return "No note or change awaits your approval."
    return "\n".join([*rows, "Answer with /notes approve ID… or /notes reject ID…"])


def _resolve_items(box: Box, item_ids: list[str], is_approved: bool) -> str:
    items = _load_items(box)
    if unknown_ids := [item_id for item_id in item_ids if item_id not in items]:
        raise MuntinError(
            f"There is no note or change {unknown_ids[0]}, or it has changed since. See: /notes"
        )
    lines = []
    for item in (items[item_id] for item_id in dict.fromkeys(item_ids)):
        if isinstance(item, PendingNote):
            resolve_pending_note(box, item, is_approved=is_approved)
            outcome = "Added to MEMORY.md" if is_approved else "Deleted"
            lines.append(f"{outcome}: {item.text.strip().removeprefix('- ')}")
        elif is_approved:
            box.context.approve_changes([item])
            lines.append(f"Approved the change to {item.name}.")
        else:
            lines.append(box.context.reject_changes([item], token_hex(4)))
    return "\n".join(lines)
