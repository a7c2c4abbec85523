"""The `outbox` table of `box.db`."""

from typing import NamedTuple

from ..protocol.events import ReplyAddress
from ..storage.database import Database


class OutboxMessage(NamedTuple):
    thread_id: str | None
    text: str
    sent_part_count: int
    enqueued_at: float


class OutboxStore:
    """Stores each outbound message until all of its parts have been sent."""

    def __init__(self, db: Database) -> None:
        self._db = db

    async def insert_message(self, address: ReplyAddress, text: str, enqueued_at: float) -> int:
        """Insert a message and return its id. Call it inside a transaction."""
        message_id = await self._db.allocate_id("outbox")
        await self._db.execute(
            "INSERT INTO outbox (id, channel, account, chat, thread, text, at) VALUES (?, ?, ?, ?, ?, ?, ?)",
            message_id,
            address.channel,
            address.account,
            address.chat,
            address.thread,
            text,
            enqueued_at,
        )
        return message_id

    async def list_chats(self) -> list[ReplyAddress]:
        """Return the address, without a thread, of each chat that has a stored message."""
        rows = await self._db.fetch_all("SELECT DISTINCT channel, account, chat FROM outbox")
        return [ReplyAddress(*row) for row in rows]

    async def list_oldest_message_ids(self, chat_address: ReplyAddress, limit: int) -> list[int]:
        rows = await self._db.fetch_all(
            "SELECT id FROM outbox WHERE channel = ? AND account = ? AND chat = ? ORDER BY id LIMIT ?",
            chat_address.channel,
            chat_address.account,
            chat_address.chat,
            limit,
        )
        return [message_id for (message_id,) in rows]

    async def find_message(self, message_id: int) -> OutboxMessage | None:
        row = await self._db.fetch_one(
            "SELECT thread, text, parts_sent, at FROM outbox WHERE id = ?", message_id
        )
        return OutboxMessage(*row) if row else None

    async def save_sent_part_count(self, message_id: int, sent_part_count: int) -> None:
        await self._db.execute("UPDATE outbox SET parts_sent = ? WHERE id = ?", sent_part_count, message_id)

    async def delete_message(self, message_id: int) -> None:
        await self._db.execute("DELETE FROM outbox WHERE id = ?", message_id)

    async def delete_account_messages(self, channel: str, account: str) -> None:
        await self._db.execute("DELETE FROM outbox WHERE channel = ? AND account = ?", channel, account)
