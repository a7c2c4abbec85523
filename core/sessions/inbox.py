"""A session's inbox: one stored item for each typed message, channel message, cron slot or child result."""

import asyncio
from collections.abc import Awaitable, Callable

from ..protocol.events import (
    IncomingEvent,
    LogEvent,
    NoticeEvent,
    ReplyAddress,
    SubagentResultEvent,
    UserMessageEvent,
)
from ..storage.database import Database
from ..storage.inbox_store import InboxItem, InboxStore

MAX_PENDING_ITEMS = 1000
WITHDRAWN_NOTICE = "A queued message was taken back before the model saw it."
_MAX_PREVIEW_CHARS = 200


class SessionInbox:
    """The unfinished work of one session. `items` mirrors its rows, and changes only when they commit.

    Claiming an item passes its event to `append_event`. `on_item_added` is called after an item is stored,
    and `on_items_updated` after items are claimed or deleted.
    """

    def __init__(
        self,
        db: Database,
        session_key: str,
        items: list[InboxItem],
        *,
        append_event: Callable[[LogEvent], Awaitable[None]],
        on_item_added: Callable[[], None],
        on_items_updated: Callable[[], None],
    ) -> None:
        self.items = items
        self._db = db
        self._store = InboxStore(db)
        self._session_key = session_key
        self._append_event = append_event
        self._on_item_added = on_item_added
        self._on_items_updated = on_items_updated
        self._item_arrived = asyncio.Event()

    @property
    def pending_items(self) -> list[InboxItem]:
        """The items that need a turn and that no turn has claimed."""
        return [item for item in self.items if item.starts_turn and not item.is_claimed]

    @property
    def claimed_items(self) -> list[InboxItem]:
        return [item for item in self.items if item.is_claimed]

    @property
    def needs_turn(self) -> bool:
        return any(item.starts_turn for item in self.items)

    @property
    def has_queued_message(self) -> bool:
        """Whether a pending item is an instruction, as opposed to a result or a message from muntin."""
        return any(
            isinstance(item.event, UserMessageEvent) and item.event.sender != "muntin"
            for item in self.pending_items
        )

    @property
    def reply_address(self) -> ReplyAddress | None:
        """The reply address of the running turn, or else of the next turn."""
        return next((item.address for item in self.claimed_items or self.pending_items), None)

    @property
    def guest_id(self) -> str | None:
        """The guest whom the running turn answers."""
        return next(
            (item.event.guest_id for item in self.claimed_items if isinstance(item.event, UserMessageEvent)),
            None,
        )

    def format_previews(self) -> tuple[str, ...]:
        """Return the first line of each pending item."""
        return tuple(_format_preview(item.event) for item in self.pending_items)

    async def wait_for_item(self) -> None:
        """Wait until another item is stored."""
        self._item_arrived.clear()
        await self._item_arrived.wait()

    async def enqueue_item(
        self, event: IncomingEvent, address: ReplyAddress | None, idempotency_key: str | None, now: float
    ) -> int | None:
        """Store `event` and return its item ID, or None if `idempotency_key` is a duplicate."""
        async with self._db.begin_transaction():
            if idempotency_key and not await self._store.claim_idempotency_key(idempotency_key, now):
                return None
            item = await self._store.insert_item(self._session_key, event, address)
            self._db.on_commit(lambda: self._add_item(item))
        return item.id

    async def withdraw_message(self) -> str | None:
        """Delete the owner's newest pending terminal message and return its text, or None if there is none.

        A message is either withdrawn or claimed, never both: each decision is made inside a transaction.
        """
        async with self._db.begin_transaction():
            for item in reversed(self.pending_items):
                match item.event, item.address:
                    case UserMessageEvent(text=text, command=command, sender="owner", guest=False), None:
                        break
            else:
                return None
            await self._store.delete_item(item.id)
            await self._append_event(NoticeEvent(WITHDRAWN_NOTICE, withdrawn_message=item.id))
            self._db.on_commit(lambda: self._set_items([other for other in self.items if other is not item]))
        return command or text

    async def claim_items(self, *, claim_all: bool = False) -> None:
        """Append to the log all deliveries, and the pending items that have this turn's reply address.

        Items with different addresses never share a turn, unless `claim_all` is set.
        """
        address = self.reply_address
        due_items = [
            item
            for item in self.items
            if not item.is_claimed and (claim_all or not item.starts_turn or item.address == address)
        ]
        await self._append_to_log(due_items)

    async def claim_deliveries(self) -> None:
        """Append to the log the items that start no turn, and delete them."""
        await self._append_to_log([item for item in self.items if not item.starts_turn])

    async def delete_claimed_items(self) -> tuple[int, ...]:
        """Delete the answered items and return their IDs. Call it in the turn-end transaction."""
        answered_ids = await self._store.delete_claimed_items(self._session_key)
        self._db.on_commit(
            lambda: self._set_items([item for item in self.items if item.id not in answered_ids])
        )
        return answered_ids

    async def _append_to_log(self, due_items: list[InboxItem]) -> None:
        if not due_items:
            return
        # Skip fsync: if power loss drops this commit, recovery claims the same inbox items again.
        async with self._db.begin_transaction(synced=False, wait_for_lock=False):
            due_items = [item for item in due_items if item in self.items]  # excludes withdrawn items
            for item in due_items:
                await self._append_event(item.event)
                if item.starts_turn:
                    await self._store.mark_claimed(item.id)
                else:
                    await self._store.delete_item(item.id)
            self._db.on_commit(lambda: self._mark_claimed(due_items))

    def _add_item(self, item: InboxItem) -> None:
        self.items.append(item)
        self._item_arrived.set()
        self._on_item_added()

    def _mark_claimed(self, due_items: list[InboxItem]) -> None:
        for item in due_items:
            item.is_claimed = True
        self._set_items([item for item in self.items if item.starts_turn or not item.is_claimed])

    def _set_items(self, items: list[InboxItem]) -> None:
        self.items = items
        self._on_items_updated()


def _format_preview(event: IncomingEvent) -> str:
    text = f"result of {event.label}" if isinstance(event, SubagentResultEvent) else event.text
    return text[:_MAX_PREVIEW_CHARS].strip().partition("\n")[0]
