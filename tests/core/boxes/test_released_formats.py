"""Every released database format opens without loss. Each fixture directory records the same activity."""

import shutil
from pathlib import Path

import pytest

from muntin.core.protocol.confirms import ListGrants
from muntin.core.protocol.cron import ListJobs, ListRuns
from muntin.core.protocol.events import AssistantMessageEvent, SubagentResultEvent
from muntin.core.protocol.sessions import ListSessions, LoadDraft, LoadLayout, ReportUsage, SearchHistory
from tests.driver import MAIN_SESSION_KEY
from tests.fakes.clock import FakeClock
from tests.fakes.provider import make_text_response, make_tool_call_response

FIXTURES_DIRECTORY = Path(__file__).parents[2] / "fixtures"
WRITTEN_AT = 1_798_786_800


@pytest.fixture(params=sorted(directory.name for directory in FIXTURES_DIRECTORY.iterdir()))
async def gateway(request, stopped_gateway):
    shutil.copy(FIXTURES_DIRECTORY / request.param / "box.db", stopped_gateway.home.agents_directory / "main")
    shutil.copy(FIXTURES_DIRECTORY / request.param / "gateway.db", stopped_gateway.home.database_file)
    stopped_gateway.clock = FakeClock(WRITTEN_AT + 60)
    return await stopped_gateway.start()


async def test_released_database_loads_sessions_jobs_grants_and_usage(gateway):
    await gateway.wait_for_session("clean up", "waiting")
    assert {info.label: info.state for info in await gateway.send_request(ListSessions())} == {
        "main": "idle",
        "count the tests": "done",
        "briefing": "done",
        "clean up": "waiting",
    }
    replies = await gateway.get_events(MAIN_SESSION_KEY, AssistantMessageEvent)
    assert [reply.text for reply in replies if reply.text] == [
        "Port 8080.",
        "Saved: 金曜日.",
        "Made it.",
        "There are three tests.",
    ]
    assert replies[0].thinking == "The owner said so earlier."
    assert len(await gateway.get_events(MAIN_SESSION_KEY)) == 26
    assert [hit.session for hit in await gateway.send_request(SearchHistory("金曜日"))] == [MAIN_SESSION_KEY]
    (job,) = await gateway.send_request(ListJobs())
    assert (job.name, job.next) == ("briefing", "2027-01-02T08:00:00+01:00")
    assert [run.outcome for run in await gateway.send_request(ListRuns("briefing"))] == ["ok"]
    assert ["mkdir -p build" in grant.text for grant in await gateway.send_request(ListGrants())] == [True]
    assert [row.usage.total_tokens for row in await gateway.send_request(ReportUsage())] == [14_262]
    assert (await gateway.send_request(LoadDraft(MAIN_SESSION_KEY))).draft == "half a thought"
    assert await gateway.send_request(LoadLayout("layout")) == "{}"


async def test_released_database_resumes_waiting_subagent_and_main_context(gateway, provider):
    provider.add_responses(
        "clean up", make_tool_call_response("exec", command="rm -rf build"), make_text_response("Cleaned.")
    )
    (build_directory := gateway.get_workspace() / "build").mkdir()
    await gateway.answer_next_confirm()

    assert (
        await gateway.wait_for_event(MAIN_SESSION_KEY, SubagentResultEvent, count=2)
    ).summary == "Cleaned."
    assert not build_directory.exists()
    request_text = " ".join(
        message.text for message in (await provider.wait_for_request("Cleaned.")).messages
    )
    assert "deploys are on Fridays" in request_text
    assert "Which port" not in request_text
    assert provider.validation_errors == []
