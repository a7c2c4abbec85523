"""All SQL on the `inbox` table, and on `received`, which holds its idempotency keys."""

from dataclasses import dataclass

import msgspec

from ..protocol.events import DeliveryEvent, IncomingEvent, ReplyAddress
from .database import Database
from .serialization import to_json

IDEMPOTENCY_TTL_SECONDS = 30 * 86400  # far longer than any chat service redelivers a message

# A row exists until the turn that claimed it ends, so both subqueries select exactly the unfinished work.
INBOX_ITEM_IDS_SQL = "SELECT id FROM inbox"
UNFINISHED_SESSION_KEYS_SQL = "SELECT session FROM inbox"


@dataclass(slots=True, eq=False)
class InboxItem:
    """One inbox row: an incoming event, and the address that its reply goes to."""

    id: int
    event: IncomingEvent
    address: ReplyAddress | None
    is_claimed: bool = False  # the event is in the log, and the running turn answers it

    @property
    def starts_turn(self) -> bool:
        return not isinstance(self.event, DeliveryEvent)


class InboxStore:
    """Reads and writes one box's inbox rows. It caches nothing."""

    def __init__(self, db: Database) -> None:
        self._db = db

    async def insert_item(
        self, session_key: str, event: IncomingEvent, address: ReplyAddress | None
    ) -> InboxItem:
        """Add `event` to the inbox of `session_key` and return the item. Call it in a transaction."""
        item_id = await self._db.allocate_id("inbox")
        await self._db.execute(
            "INSERT INTO inbox (id, session, event, address) VALUES (?, ?, ?, ?)",
            item_id,
            session_key,
            to_json(event),
            to_json(address),
        )
        return InboxItem(item_id, event, address)

    async def load_items(self, session_key: str) -> list[InboxItem]:
        rows = await self._db.fetch_all(
            "SELECT id, event, address, taken FROM inbox WHERE session = ?", session_key
        )
        return [
            InboxItem(
                item_id,
                msgspec.json.decode(event_json, type=IncomingEvent),
                msgspec.json.decode(address_json, type=ReplyAddress | None),
                bool(is_claimed),
            )
            for item_id, event_json, address_json, is_claimed in rows
        ]

    async def list_unfinished_session_keys(self) -> list[str]:
        """List the sessions that have inbox items, ordered by their oldest item."""
        rows = await self._db.fetch_all("SELECT session FROM inbox GROUP BY session ORDER BY min(id)")
        return [session_key for (session_key,) in rows]

    async def mark_claimed(self, item_id: int) -> None:
        await self._db.execute("UPDATE inbox SET taken = 1 WHERE id = ?", item_id)

    async def delete_item(self, item_id: int) -> None:
        await self._db.execute("DELETE FROM inbox WHERE id = ?", item_id)

    async def delete_claimed_items(self, session_key: str) -> tuple[int, ...]:
        """Delete the claimed items of `session_key`, and return their IDs in ascending order."""
        rows = await self._db.fetch_all(
            "DELETE FROM inbox WHERE session = ? AND taken RETURNING id", session_key
        )
        return tuple(sorted(item_id for (item_id,) in rows))

    async def claim_idempotency_key(self, idempotency_key: str, now: float) -> bool:
        """Record `idempotency_key` and return whether it is new. Delete the keys expired at `now`."""
        inserted_row = await self._db.fetch_one(
            "INSERT OR IGNORE INTO received VALUES (?, ?) RETURNING 1", idempotency_key, now
        )
        await self._db.execute("DELETE FROM received WHERE at < ?", now - IDEMPOTENCY_TTL_SECONDS)
        return inserted_row is not None
