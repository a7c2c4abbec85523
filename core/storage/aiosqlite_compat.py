"""Every use of aiosqlite's private attributes."""

import asyncio
import sqlite3
from contextlib import suppress
from pathlib import Path
from typing import Any

import aiosqlite

type Row = tuple[Any, ...]
type Statement = tuple[str, Row]


class BatchConnection(aiosqlite.Connection):
    """An autocommit connection that can execute several statements in one call to its thread."""

    def __init__(self, path: Path) -> None:
        super().__init__(lambda: sqlite3.connect(path, isolation_level=None), iter_chunk_size=64)
        # Otherwise a connection that is never closed would block the process from exiting.
        self._thread.daemon = True

    async def open(self) -> None:
        """Connect to the file. If the caller is cancelled, close the connection before that propagates."""
        connect_task = asyncio.ensure_future(self)
        try:
            await asyncio.shield(connect_task)
        except asyncio.CancelledError:
            # If its connect is cancelled, aiosqlite drops the new SQLite connection without closing it.
            while not connect_task.done():
                with suppress(asyncio.CancelledError):  # a shutdown can cancel the caller again
                    await asyncio.wait([connect_task])
            with suppress(sqlite3.Error):
                await connect_task
                await self.close()
            raise

    async def execute_batch(self, statements: list[Statement]) -> list[Row]:
        """Execute `statements` in order and return the rows of the last one.

        They share one round trip to the thread, which takes longer than most statements do.
        """

        def execute_statements() -> list[Row]:
            return [self._conn.execute(*statement).fetchall() for statement in statements][-1]

        rows: list[Row] = await self._execute(execute_statements)  # type: ignore[no-untyped-call]
        return rows
