import json
import sqlite3
from compression import zstd
from contextlib import closing

import pytest

from muntin.core.protocol.openclaw import ImportOpenclaw


class OpenclawStateBuilder:
    """Builds an OpenClaw state directory, in either layout, and imports it into an unconfigured gateway."""

    def __init__(self, directory, gateway):
        self.directory, self.gateway = directory, gateway

    def write_file(self, name, content):
        file = self.directory / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(content if isinstance(content, str) else json.dumps(content))

    def insert_row(self, database_name, table, **row):
        (self.directory / database_name).parent.mkdir(parents=True, exist_ok=True)
        values = [json.dumps(value) if isinstance(value, dict) else value for value in row.values()]
        with closing(sqlite3.connect(self.directory / database_name, isolation_level=None)) as db:
            db.execute("PRAGMA journal_mode = WAL")
            db.execute(f"CREATE TABLE IF NOT EXISTS {table} ({', '.join(row)})")
            db.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", values)

    def add_jsonl_session(self, key, session_id, entries):
        index_path = self.directory / "agents/main/sessions/sessions.json"
        existing_sessions = json.loads(index_path.read_text()) if index_path.exists() else {}
        self.write_file(index_path, existing_sessions | {f"agent:main:{key}": {"sessionId": session_id}})
        self.write_file(
            index_path.with_name(f"{session_id}.jsonl"), "\n".join(map(json.dumps, link_entries(entries)))
        )

    def add_sqlite_session(self, key, session_id, entries):
        database, key = "agents/main/agent/openclaw-agent.sqlite", f"agent:main:{key}"
        self.insert_row(
            database, "session_nodes", session_key=key, current_session_id=session_id, entry_json={}
        )
        self.insert_row(database, "session_windows", session_id=session_id, session_key=key)
        for seq, entry in enumerate(link_entries(entries)):
            compressed = zstd.compress(json.dumps(entry).encode()) if seq % 2 else None
            row = {"event_json": None if compressed else entry, "event_zstd": compressed}
            self.insert_row(database, "transcript_events", session_id=session_id, seq=seq, **row)

    async def run_import(self, config=None, dry_run=False):
        if config is not None:
            self.write_file("openclaw.json", config)
        return await self.gateway.send_request(ImportOpenclaw(str(self.directory), dry_run))


def link_entries(entries):
    """Yield a header and `entries`, each a child of the previous one unless it sets `parentId`."""
    yield {"type": "session", "id": "header"}
    for index, entry in enumerate(entries):
        parent_id = f"e{index - 1}" if index else None
        yield {"id": f"e{index}", "parentId": parent_id, "timestamp": "2026-02-01T08:00:00.000Z"} | entry


@pytest.fixture
def openclaw(stopped_gateway, tmp_path):
    """Request this fixture before `gateway`, which then starts with no config."""
    stopped_gateway.home.config_file.unlink()
    (stopped_gateway.home.agents_directory / "main/state/models.toml").unlink()
    return OpenclawStateBuilder(tmp_path / ".openclaw", stopped_gateway)
