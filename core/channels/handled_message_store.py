"""The `handled` table of `gateway.db`."""

from ..clock import WallClock
from ..storage.database import Database
from ..storage.inbox_store import IDEMPOTENCY_TTL_SECONDS


class HandledMessageStore:
    """Stores the idempotency keys of recent inbound messages, which a service may deliver again."""

    def __init__(self, db: Database, clock: WallClock) -> None:
        self._db = db
        self._clock = clock

    async def is_handled(self, idempotency_key: str) -> bool:
        return await self._db.fetch_one("SELECT 1 FROM handled WHERE id = ?", idempotency_key) is not None

    async def mark_handled(self, idempotency_key: str) -> None:
        """Store `idempotency_key`, and delete the keys older than `IDEMPOTENCY_TTL_SECONDS`."""
        now = self._clock.get_time()
        async with self._db.begin_transaction():
            await self._db.execute("INSERT OR IGNORE INTO handled VALUES (?, ?)", idempotency_key, now)
            await self._db.execute("DELETE FROM handled WHERE at < ?", now - IDEMPOTENCY_TTL_SECONDS)
