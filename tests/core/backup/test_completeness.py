"""What a backup includes and reports, what a removal erases, and who hears of a restore."""

import asyncio
import gzip

import pytest

from muntin.core.boxes.credentials import CredentialStore
from muntin.core.execution.project_state import ProjectState, list_known_projects
from muntin.core.protocol.agents import RemoveAgent
from muntin.core.protocol.backup import CreateBackup, RestoreBackup
from muntin.core.protocol.events import SubagentResultEvent, UserMessageEvent
from muntin.core.protocol.sessions import RemoveSession, SearchHistory
from tests.core.sessions.test_cross_agent import PARENT_AGENT_CONFIG, READER_AGENT_CONFIG
from tests.core.sessions.test_subagents import start_paused_subagent
from tests.driver import MAIN_SESSION_KEY
from tests.fakes.provider import StreamBarrier, make_text_response, make_tool_call_response


@pytest.fixture
def archive_path(tmp_path):
    return str(tmp_path / "backup.tar.gz")


async def test_box_that_config_no_longer_names_is_backed_up_and_restored(gateway, archive_path):
    gateway.write_config("[agents.main]\n[agents.work]", agents=("main", "work"))
    await gateway.send_and_wait("the merger", agent_id="work")
    gateway.write_config("[agents.main]\n[agents.office]")
    archive = await gateway.send_request(CreateBackup(archive_path))
    assert archive.agents == ("main", "office", "work") and "[agents.work]" in archive.notes[1]

    (gateway.home.agents_directory / "work").rename(gateway.home.data_directory / "lost")
    assert "[agents.work]" in (await gateway.send_request(RestoreBackup(archive_path, "work"))).notes[0]
    gateway.write_config("[agents.main]\n[agents.work]")
    assert (await gateway.get_events("agent:work:main", UserMessageEvent))[0].text == "the merger"


async def test_backup_reports_only_links_that_leave_box(gateway, archive_path, tmp_path):
    workspace = gateway.get_workspace()
    (workspace / "memory").rmdir()
    (workspace / "memory").symlink_to(tmp_path)
    (workspace / "CLAUDE.md").symlink_to("AGENTS.md")
    _, link_note = (await gateway.send_request(CreateBackup(archive_path))).notes
    assert link_note.startswith(f"{workspace / 'memory'} is a link")


async def test_removed_session_leaves_no_text_in_database_or_backup(gateway, provider, archive_path):
    provider.add_responses("ΨΩΞΦ", make_text_response("noted ΨΩΞΦ " * 2000))
    await gateway.send_and_wait("my secret is ΨΩΞΦ")
    assert await gateway.send_request(RemoveSession("main")) == []
    await gateway.send_request(CreateBackup(archive_path))

    stored_bytes = b"".join(path.read_bytes() for path in gateway.home.agents_directory.glob("main/box.db*"))
    with gzip.open(archive_path) as archive:
        stored_bytes += archive.read()
    assert "ΩΞ".encode() not in stored_bytes
    await gateway.send_and_wait("a walrus")
    assert await gateway.send_request(SearchHistory("walrus"))


async def test_removal_reports_summary_left_in_memory(gateway):
    for text in ("one", "two", "three"):
        await gateway.send_and_wait(text)
    await gateway.send_message("/compact")
    (note,) = await gateway.send_request(RemoveSession("main"))
    assert str(next(gateway.get_workspace().glob("memory/*.md"))) in note


async def test_removal_reports_only_its_own_files_in_inbox(gateway):
    (inbox_directory := gateway.get_workspace() / "inbox").mkdir()
    for name in ("1a-résumé.pdf", "2b-other.pdf"):
        (inbox_directory / name).touch()
    await gateway.send_and_wait(f"[attached: {inbox_directory}/1a-résumé.pdf]")
    (note,) = await gateway.send_request(RemoveSession("main"))
    assert note.endswith(f"{inbox_directory}/1a-résumé.pdf")


async def test_deleted_note_is_in_no_later_backup(gateway, provider, archive_path):
    (note_path := gateway.get_workspace() / "memory/note.md").write_text("kiwi ΨΩΞΦ")
    (await gateway.server.agents.get_agent()).box.context.refresh_files()
    provider.add_responses(
        "recall", make_tool_call_response("memory_search", query="kiwi"), make_text_response("done")
    )
    await gateway.send_and_wait("recall")
    await gateway.send_request(RemoveSession("main"))
    note_path.unlink()
    await gateway.send_request(CreateBackup(archive_path))
    with gzip.open(archive_path) as archive:
        assert "ΩΞ".encode() not in archive.read()


async def test_restore_keeps_project_state_and_tokens_that_backup_omits(gateway, archive_path, tmp_path):
    credentials = CredentialStore(gateway.home, "main")
    await credentials.add_credential("mcp-oauth", "notes", "oauth-token-4711")
    home_directory = ProjectState(gateway.home, "main", str(tmp_path)).ensure_subdirectory("home")
    (home_directory / ".npmrc").write_text("ΨΩΞΦ")
    await gateway.send_request(CreateBackup(archive_path))
    await gateway.send_request(RestoreBackup(archive_path, replace=True))

    with gzip.open(archive_path) as archive:
        archived_bytes = archive.read()
    token = await credentials.read_credential("mcp-oauth", "notes")
    assert "ΩΞ".encode() not in archived_bytes and token.encode() not in archived_bytes
    assert (home_directory / ".npmrc").exists() and list_known_projects(gateway.home) == [tmp_path]


async def test_removal_of_agent_deletes_directories_that_lack_permissions(gateway, tmp_path):
    gateway.write_config("[agents.main]\n[agents.work]", agents=("main", "work"))
    home_directory = ProjectState(gateway.home, "work", None).ensure_subdirectory("home")
    (home_directory / "link").symlink_to(outside_directory := tmp_path / "outside")
    outside_directory.mkdir(mode=0o555)
    for name, mode in (("unreadable", 0), ("unwritable", 0o500), ("unsearchable", 0o400)):
        (home_directory / name / "child").mkdir(parents=True)
        (home_directory / name).chmod(mode)
    await gateway.send_request(RemoveAgent("work"))
    assert [path.name for path in gateway.home.agents_directory.iterdir()] == ["main"]
    assert outside_directory.stat().st_mode & 0o777 == 0o555


async def test_start_deletes_what_interrupted_removal_left(stopped_gateway):
    (directory := stopped_gateway.home.agents_directory / ".deleting-abc").mkdir(parents=True)
    await stopped_gateway.start()
    await stopped_gateway.send_and_wait("hello")
    assert not directory.exists()


async def test_waiting_send_ends_when_box_is_replaced(gateway, provider, archive_path):
    await gateway.send_request(CreateBackup(archive_path))
    provider.add_responses("slowly", make_text_response("one two", barrier=(barrier := StreamBarrier())))
    send_task = asyncio.create_task(gateway.run_cli("send", "slowly"))
    await barrier.wait_until_paused()
    await gateway.send_request(RestoreBackup(archive_path, replace=True))

    result = await send_task
    assert result.returncode == 1 and "restored from a backup" in result.stderr


@pytest.mark.parametrize(
    ("restored_agent_id", "finishes_first"), [("main", True), ("main", False), ("reader", False)]
)
async def test_parent_gets_child_result_once_after_restore_of_one_agent(
    gateway, archive_path, restored_agent_id, finishes_first
):
    gateway.write_config(PARENT_AGENT_CONFIG + READER_AGENT_CONFIG, agents=("main", "reader"))
    await start_paused_subagent(gateway, "a", barrier := StreamBarrier(), agent="reader")
    await gateway.send_request(CreateBackup(archive_path))
    if finishes_first:
        barrier.resume_stream()
        await gateway.wait_for_event(MAIN_SESSION_KEY, SubagentResultEvent)
        await gateway.wait_for_session(MAIN_SESSION_KEY, "idle")
    await gateway.send_request(RestoreBackup(archive_path, restored_agent_id, replace=True))
    gateway.pushes.clear()
    barrier.resume_stream()

    await gateway.wait_for_event(MAIN_SESSION_KEY, SubagentResultEvent)
    await gateway.wait_for_session(MAIN_SESSION_KEY, "idle")
    results = await gateway.get_events(event_type=SubagentResultEvent)
    assert [(result.outcome, result.summary) for result in results] == [("ok", "half done and the rest")]


async def test_parent_is_told_when_restore_removes_its_running_child(gateway, archive_path):
    gateway.write_config(PARENT_AGENT_CONFIG + READER_AGENT_CONFIG, agents=("main", "reader"))
    await gateway.send_request(CreateBackup(archive_path))
    await start_paused_subagent(gateway, "a", StreamBarrier(), agent="reader")
    await gateway.send_request(RestoreBackup(archive_path, "reader", replace=True))

    result = await gateway.wait_for_event(MAIN_SESSION_KEY, SubagentResultEvent)
    await gateway.wait_for_session(MAIN_SESSION_KEY, "idle")
    assert result.outcome == "killed" and "restored from a backup" in result.summary


async def test_removals_report_only_that_agents_replaced_boxes(gateway, archive_path):
    gateway.write_config("[agents.main]\n[agents.work]\n[agents.work-2]", agents=("main", "work", "work-2"))
    await gateway.send_request(CreateBackup(archive_path))
    await gateway.send_request(RestoreBackup(archive_path, replace=True))
    (replaced_box,) = gateway.home.agents_directory.glob(".replaced/work-????????-????????")

    (note,) = await gateway.send_request(RemoveSession("agent:work:main"))
    assert note.endswith(str(replaced_box))
    result = await gateway.run_cli("agents", "rm", "work", "--yes")
    assert str(replaced_box) in result.stdout and result.stdout.count(".replaced") == 1
