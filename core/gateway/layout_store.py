"""The `layouts` table of `gateway.db`."""

from ..storage.database import Database


class LayoutStore:
    """Stores the screen's layouts by name. The gateway does not interpret their values."""

    def __init__(self, db: Database) -> None:
        self._db = db

    async def save_layout(self, name: str, value: str) -> None:
        await self._db.execute("INSERT OR REPLACE INTO layouts VALUES (?, ?)", name, value)

    async def load_layout(self, name: str) -> str | None:
        row = await self._db.fetch_one("SELECT value FROM layouts WHERE name = ?", name)
        return str(row[0]) if row else None
