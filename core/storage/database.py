"""A SQLite file with numbered migrations, and nestable transactions."""

import asyncio
import logging
import sqlite3
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from ..errors import MuntinError
from ..paths import ensure_private_directory
from .aiosqlite_compat import BatchConnection, Row, Statement

BOX_MIGRATIONS_DIRECTORY = Path(__file__).with_name("migrations")
STORAGE_RETRY_SECONDS = 2  # the delay after a `StorageError`, for background work that no caller would retry
# While SQLite waits for another process's write lock, every query on this connection waits too.
_BUSY_TIMEOUT_MILLISECONDS = 20
LOCK_TIMEOUT_SECONDS = 5  # how long a write is retried while another process holds the write lock
_LOCK_RETRY_SECONDS = 0.2
_SYNC_PRAGMAS = {True: ("PRAGMA synchronous = FULL", ()), False: ("PRAGMA synchronous = NORMAL", ())}
_CORRUPTION_ERROR_NAMES = ("SQLITE_CORRUPT", "SQLITE_NOTADB")

logger = logging.getLogger(__name__)


class StorageError(MuntinError):
    """A database could not be read or written. No part of the transaction was stored."""


class DatabaseLockedError(StorageError):
    """Another process holds the database's write lock."""


@dataclass(slots=True)
class _TransactionState:
    owner_task: asyncio.Task[Any] | None
    pending_statements: list[Statement] = field(default_factory=list)
    commit_callbacks: list[Callable[[], object]] = field(default_factory=list)
    rollback_callbacks: list[Callable[[], object]] = field(default_factory=list)
    failure: Exception | None = None  # set by a failed statement, after which only a rollback is possible


class Database:
    """One connection, used by one task at a time, so that no task reads another's uncommitted writes."""

    def __init__(self, path: Path, connection: BatchConnection) -> None:
        self.path = path
        self._connection = connection
        self._lock = asyncio.Lock()
        self._transaction = _TransactionState(None)
        self._last_ids: dict[str, int] = {}
        self.fatal_error: str | None = None  # why the database is permanently unusable: closed or corrupt

    @classmethod
    async def open(cls, path: Path, migrations_directory: Path) -> Self:
        """Open or create `path`, and apply the pending `NNNN_name.sql` files in `migrations_directory`."""
        if not path.exists():
            ensure_private_directory(path.parent)
            path.touch(mode=0o600)
        connection = BatchConnection(path)
        database = cls(path, connection)
        try:
            await connection.open()
        except sqlite3.Error as error:
            raise StorageError(f"Cannot open {path}: {error}.") from None
        try:
            await database._apply_migrations(
                {file.stem: file for file in sorted(migrations_directory.glob("*.sql"))}
            )
        except BaseException:
            await database.close()
            raise
        return database

    async def _apply_migrations(self, migration_files: dict[str, Path]) -> None:
        is_new = not await self.fetch_one("SELECT 1 FROM sqlite_master WHERE name = 'migrations'")
        applied_names = (
            set() if is_new else {name for (name,) in await self.fetch_all("SELECT name FROM migrations")}
        )
        if applied_names - migration_files.keys():
            raise StorageError(f"{self.path} was written by a newer muntin. Upgrade to open it.")
        migration_sql = "".join(
            f"{file.read_text('utf-8')};INSERT INTO migrations VALUES ('{name}');"
            for name, file in migration_files.items()
            if name not in applied_names
        )
        script = "PRAGMA journal_mode = WAL; PRAGMA foreign_keys = ON;"
        if migration_sql:
            script += "BEGIN; CREATE TABLE IF NOT EXISTS migrations (name TEXT PRIMARY KEY);"
            script += f"{migration_sql} COMMIT;"
        script += f"PRAGMA busy_timeout = {_BUSY_TIMEOUT_MILLISECONDS};"
        with self._translate_errors():
            await self._connection.executescript(script)

    async def close(self) -> None:
        async with self._lock:
            self.fatal_error = f"{self.path} is closed."
            await self._connection.close()

    async def fetch_all(self, sql: str, *parameters: object) -> list[Row]:
        """Execute `sql` and return its rows. Outside a transaction, a write commits immediately."""
        if self.in_transaction:
            return await self._flush_statements((sql, parameters))
        deadline = time.monotonic() + LOCK_TIMEOUT_SECONDS
        while True:
            try:
                async with self._lock:
                    with self._translate_errors():
                        return await self._connection.execute_batch([_SYNC_PRAGMAS[True], (sql, parameters)])
            except DatabaseLockedError:
                if time.monotonic() >= deadline:
                    raise
            await asyncio.sleep(_LOCK_RETRY_SECONDS)

    async def fetch_one(self, sql: str, *parameters: object) -> Row | None:
        return next(iter(await self.fetch_all(sql, *parameters)), None)

    async def execute(self, sql: str, *parameters: object) -> None:
        """Execute `sql`. A transaction defers it to its next read or its commit, which raises any error."""
        if self.in_transaction:
            self._transaction.pending_statements.append((sql, parameters))
        else:
            await self.fetch_all(sql, *parameters)

    async def execute_many(self, sql: str, rows: Iterable[Sequence[object]]) -> None:
        async with self.begin_transaction():
            await self._flush_statements()
            with self._mark_failed_on_error():
                await self._connection.executemany(sql, rows)

    async def allocate_id(self, table: str) -> int:
        """Return an ID above every earlier one in the AUTOINCREMENT `table`. Call it in a transaction."""
        if table not in self._last_ids:
            row = await self.fetch_one("SELECT seq FROM sqlite_sequence WHERE name = ?", table)
            self._last_ids[table] = row[0] if row else 0
        self._last_ids[table] += 1
        return self._last_ids[table]

    @asynccontextmanager
    async def begin_transaction(
        self, *, synced: bool = True, wait_for_lock: bool = True
    ) -> AsyncIterator[None]:
        """Commit all of the current task's writes in the block, or none. A nested block joins the outer one.

        Every other task's queries wait until the block ends, so await nothing slow in it. If the task is
        cancelled, the commit or rollback and its callbacks complete before the cancellation propagates.

        If `synced` is False, the commit skips fsync, and a power loss can undo it until a synced commit.

        While another process holds the write lock, the block is delayed for up to `LOCK_TIMEOUT_SECONDS`, and
        other tasks' queries proceed. Set `wait_for_lock` to False, which also saves a round trip to the
        connection's thread, if the block only reads or its caller retries after a `StorageError`.
        """
        if self.in_transaction:
            yield
            return
        deadline = time.monotonic() + LOCK_TIMEOUT_SECONDS
        while True:
            async with self._lock:
                begin_statement = ("BEGIN IMMEDIATE" if wait_for_lock else "BEGIN", ())
                self._transaction = _TransactionState(
                    asyncio.current_task(), [_SYNC_PRAGMAS[synced], begin_statement]
                )
                should_commit = False
                try:
                    if not wait_for_lock or await self._try_acquire_write_lock(deadline):
                        yield
                        should_commit = True
                        return
                finally:
                    await _await_shielded(asyncio.create_task(self._finish_transaction(should_commit)))
            await asyncio.sleep(_LOCK_RETRY_SECONDS)

    def on_commit(self, callback: Callable[[], object]) -> None:
        """Call `callback` when the open transaction commits, before any other task uses the database.

        Outside a transaction, the caller's writes have already committed, so call it immediately. An
        exception from `callback` is logged, and affects neither the other callbacks nor the caller.
        """
        if self.in_transaction:
            self._transaction.commit_callbacks.append(callback)
        else:
            _run_callback(callback)

    def on_rollback(self, callback: Callable[[], object]) -> None:
        """Call `callback` if the current task's transaction rolls back. Outside one, do nothing."""
        if self.in_transaction:
            self._transaction.rollback_callbacks.append(callback)

    @property
    def in_transaction(self) -> bool:
        return self._transaction.owner_task is asyncio.current_task()

    async def _try_acquire_write_lock(self, deadline: float) -> bool:
        """Begin the transaction, or return False if the lock is held. After `deadline`, raise instead."""
        try:
            await self._flush_statements()
        except DatabaseLockedError:
            if time.monotonic() >= deadline:
                raise
            return False
        return True

    async def _finish_transaction(self, should_commit: bool) -> None:
        transaction, is_committed = self._transaction, False
        try:
            if should_commit:
                await self._flush_statements(("COMMIT", ()))
                is_committed = True
        finally:
            self._transaction = _TransactionState(None)
            if not is_committed and not self.fatal_error:
                await self._connection.rollback()
            for callback in (
                transaction.commit_callbacks if is_committed else reversed(transaction.rollback_callbacks)
            ):
                _run_callback(callback)

    async def _flush_statements(self, *extra_statements: Statement) -> list[Row]:
        statements = [*self._transaction.pending_statements, *extra_statements]
        self._transaction.pending_statements = []
        with self._mark_failed_on_error():
            return await self._connection.execute_batch(statements) if statements else []

    @contextmanager
    def _mark_failed_on_error(self) -> Iterator[None]:
        if self._transaction.failure:
            raise self._transaction.failure
        try:
            with self._translate_errors():
                yield
        except Exception as error:
            self._transaction.failure = error
            raise

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        if self.fatal_error:
            raise StorageError(self.fatal_error)
        try:
            yield
        except sqlite3.DatabaseError as error:
            error_name = getattr(error, "sqlite_errorname", "")
            if error_name.startswith("SQLITE_BUSY"):
                raise DatabaseLockedError(f"Cannot use {self.path}: {error}.") from error
            if error_name.startswith(_CORRUPTION_ERROR_NAMES):
                self.fatal_error = (
                    f"{self.path} is damaged ({error}) and has been left as it is. "
                    "Restore a backup, or move it away, then run: muntin gateway restart"
                )
                raise StorageError(self.fatal_error) from None
            if isinstance(error, sqlite3.OperationalError):
                raise StorageError(f"Cannot use {self.path}: {error}.") from error
            raise


def _run_callback(callback: Callable[[], object]) -> None:
    try:
        callback()
    except Exception:
        logger.exception("The transaction callback %r failed", callback)


async def _await_shielded(task: asyncio.Task[None]) -> None:
    """Wait until `task` is done, and only then propagate a cancellation of the caller."""
    cancellation: asyncio.CancelledError | None = None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancellation = error
    if cancellation:
        raise cancellation from task.exception()
    task.result()
