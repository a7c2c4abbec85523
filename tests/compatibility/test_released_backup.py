"""Data written by 0.1.0 keeps its meaning, and new data is stored under the released names."""

import json
import tarfile

from muntin.core.protocol.events import DeliveryEvent, SubagentResultEvent, ToolEndedEvent
from muntin.core.protocol.sessions import LoadDraft, WatchSession
from tests.compatibility.key_paths import RELEASE_DIRECTORY, collect_backup_names, query_database
from tests.compatibility.scenario import CREATED_AT, populate_home, run_command
from tests.driver import MAIN_SESSION_KEY
from tests.fakes.clock import FakeClock
from tests.fakes.provider import make_text_response, make_tool_call_response
from tests.fakes.web import run_web_server

EVENT_TYPES = {
    "Said",
    "Replied",
    "ToolStarted",
    "ToolEnded",
    "Decided",
    "Reported",
    "Delivered",
    "Noted",
    "Compacted",
    "Reset",
    "TurnEnded",
}


async def get_json(gateway, *arguments):
    return (await run_command(gateway, *arguments, "--json")).json


def query_box(gateway, sql, agent_id="main"):
    return query_database(gateway.home.agents_directory / agent_id / "box.db", sql)


async def test_restore_recovers_config_files_events_and_contacts(restored):
    with tarfile.open(RELEASE_DIRECTORY / "backup.tar.gz") as archive:
        assert (
            restored.home.config_file.read_text() == json.load(archive.extractfile("manifest.json"))["config"]
        )
    assert (restored.get_workspace() / "plan.md").read_text() == "one\n"
    assert (restored.get_workspace("work") / "one").exists()
    transcript = await get_json(restored, "sessions", "show", MAIN_SESSION_KEY)
    assert {entry["event"]["type"] for entry in transcript["entries"]} == EVENT_TYPES
    contacts = await get_json(restored, "channels", "requests", "--all")
    assert {contact["sender"]: contact["standing"] for contact in contacts} == {
        "telegram:2002": "admitted",
        "telegram:3003": "blocked",
        "telegram:4004": "waiting",
    }


async def test_jobs_keep_their_schedules_and_a_paused_job_stays_paused(restored):
    jobs = {job["name"]: job for job in await get_json(restored, "cron", "list")}
    assert jobs.keys() == {"briefing", "digest", "poll", "reminder", "suspended"}
    assert jobs["briefing"]["next"] == "2027-01-02T08:00:00+01:00"
    assert jobs["reminder"]["next"] == "2027-06-01T09:00:00+00:00"
    assert jobs["poll"]["settings"]["every"] == "6h"
    settings = (await get_json(restored, "cron", "show", "poll"))["settings"]
    assert settings["grants"] == ["git pull", "pytest *", "host:example.com", "tool:write"]
    assert jobs["digest"]["creator"] == MAIN_SESSION_KEY
    restored.clock.advance_time(120)
    paused_job = await get_json(restored, "cron", "show", "suspended")
    assert (paused_job["state"], paused_job["next"], paused_job["recent"]) == ("paused", None, [])


async def test_unfinished_runs_resume(restored):
    assert (
        await restored.wait_for_event(MAIN_SESSION_KEY, DeliveryEvent, count=2)
    ).text == "Resumed after the upgrade."
    assert (restored.get_workspace() / "build").exists()
    await restored.answer_next_confirm()
    assert (
        await restored.wait_for_event(MAIN_SESSION_KEY, SubagentResultEvent, count=2)
    ).summary == "Removed the directory."
    assert not (restored.get_workspace() / "build").exists()
    assert restored.provider.validation_errors == []


async def test_stored_grants_match_without_a_new_confirm(restored):
    # A file grant holds an absolute path, and the backup was written in another home.
    query_box(
        restored,
        f"""UPDATE grants SET allows = json_set(allows, '$.value', '{restored.get_workspace() / "plan.md"}')
        WHERE allows ->> 'kind' = 'file' AND allows ->> 'value' LIKE '/%/agents/main/workspace/plan.md'""",
    )
    await restored.answer_next_confirm("deny")
    await restored.wait_for_event(MAIN_SESSION_KEY, SubagentResultEvent, count=2)
    async with run_web_server() as web_server:
        # A host grant includes the port, which differs on each run.
        query_box(
            restored,
            f"""UPDATE grants SET allows = json_set(allows, '$.value', '{web_server.host}')
            WHERE allows ->> 'kind' = 'host' AND allows ->> 'value' LIKE '127.0.0.1:%'""",
            "work",
        )
        cases = [
            ("main", make_tool_call_response("exec", command="mkdir -p build")),
            ("main", make_tool_call_response("exec", command="touch two")),
            ("main", make_tool_call_response("edit", path="plan.md", old="one", new="two")),
            ("main", make_tool_call_response("notes__append", text="two")),
            ("main", make_tool_call_response("cron", action="pause", name="suspended")),
            ("work", make_tool_call_response("exec", command="mkdir two")),
            ("work", make_tool_call_response("web_fetch", url=web_server.add_page("/other", "two"))),
        ]
        for index, (agent_id, tool_call) in enumerate(cases):
            restored.provider.add_responses(f"use grant {index}", tool_call, make_text_response("Done."))
            receipt = await restored.send_message(f"use grant {index}", agent_id=agent_id)
            await restored.send_request(WatchSession(receipt.session, after=receipt.cursor))
            await restored.wait_until(
                lambda receipt=receipt: restored.confirms or has_tool_result(restored, receipt)
            )
            assert not restored.confirms, tool_call
            await restored.wait_for_turn_end(receipt)
            assert (await restored.get_events(receipt.session, ToolEndedEvent))[-1].status == "ok", tool_call


def has_tool_result(gateway, receipt):
    entries = gateway.get_pushed_entries(receipt.session)
    return any(entry.seq > receipt.cursor and isinstance(entry.event, ToolEndedEvent) for entry in entries)


async def test_new_messages_use_released_types_and_appear_in_search_and_draft_history(restored):
    restored.provider.add_responses("kumquat question", make_text_response("kumquat answer"))
    await restored.send_and_wait("kumquat question")
    hits = await get_json(restored, "sessions", "search", "kumquat")
    assert [hit["excerpt"] for hit in hits] == ["kumquat answer", "kumquat question"]
    assert len(await get_json(restored, "sessions", "search", "Fridays")) == 1
    history = (await restored.send_request(LoadDraft(MAIN_SESSION_KEY))).history
    assert history[-2:] == ("Deploys are on Fridays.", "kumquat question")
    sql = "SELECT type, json_extract(event, '$.type') FROM events WHERE event LIKE '%kumquat%' ORDER BY seq"
    assert query_box(restored, sql) == [("Said", "Said"), ("Replied", "Replied"), ("TurnEnded", "TurnEnded")]


async def test_the_same_activity_stores_every_released_key_and_tag(stopped_gateway, tmp_path):
    stopped_gateway.clock = FakeClock(CREATED_AT + 60)
    await populate_home(stopped_gateway)
    await run_command(stopped_gateway, "backup", str(archive_path := tmp_path / "current.tar.gz"))
    expected = collect_backup_names(RELEASE_DIRECTORY / "backup.tar.gz", tmp_path / "released")
    assert sorted(expected - collect_backup_names(archive_path, tmp_path / "current")) == []
    assert {
        event_type for (event_type,) in query_box(stopped_gateway, "SELECT type FROM events")
    } >= EVENT_TYPES
    assert (
        query_box(stopped_gateway, "SELECT type FROM events WHERE type != json_extract(event, '$.type')")
        == []
    )
    kinds_sql = "SELECT json_extract(allows, '$.kind') FROM grants"
    grant_kinds = {
        kind for agent_id in ("main", "work") for (kind,) in query_box(stopped_gateway, kinds_sql, agent_id)
    }
    assert grant_kinds == {"exact", "prefix", "file", "folder", "host", "tool"}
