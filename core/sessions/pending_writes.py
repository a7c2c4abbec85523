"""Results that a session has produced but not yet stored."""

from collections.abc import Awaitable, Callable

from ..storage.database import Database, StorageError

type Write = Callable[[], Awaitable[object]]


class PendingWrites:
    """Keeps a finished tool result, reply or usage record in memory until its transaction commits.

    A full disk, a lock or a cancellation therefore delays a result and never loses it. Call `flush` before
    deriving the state of a turn from the log.
    """

    def __init__(self, db: Database) -> None:
        self._db = db
        self._writes: list[Write] = []

    def add_write(self, write: Write) -> None:
        """Queue `write`, which must be safe to call again after a rollback."""
        self._writes.append(write)

    async def store_result(self, write: Write) -> None:
        """Queue `write`, and then `flush`."""
        self.add_write(write)
        await self.flush()

    async def flush(self) -> None:
        """Run the queued writes in order, in one transaction.

        After a `StorageError` they stay queued. Any other exception would recur, so it discards them.
        """
        if not self._writes:
            return
        batch: list[Write] = []
        try:
            async with self._db.begin_transaction(wait_for_lock=False):
                batch = list(self._writes)
                for write in batch:
                    await write()
                self._db.on_commit(lambda: self._remove_writes(batch))
        except StorageError:
            raise
        except Exception:
            self._remove_writes(batch)
            raise

    def _remove_writes(self, batch: list[Write]) -> None:
        self._writes = [write for write in self._writes if write not in batch]
