"""These tests fail if an aiosqlite upgrade changes the private attributes that `BatchConnection` uses."""

import asyncio
import sqlite3
import threading

import pytest

from muntin.core.storage.aiosqlite_compat import BatchConnection


async def test_batch_runs_on_daemon_thread_and_returns_last_rows(tmp_path):
    connection = BatchConnection(tmp_path / "test.db")
    await connection.open()
    try:
        await connection.create_function("is_daemon", 0, lambda: threading.current_thread().daemon)
        rows = await connection.execute_batch(
            [
                ("CREATE TABLE numbers (value)", ()),
                ("INSERT INTO numbers VALUES (?)", (7,)),
                ("SELECT value, is_daemon() FROM numbers", ()),
            ]
        )
    finally:
        await connection.close()

    assert rows == [(7, 1)]


async def test_cancelled_open_closes_connection(tmp_path):
    connection = BatchConnection(tmp_path / "test.db")
    open_task = asyncio.create_task(connection.open())
    await asyncio.sleep(0)
    open_task.cancel()

    with pytest.raises(asyncio.CancelledError):
        await open_task
    with pytest.raises(ValueError, match="closed"):
        await connection.execute_batch([("SELECT 1", ())])


async def test_open_closes_connection_after_repeated_cancellation(tmp_path, monkeypatch):
    connections, may_connect, connect = [], threading.Event(), sqlite3.connect

    def connect_when_released(path, **options):
        may_connect.wait()
        connections.append(connect(path, check_same_thread=False, **options))
        return connections[0]

    monkeypatch.setattr(sqlite3, "connect", connect_when_released)
    connection = BatchConnection(tmp_path / "test.db")
    open_task = asyncio.create_task(connection.open())
    for _ in range(4):
        await asyncio.sleep(0)
        open_task.cancel()
    may_connect.set()
    await asyncio.wait([open_task])
    await asyncio.to_thread(connection._thread.join)

    assert open_task.cancelled()
    with pytest.raises(sqlite3.ProgrammingError, match="closed"):
        connections[0].execute("SELECT 1")
