"""The `accounts` table of `gateway.db`."""

from ..protocol.channel_ids import SenderId
from ..storage.database import Database


class AccountStore:
    """Stores the team and the self chat that each account reported when it last connected."""

    def __init__(self, db: Database) -> None:
        self._db = db

    async def save_account(
        self, channel: str, account: str, team: str | None, self_chat_id: str | None
    ) -> None:
        await self._db.execute(
            "REPLACE INTO accounts VALUES (?, ?, ?, ?)", channel, account, team, self_chat_id
        )

    async def delete_account(self, channel: str, account: str) -> None:
        await self._db.execute("DELETE FROM accounts WHERE channel = ? AND account = ?", channel, account)

    async def find_team(self, channel: str, account: str) -> str | None:
        row = await self._db.fetch_one(
            "SELECT team FROM accounts WHERE channel = ? AND account = ?", channel, account
        )
        return row[0] if row else None

    async def is_self_chat(self, chat: SenderId, account: str) -> bool:
        """Return whether `chat` is the owner's chat with their own number on the linked device `account`."""
        row = await self._db.fetch_one(
            "SELECT 1 FROM accounts WHERE channel = ? AND own_chat = ? AND account = ?",
            chat.channel,
            chat.peer,
            account,
        )
        return row is not None

    async def list_self_chats(self) -> list[SenderId]:
        rows = await self._db.fetch_all("SELECT channel, own_chat FROM accounts WHERE own_chat NOT NULL")
        return [SenderId(channel, peer) for channel, peer in rows]
