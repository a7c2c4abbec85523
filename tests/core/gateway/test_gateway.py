"""The gateway as a process, and its socket."""

import asyncio
import json
import os
import sqlite3
import subprocess
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from muntin.core import launcher
from muntin.core.errors import MuntinError
from muntin.core.paths import HomePaths
from muntin.core.protocol import sessions as session_requests
from muntin.core.protocol import wire
from muntin.core.protocol.events import NoticeEvent, UserMessageEvent
from muntin.core.protocol.pushes import OverviewPush, ReplayPush, SessionRemovedPush
from tests.driver import MAIN_SESSION_KEY, GatewayHarness
from tests.fakes.provider import StreamBarrier, make_text_response

TWO_AGENTS = {"toml": "[agents.main]\n[agents.work]", "agents": ("main", "work")}


async def test_concurrent_clients_start_one_private_gateway_under_long_path(tmp_path, provider):
    home = HomePaths.from_directory(tmp_path / ("deep" * 30))
    gateway = GatewayHarness(home, provider)
    gateway.use_subprocess = True
    try:
        sockets = await asyncio.gather(
            *(asyncio.to_thread(launcher.connect_or_start, home) for _ in range(3))
        )
        await gateway.start()
        await gateway.send_and_wait("hello")
        second_gateway_result = subprocess.run(
            launcher.GATEWAY_COMMAND,
            env=os.environ | {"MUNTIN_HOME": str(home.state_directory)},
            capture_output=True,
        )

        for socket in sockets:
            with socket, socket.makefile("rb") as lines:
                assert (
                    wire.decode_hello(lines.readline()).pid
                    == gateway.hello.pid
                    == launcher.find_gateway_pid(home)
                )
        assert (second_gateway_result.returncode, b"already runs" in second_gateway_result.stderr) == (
            1,
            True,
        )
        assert [path for path in home.state_directory.rglob("*") if path.stat().st_mode & 0o077] == []
        assert "listening" in home.log_file.read_text()
    finally:
        await gateway.stop()
    assert (launcher.find_gateway_pid(home), launcher.try_connect(home)) == (None, None)


async def test_gateway_restarts_as_single_instance_when_lock_file_is_deleted(stopped_gateway, provider):
    stopped_gateway.use_subprocess, barrier = True, StreamBarrier()
    gateway = await stopped_gateway.start()
    provider.add_responses("errand", make_text_response("the findings", barrier=barrier))
    receipt = await gateway.send_message("errand")
    await barrier.wait_until_paused()
    gateway.home.lock_file.unlink()
    await barrier.wait_for_disconnect()
    await provider.wait_for_request("errand", count=2)
    assert launcher.find_gateway_pid(gateway.home) == gateway.hello.pid

    barrier.resume_stream()
    await gateway.restart()
    assert (await gateway.wait_for_turn_end(receipt)).reply == "the findings"


def test_protocol_version_mismatch_error_names_restart_command():
    with pytest.raises(MuntinError, match="muntin gateway"):
        wire.check_version(wire.Hello(wire.PROTOCOL_VERSION + 1, "9.0", 1))


async def test_reattach_during_stream_has_no_gap_or_duplicate(gateway, provider):
    barrier = StreamBarrier()
    provider.add_responses("tell me", make_text_response("one two three four", barrier=barrier))
    await gateway.send_and_wait("earlier")
    receipt = await gateway.send_message("tell me")
    await gateway.wait_for_stream_text(MAIN_SESSION_KEY, "one two")

    second_client = await gateway.connect_client()
    await second_client.send_request(session_requests.WatchSession(MAIN_SESSION_KEY, after=receipt.cursor))
    (replay,) = second_client.pushes
    assert (replay.is_contiguous, replay.stream_snapshot.text, [entry.event for entry in replay.entries]) == (
        True,
        "one two",
        [UserMessageEvent("tell me")],
    )
    barrier.resume_stream()
    await second_client.wait_until(lambda: len(second_client.get_pushed_entries(MAIN_SESSION_KEY)) == 3)
    assert (
        replay.stream_snapshot.text + "".join(getattr(push, "text", "") for push in second_client.pushes)
        == "one two three four"
    )


async def test_stalled_client_does_not_block_others_and_catches_up(gateway):
    slow_client, session = (
        await gateway.connect_client(),
        await gateway.server.agents.resolve_session(MAIN_SESSION_KEY),
    )
    await slow_client.send_request(session_requests.WatchSession(MAIN_SESSION_KEY))
    slow_client.transport.pause_reading()
    for index in range(60):
        await session.append_event(NoticeEvent(f"{index} " + "x" * 50_000))
    assert (await gateway.send_and_wait("hello")).outcome == "ok"
    slow_client.transport.resume_reading()

    stored_entries = (
        await gateway.send_request(session_requests.ReadHistory(MAIN_SESSION_KEY, after=0))
    ).entries
    await slow_client.wait_until(
        lambda: len(slow_client.get_pushed_entries(MAIN_SESSION_KEY)) >= len(stored_entries)
    )
    assert slow_client.get_pushed_entries(MAIN_SESSION_KEY) == list(stored_entries)
    assert sum(isinstance(push, ReplayPush) for push in slow_client.pushes) > 1


async def test_history_paginates_both_directions_and_limits_page_size(gateway):
    session = await gateway.server.agents.resolve_session(MAIN_SESSION_KEY)
    for index in range(7):
        await session.append_event(NoticeEvent(str(index) * (3_000_000 if index > 3 else 1)))

    async def fetch_page(**page_options):
        fetch_page = await gateway.send_request(
            session_requests.ReadHistory(MAIN_SESSION_KEY, **page_options)
        )
        return "".join(entry.event.text[0] for entry in fetch_page.entries), fetch_page.has_more

    assert await fetch_page() == ("56", True)
    assert await fetch_page(before=4) == ("012", False)
    assert await fetch_page(after=1, limit=2) == ("12", True)


async def test_malformed_frames_are_rejected_without_internal_error(gateway):
    json_values = st.recursive(
        st.none() | st.integers() | st.text(),
        lambda value: st.lists(value) | st.dictionaries(st.text(), value),
        max_leaves=3,
    )
    fields = st.dictionaries(
        st.sampled_from(["session", "query", "limit", "after", "agent", "days"]), json_values
    )
    operations = st.sampled_from(
        ["WatchSession", "ReadHistory", "FindSession", "SearchHistory", "ReportUsage", "Nothing"]
    )
    request_frames = st.builds(
        lambda op, value: json.dumps({"id": 1, "operation": op, "arguments": value}).encode(),
        operations,
        fields,
    )

    @given(request_frames | st.binary(min_size=1) | st.just(b"[" * 100_000))
    def assert_frame_is_answered(line):
        with launcher.try_connect(gateway.home) as socket, socket.makefile("rb") as lines:
            socket.sendall(line + b"\n")
            lines.readline()
            response = next(
                value for value in map(wire.decode_frame, lines) if isinstance(value, wire.ResponseFrame)
            )
        assert "internal error" not in (response.error or "")

    await asyncio.to_thread(assert_frame_is_answered)
    assert (await gateway.send_and_wait("hello")).outcome == "ok"


async def test_find_session_matches_key_prefix_or_label_and_rejects_ambiguity(gateway):
    gateway.write_config(**TWO_AGENTS)
    for agent_id in ("main", "work"):
        await gateway.send_message("/spawn Audit", agent_id=agent_id)
    session_key = (await gateway.send_request(session_requests.FindSession("audit", "work"))).key

    for query in (session_key, session_key[:-2], session_key.rpartition(":")[2]):
        assert (await gateway.send_request(session_requests.FindSession(query))).key == session_key
    assert (await gateway.send_request(session_requests.FindSession("main"))).key == MAIN_SESSION_KEY
    with pytest.raises(MuntinError, match="could mean 2 sessions"):
        await gateway.send_request(session_requests.FindSession("audit"))
    with pytest.raises(MuntinError, match="no session"):
        await gateway.send_request(session_requests.FindSession("%"))


async def test_projects_with_same_directory_name_get_distinct_sessions(gateway, tmp_path):
    directories = [tmp_path / parent / "App" for parent in "ab"]
    for directory in directories:
        directory.mkdir(parents=True)

    session_keys = [
        (await gateway.send_request(session_requests.OpenSession(project=str(directory)))).key
        for directory in [*directories, directories[0]]
    ]
    assert session_keys == ["agent:main:project:app", "agent:main:project:app-2", "agent:main:project:app"]
    assert gateway.sessions[MAIN_SESSION_KEY].project is None


async def test_draft_is_stored_in_box_and_survives_restart(gateway):
    await gateway.send_and_wait("sent before")
    await gateway.send_request(session_requests.SaveDraft(MAIN_SESSION_KEY, "half a thought"))
    await gateway.send_request(session_requests.SaveLayout("layout", "grid"))
    await gateway.restart()

    assert await gateway.send_request(
        session_requests.LoadDraft(MAIN_SESSION_KEY)
    ) == session_requests.SavedDraft("half a thought", ("sent before",))
    assert await gateway.send_request(session_requests.LoadLayout("layout")) == "grid"
    assert b"half a thought" not in gateway.home.database_file.read_bytes()


@pytest.mark.parametrize("intact_bytes", [0, 8192], ids=["header", "pages"])
async def test_corrupt_box_is_reported_and_unmodified_while_other_agents_run(gateway, intact_bytes):
    gateway.write_config(**TWO_AGENTS)
    await gateway.send_and_wait("hello", agent_id="work")
    await gateway.stop()
    path = gateway.home.agents_directory / "work/box.db"
    corrupt_data = path.read_bytes()[:intact_bytes].ljust(path.stat().st_size, b"\xff")
    path.write_bytes(corrupt_data)
    await gateway.start()

    assert (await gateway.send_and_wait("hello")).outcome == "ok"
    assert "damaged" in gateway.pushes[0].banners[0].text
    assert "is damaged" in (await gateway.run_cli("sessions", "list")).stderr
    with pytest.raises(MuntinError, match=r"box\.db is damaged"):
        await gateway.send_and_wait("hello", agent_id="work")
    await gateway.stop()
    assert path.read_bytes() == corrupt_data


async def test_attached_clients_are_notified_of_added_and_removed_agents(gateway):
    gateway.write_config(**TWO_AGENTS)
    await gateway.send_request(session_requests.FindSession("main"))
    await gateway.send_request(
        session_requests.WatchSession((await gateway.wait_for_session("agent:work:main")).key)
    )
    gateway.write_config()
    await gateway.send_request(session_requests.FindSession("main"))
    await gateway.wait_until(lambda: SessionRemovedPush("agent:work:main") in gateway.pushes)

    assert [push.agents for push in gateway.pushes if isinstance(push, OverviewPush)][-2:] == [
        ("main", "work"),
        ("main",),
    ]


async def test_box_with_newer_schema_is_rejected(gateway):
    await gateway.stop()
    with closing(sqlite3.connect(gateway.home.agents_directory / "main/box.db")) as db, db:
        db.execute("INSERT INTO migrations VALUES ('9999_future')")
    await gateway.start()

    with pytest.raises(MuntinError, match="newer muntin"):
        await gateway.send_and_wait("hello")
