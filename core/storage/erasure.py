"""Erasure of deleted rows, which SQLite keeps in full-text indexes, free pages and the write-ahead log."""

import sqlite3

from .database import Database, StorageError

_LIST_MERGE_STATEMENTS_SQL = """SELECT format('INSERT INTO "%w" ("%w") VALUES (''optimize'')', name, name)
    FROM sqlite_master WHERE type = 'table' AND sql LIKE 'CREATE VIRTUAL TABLE % USING fts5%'"""


async def erase_deleted_rows(db: Database) -> None:
    """Rewrite the files of `db` so that they hold no byte of a deleted row. Call it outside a transaction."""
    for (merge_sql,) in await db.fetch_all(_LIST_MERGE_STATEMENTS_SQL):
        await db.execute(merge_sql)
    await db.execute("VACUUM")
    ((is_blocked, *_),) = await db.fetch_all("PRAGMA wal_checkpoint(TRUNCATE)")
    if is_blocked:
        raise StorageError(f"Another process is reading {db.path}.")


def erase_deleted_rows_in_copy(connection: sqlite3.Connection) -> None:
    """Do what `erase_deleted_rows` does, on an autocommit `connection` that nothing else shares."""
    for (merge_sql,) in connection.execute(_LIST_MERGE_STATEMENTS_SQL).fetchall():
        connection.execute(merge_sql)
    connection.execute("VACUUM")
