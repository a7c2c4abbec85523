import asyncio
import sqlite3
from contextlib import closing, suppress

import pytest

from muntin.core.storage.database import Database, DatabaseLockedError, StorageError


@pytest.fixture
async def db(tmp_path):
    (tmp_path / "0001_first.sql").write_text("CREATE TABLE t (n);")
    db = await Database.open(tmp_path / "x.db", tmp_path)
    yield db
    await db.close()


async def test_nested_transaction_rolls_back_with_outer(db):
    callback_log = []
    with pytest.raises(ZeroDivisionError):
        async with db.begin_transaction():
            async with db.begin_transaction():
                await db.execute("INSERT INTO t VALUES (1)")
                db.on_commit(lambda: callback_log.append("commit"))
                db.on_rollback(lambda: callback_log.append("rollback"))
            raise ZeroDivisionError

    assert (await db.fetch_all("SELECT n FROM t"), callback_log) == ([], ["rollback"])


async def test_suppressed_error_still_rolls_back_transaction(db):
    with pytest.raises(StorageError):
        async with db.begin_transaction():
            await db.execute("INSERT INTO t VALUES (1)")
            with suppress(StorageError):
                await db.fetch_all("SELECT * FROM nowhere")

    assert await db.fetch_all("SELECT n FROM t") == []


async def test_commit_callbacks_match_stored_rows_at_any_cancellation_point(db):
    callback_log = []

    async def insert_row(value):
        async with db.begin_transaction():
            await db.execute("INSERT INTO t VALUES (?)", value)
            db.on_commit(lambda: callback_log.append((value,)))
            if value % 2:
                asyncio.current_task().cancel()

    for value in range(60):
        task = asyncio.create_task(insert_row(value))
        for _ in range(value * 5):
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
    await insert_row(100)

    assert await db.fetch_all("SELECT n FROM t") == callback_log


async def test_migrations_apply_once_in_order_and_roll_back_on_failure(db, tmp_path):
    await db.execute("INSERT INTO t VALUES (1)")
    (tmp_path / "0002_second.sql").write_text("UPDATE t SET n = n + 1;")
    (tmp_path / "0003_third.sql").write_text("UPDATE nowhere SET n = 0;")
    with pytest.raises(StorageError):
        await Database.open(db.path, tmp_path)
    assert await db.fetch_all("SELECT n FROM t") == [(1,)]

    (tmp_path / "0003_third.sql").write_text("UPDATE t SET n = n * 10;")
    for _ in range(2):
        await (await Database.open(db.path, tmp_path)).close()
    assert await db.fetch_all("SELECT n FROM t") == [(20,)]
    assert await db.fetch_one("PRAGMA journal_mode") == ("wal",)


async def test_on_commit_outside_transaction_runs_immediately_despite_other_transaction(db):
    callback_log = []

    async def register_callback():
        db.on_commit(lambda: callback_log.append("commit"))
        db.on_rollback(lambda: callback_log.append("rollback"))

    with pytest.raises(ZeroDivisionError):
        async with db.begin_transaction():
            await asyncio.create_task(register_callback())
            raise ZeroDivisionError

    assert callback_log == ["commit"]


async def test_raising_commit_callback_does_not_skip_later_callbacks(db, caplog):
    callback_log = []
    async with db.begin_transaction():
        db.on_commit(lambda: 1 / 0)
        db.on_commit(lambda: callback_log.append("commit"))

    assert callback_log == ["commit"]
    assert "ZeroDivisionError" in caplog.text


async def insert_directly(db):
    await db.execute("INSERT INTO t VALUES (1)")


async def insert_after_read(db):
    async with db.begin_transaction():
        await db.fetch_all("SELECT n FROM t")
        await insert_directly(db)


@pytest.mark.parametrize("insert_row", [insert_directly, insert_after_read])
async def test_write_waits_for_another_process_without_blocking_reads(db, monkeypatch, insert_row):
    with closing(sqlite3.connect(db.path)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        write_task = asyncio.create_task(insert_row(db))
        await asyncio.sleep(0)  # the write takes the connection first
        async with db.begin_transaction(wait_for_lock=False):
            assert await db.fetch_all("SELECT n FROM t") == []
        monkeypatch.setattr("muntin.core.storage.database.LOCK_TIMEOUT_SECONDS", 0)
        with pytest.raises(DatabaseLockedError):
            await insert_row(db)
        assert not write_task.done()
    await write_task

    assert await db.fetch_all("SELECT n FROM t") == [(1,)]
