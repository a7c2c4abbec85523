"""Retrying an operation until a transient storage error, such as a full disk or a lock, has ended."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from .database import STORAGE_RETRY_SECONDS, Database, StorageError

logger = logging.getLogger(__name__)


async def retry_on_storage_error[T](db: Database, operation: Callable[[], Awaitable[T]]) -> T:
    """Call `operation` until it raises no `StorageError`, unless `db` is closed or damaged.

    Call it outside a transaction. `operation` must be safe to repeat after a rollback.
    """
    while True:
        try:
            return await operation()
        except StorageError as error:
            if db.fatal_error:
                raise
            logger.warning("Retrying in %s s: %s", STORAGE_RETRY_SECONDS, error)
        await asyncio.sleep(STORAGE_RETRY_SECONDS)
